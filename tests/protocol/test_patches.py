"""Whatever form a server's diffs take, `git apply` turns the old files into the new with our patches."""

import subprocess
from difflib import unified_diff
from itertools import pairwise
from random import Random

import pytest

from opencode_rx.protocol.patches import Diff, changes_of

NAMES = ["plain.txt", "two words.txt", "é.txt", 'a"quote', "tab\there"]
LINES = ["a\n", "b\n", "\n", "-- dashes\n", "++ plus\n", "@@ -1 +1 @@\n", "\\ back\n", "cr\r\n", "f\ff\n"]


def whole(path, before, after):
    """A diff as 1.x gives it. A text of None is a file that is not there."""
    old, new = (text.replace("\n", "\n\0").split("\0") if text else [] for text in (before, after))
    lines = list(unified_diff([*filter(None, old)], [*filter(None, new)], n=10**6))[2:]
    body = "".join(line if line[-1] == "\n" else f"{line}\n\\ No newline at end of file\n" for line in lines)
    status = "added" if before is None else "deleted" if after is None else "modified"
    return Diff(path, f"Index: {path}\n====\n--- {path}\t\n+++ {path}\t\n{body}", status=status)


def edited(random, text):
    if random.random() < 0.2:
        return random.choice([None, ""])
    lines = (text or "".join(random.choices(LINES, k=30))).split("\n")
    for _ in range(random.randint(1, 4)):
        at = random.randint(0, len(lines))
        lines[at : at + random.randint(0, 2)] = ["new"] * random.randint(0, 2)
    return "\n".join(lines)


@pytest.mark.parametrize("prompts", [1, 3])
def test_git_applies_the_patches(tmp_path, prompts):
    random, histories = Random(prompts), {}
    for number in range(200):
        texts = [edited(random, None)]
        for _ in range(prompts):
            texts.append(edited(random, texts[-1]))
        histories[f"{number}{random.choice(NAMES)}"] = texts
    reports = [[] for _ in range(prompts)]
    for path, texts in histories.items():
        if texts[0] is not None:
            (tmp_path / path).write_bytes(texts[0].encode())
        for report, (before, after) in zip(reports, pairwise(texts), strict=True):
            report += [whole(path, before, after)] if before != after else []

    changes = changes_of(reports)
    patch = "".join(change.patch for change in changes)
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch.encode(), cwd=tmp_path, check=True)

    ends = {path: texts[-1] for path, texts in histories.items() if texts[-1] is not None}
    assert {path.name: path.read_bytes().decode() for path in tmp_path.iterdir()} == ends
    assert {change.path for change in changes} == {p for p, t in histories.items() if t[0] != t[-1]}


def test_a_small_change_to_a_large_file_is_a_small_patch():
    before = "".join(f"{number}\n" for number in range(1000))
    [change] = changes_of([[whole("f", before, before.replace("\n500\n", "\nx\n"))]])
    assert (change.status, change.additions, change.deletions) == ("modified", 1, 1)
    hunk = "@@ -498,7 +498,7 @@\n 497\n 498\n 499\n-500\n+x\n 501\n 502\n 503\n"
    assert change.patch == f"diff --git a/f b/f\n--- a/f\n+++ b/f\n{hunk}"


def test_an_early_release_gives_both_texts():
    [change] = changes_of([[Diff("f", before="", after="one\n")]])
    assert (change.status, change.additions) == ("added", 1)
    assert change.patch.endswith("--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+one\n")


def test_a_mode_is_kept_and_a_binary_file_has_no_patch():
    mode = "diff --git a/run b/run\nold mode 100644\nnew mode 100755\n"
    image, script = changes_of([[Diff("run", mode, 0, 0, "modified"), Diff("a.png", "", 0, 0, "added")]])
    assert (script.patch, image.patch, image.status) == (mode, None, "added")
