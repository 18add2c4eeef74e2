"""The servers' diffs, as `FileChange`s whose patches `git apply` takes.

A server's patch usually has the whole file as its context, and on 1.x it is not in git's form. We cut the
context to three lines, so that a one-line change to a large file stays small in the log.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal

from msgspec import Struct

from opencode_rx.events.content import FileChange

FileStatus = Literal["added", "modified", "deleted"]
# A line of a hunk: " ", "-" or "+", and then the text with its newline, if it has one.
Line = str

CONTEXT = 3  # lines
_HUNK = re.compile(r"^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@.*\n", re.MULTILINE)
_MODE = re.compile(r"^(?:old|new|new file|deleted file) mode \d+\n", re.MULTILINE)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")  # `splitlines` would also split at a form feed or a lone CR
_NEEDS_QUOTES = re.compile(r'["\\\x00-\x1f\x7f]')
_QUOTED = re.compile(r'"(?=.*\\)(?:[^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})*"')
_NO_NEWLINE = "\n\\ No newline at end of file\n"
_USUAL_MODES = {"added": "new file mode 100644\n", "deleted": "deleted file mode 100644\n", "modified": ""}


class Diff(Struct, gc=False):
    """One file's change as a server reports it. Early 1.x releases give both texts in place of a patch."""

    file: str = ""
    patch: str | None = None
    additions: int | None = None
    deletions: int | None = None
    status: FileStatus | None = None
    before: str | None = None
    after: str | None = None
    moved_from: str | None = None  # the old name, in a request to approve a patch that moves the file

    @property
    def has_patch(self) -> bool:
        """Whether the patch shows the change. If a turn's diffs are huge, 2.x sends only headers."""
        if not self.patch:
            return False
        return not (self.additions or self.deletions) or _HUNK.search(self.patch) is not None

    def texts(self) -> tuple[str, str] | None:
        """Returns the text before and after, given that the patch has the whole file as its context.

        It is None for a binary or huge file, and for a patch that is plainly partial.
        """
        if self.before is not None and self.after is not None:
            return self.before, self.after
        hunks = _hunks(self.patch or "")
        if not hunks:
            is_empty_file = self.has_patch and self.status != "modified"
            return ("", "") if is_empty_file else None
        old, _, lines = hunks[0]
        if len(hunks) > 1 or old > 1:
            return None
        return _side(lines, without="+"), _side(lines, without="-")


def changes_of(reports: Iterable[Sequence[Diff]]) -> tuple[FileChange, ...]:
    """Returns what a series of reports comes to, in the order of the paths.

    1.x reports once for each prompt of a turn, so one file can be in several. A file that ends up as it
    began is left out.
    """
    by_file: dict[str, list[Diff]] = {}
    for report in reports:
        for diff in report:
            if diff.file:
                by_file.setdefault(diff.file, []).append(diff)
            if diff.moved_from:
                by_file.setdefault(diff.moved_from, []).append(Diff(diff.moved_from, status="deleted"))
    diffs = (_combined(by_file[path]) for path in sorted(by_file))
    return tuple(_change(diff) for diff in diffs if diff)


def _is_quoted(path: str) -> bool:
    """Tells whether git has put a name in quotes, as it does if that has a quote or a control character.

    1.x takes the quoted name for the real one, so it can neither read nor restore that file.
    """
    return _QUOTED.fullmatch(path) is not None


def _combined(diffs: list[Diff]) -> Diff | None:
    first, last = diffs[0], diffs[-1]
    if first is last:
        return first
    status: FileStatus = "modified"
    if first.status == "added":
        if last.status == "deleted":
            return None
        status = "added"
    elif last.status == "deleted":
        status = "deleted"
    start, end = first.texts(), last.texts()
    if not (start and end):
        return Diff(first.file, status=status)
    if start[0] == end[1] and status == "modified":
        return None
    return Diff(first.file, status=status, before=start[0], after=end[1])


