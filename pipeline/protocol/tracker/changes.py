"""The files that a turn changed, as far as the stream tells."""

from collections.abc import Iterable, Sequence

from opencode_rx.events.content import FileChange
from opencode_rx.protocol.patches import Diff, changes_of


class ChangedFiles:
    """Both versions name the files that each step changed. Only 1.x also sends diffs, a moment later.

    A report of diffs covers all steps so far that answer one prompt. A file that a later step has changed
    again is listed without figures, since those of the report are out of date.
    """

    __slots__ = ("_delegated", "_has_stepped", "_is_recorded", "_read", "_reports", "_unreported")

    def __init__(self) -> None:
        self._is_recorded = False  # OpenCode takes snapshots only in a git project
        self._unreported: dict[str | None, set[str]] = {}  # by prompt
        self._reports: dict[str, Sequence[Diff]] = {}  # by prompt
        self._read: tuple[FileChange, ...] | None = None
        self._has_stepped = False
        self._delegated: tuple[FileChange, ...] | None = None

    def step_began(self) -> None:
        """A model's step has begun. Its snapshots also show what its subagents change."""
        self._has_stepped = True

    def subagent_ended(self, changes: tuple[FileChange, ...] | None) -> None:
        """Keeps a subagent's changes if they came before any step, as those of a slash command do."""
        if not (self._has_stepped or self._is_recorded):
            self._delegated = changes

    def touched(self, paths: Iterable[str], prompt_id: str | None = None) -> None:
        """A step changed these files. With no paths, this only says that changes are being recorded."""
        self._is_recorded = True
        self._unreported.setdefault(prompt_id, set()).update(paths)

    def reported(self, diffs: Sequence[Diff], prompt_id: str) -> None:
        """The server sent the diffs for a prompt. Those of another turn's prompt are ignored."""
        if prompt_id in self._unreported:
            self._reports[prompt_id] = diffs
            self._unreported[prompt_id].clear()  # a file that has no diff is as it was before the turn

    def replace(self, changes: tuple[FileChange, ...]) -> None:
        """A source has read the turn's changes from the server."""
        self._read = changes

    def listed(self) -> tuple[FileChange, ...] | None:
        """Returns the changes in the order of their paths, or None if they are not known."""
        own = self._of_steps()
        if self._delegated is None:
            return own
        files = {change.path: change for change in self._delegated}
        for change in own or ():  # no one diff covers a file that both have changed
            files[change.path] = FileChange(change.path, None) if change.path in files else change
        return tuple([files[path] for path in sorted(files)])

    def _of_steps(self) -> tuple[FileChange, ...] | None:
        if self._read is not None or not self._is_recorded:
            return self._read
        reports = [self._reports[id] for id in self._unreported if id and self._reports.get(id)]
        files = {change.path: change for change in changes_of(reports)} if reports else {}
        for paths in self._unreported.values():
            for path in paths:
                files[path] = FileChange(path, None)
        return tuple([files[path] for path in sorted(files)])
