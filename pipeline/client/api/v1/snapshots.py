"""What the messages of 1.x say about changed files, and where its own revert reads them wrongly.

Each step has a `patch` part, with the files that it changed and the snapshot from before it. Each prompt has
the diffs of all the steps that answer it, apart from one that never finished. A revert takes each file from
the snapshot of the first `patch` part that names it, and deletes the file if it is not there.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle

from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.v1.history import Stored
from opencode_rx.protocol.v1.shapes import Summary

Reports = dict[str, dict[str, Diff | None]]  # by the id of a message, and then by path

_EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"  # git's name for a snapshot with no files
_WILDCARD = re.compile(r"[*?[\\]")


def is_quoted(path: str) -> bool:
    """Tells whether git has put a name in quotes. 1.x takes that for the real name, and finds no file."""
    return path[0] == path[-1] == '"'


def at_start(message: Stored) -> str | None:
    """Returns the snapshot from the start of a step, if the message is one and has it."""
    return next((part.snapshot for part in message.parts if part.type == "step-start"), None)


def unreported(message: Stored, root: str) -> dict[str, str]:
    """Returns the files that a step changed, if it never finished, each with the snapshot from before it."""
    if any(part.type == "step-finish" for part in message.parts):
        return {}
    return _patched(message, root)


def changes(stored: list[Stored], root: str, unfinished: Reports) -> dict[str, list[Diff | None]]:
    """Returns each file's changes in order, by its path from `root`."""
    reports = {**_reports(stored), **unfinished}
    files = defaultdict[str, list[Diff | None]](list)
    for message in stored:
        own = reports.get(message.info.id, {})
        of_prompt = {} if unreported(message, root) else reports.get(message.info.parent_id or "", {})
        for path in own.keys() | _patched(message, root).keys():
            files[path].append(own.get(path) or of_prompt.get(path))
    return dict(files)


def corrections(stored: list[Stored], root: str, unfinished: Reports) -> Iterator[tuple[str, list[str]]]:
    """Yields the snapshot and the files of each `patch` part that must go before the server's own.

    Those have three faults, and each would lose a file:

    - They lack the old name of a file that was renamed. The diffs have it, unless a later step has put the
      file back. So we take every file from the snapshot before its prompt's first step.
    - Neighbours with the same snapshot are restored together, and those whose names are not ASCII are then
      deleted. So we give each such file a part, and spell the snapshot in two ways, in turn.
    - A name such as `[id].ts` is taken as a pattern, which resets `i.ts`. So we have such a file deleted, and
      then restored under its escaped name.
    """
    reports = _reports(stored)
    starts: dict[str, str] = {}  # by prompt: the snapshot before its first step
    theirs: dict[str, str] = {}  # by file: the snapshot that the server would take it from
    right: dict[str, str] = {}
    for message in stored:
        prompt, patched = message.info.parent_id or "", _patched(message, root)
        start = at_start(message) or next(iter(patched.values()), None)
        if start:
            for path in (*reports.pop(prompt, ()), *patched, *unfinished.get(message.info.id, ())):
                right.setdefault(path, starts.get(prompt, start))
            starts.setdefault(prompt, start)
        theirs = patched | theirs

    plain = defaultdict[str, list[str]](list)
    spellings = cycle(("^{tree}", "^{}"))
    for path, snapshot in right.items():
        file, escaped = posixpath.join(root, path), posixpath.join(root, _WILDCARD.sub(r"\\\g<0>", path))
        if is_quoted(path):
            continue
        if escaped != file:
            yield _EMPTY_TREE, [file]
        if escaped != file or not path.isascii():
            yield snapshot + next(spellings), [escaped]
        elif snapshot != theirs.get(path):
            plain[snapshot].append(file)
    yield from plain.items()


def _reports(stored: list[Stored]) -> Reports:
    """Returns the diffs of each prompt. That of a file with a quoted name shows nothing."""
    return {
        message.info.id: {
            diff.file: None if is_quoted(diff.file) else diff for diff in message.info.summary.diffs or ()
        }
        for message in stored
        if isinstance(message.info.summary, Summary)
    }


def _patched(message: Stored, root: str) -> dict[str, str]:
    """Returns the files that a step's `patch` part names, each with the snapshot from before the step."""
    parts = message.parts if message.info.role == "assistant" else ()
    return {posixpath.relpath(file, root): part.hash for part in parts for file in part.files}