def _change(diff: Diff) -> FileChange:
    status = diff.status
    if _is_quoted(diff.file) and (diff.patch or "").startswith("Index:"):
        name = diff.file[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
        return FileChange(name, status)
    if diff.has_patch:
        hunks = _hunks(diff.patch or "")
    elif diff.before is not None and diff.after is not None:
        hunks = [(1, 1, _compare(diff.before, diff.after))]
        status = status or _status_of(diff.before, diff.after)
    else:  # a binary or huge file
        return FileChange(diff.file, status, diff.additions, diff.deletions)
    marks = [line[0] for _, _, lines in hunks for line in lines]
    body = "".join(piece for hunk in hunks for piece in _trimmed(*hunk))
    if diff.moved_from:
        patch = _move_header(diff.moved_from, diff.file, has_hunks=bool(body)) + body
        return FileChange(diff.file, "added", marks.count("+"), marks.count("-"), patch)
    modes = "".join(_MODE.findall(diff.patch or "")) or _USUAL_MODES[status or "modified"]
    if not (body or modes):  # 1.x does not say what has changed, which is the file's mode
        return FileChange(diff.file, status, 0, 0)
    patch = _header(diff.file, status, modes, has_hunks=bool(body)) + body
    return FileChange(diff.file, status, marks.count("+"), marks.count("-"), patch)


def _status_of(before: str, after: str) -> FileStatus:
    if not before:
        return "added"
    return "modified" if after else "deleted"


def _hunks(patch: str) -> list[tuple[int, int, list[Line]]]:
    """Parses a patch into the first line on each side and the lines of each hunk."""
    pieces = _HUNK.split(patch)[1:]
    hunks = []
    for old, new, body in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        lines: list[Line] = []
        for line in _LINE.findall(body):
            if line[0] in " +-":
                lines.append(line)
            elif line[0] == "\\" and lines:
                lines[-1] = lines[-1].removesuffix("\n")
        hunks.append((max(int(old), 1), max(int(new), 1), lines))
    return hunks


def _side(lines: list[Line], without: str) -> str:
    return "".join(line[1:] for line in lines if line[0] != without)


def _compare(before: str, after: str) -> list[Line]:
    old, new = _LINE.findall(before), _LINE.findall(after)
    lines: list[Line] = []
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            lines += [" " + line for line in old[old_start:old_end]]
        else:
            lines += ["-" + line for line in old[old_start:old_end]]
            lines += ["+" + line for line in new[new_start:new_end]]
    return lines


def _trimmed(old: int, new: int, lines: list[Line]) -> Iterator[str]:
    """Yields the text of the hunks that remain of one hunk when its context is cut."""
    spans: list[list[int]] = []
    for index, line in enumerate(lines):
        if line[0] != " ":
            if not spans or index - CONTEXT > spans[-1][1]:
                spans.append([max(index - CONTEXT, 0), 0])
            spans[-1][1] = index + 1 + CONTEXT
    done = 0
    for start, end in spans:
        old, new = old + start - done, new + start - done  # what lies between two spans is context
        kept = lines[start:end]
        old_count = sum(line[0] != "+" for line in kept)
        new_count = sum(line[0] != "-" for line in kept)
        yield f"@@ -{_range(old, old_count)} +{_range(new, new_count)} @@\n"
        for line in kept:
            yield line if line.endswith("\n") else line + _NO_NEWLINE
        old, new, done = old + old_count, new + new_count, end


def _range(first: int, count: int) -> str:
    """An empty range is named by the line before it."""
    if count == 1:
        return str(first)
    return f"{first if count else first - 1},{count}"


def _header(path: str, status: FileStatus | None, modes: str, has_hunks: bool) -> str:
    old, new = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    header = f"diff --git {old} {new}\n{modes}"
    if not has_hunks:
        return header
    tab = "\t" if " " in path else ""  # it marks the end of a name with spaces
    old = "/dev/null" if status == "added" else old + tab
    new = "/dev/null" if status == "deleted" else new + tab
    return f"{header}--- {old}\n+++ {new}\n"


def _move_header(old: str, new: str, has_hunks: bool) -> str:
    source, target = _quoted(f"a/{old}"), _quoted(f"b/{new}")
    header = f"diff --git {source} {target}\nrename from {_quoted(old)}\nrename to {_quoted(new)}\n"
    return f"{header}--- {source}\n+++ {target}\n" if has_hunks else header


def _quoted(name: str) -> str:
    escaped = _NEEDS_QUOTES.sub(lambda found: f"\\{ord(found[0]):03o}", name)
    return name if escaped == name else f'"{escaped}"'
