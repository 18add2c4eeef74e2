"""What a step that never finished did to the files on 1.x, read from the server's own git repository.

An aborted or failed step gets no diffs. Its `patch` part only names files, and of a renamed file only the new
name, so a revert would delete that file and not bring the old one back. No route tells the rest. But the
server keeps its snapshots in a repository, which we can read if it is on this machine.
"""

import asyncio
import hashlib
from contextlib import suppress
from pathlib import Path

from opencode_rx.client.api.http import Http
from opencode_rx.client.api.v1 import snapshots
from opencode_rx.client.api.v1.replies import AgentReply
from opencode_rx.client.git import GitError, git_bytes, listed
from opencode_rx.client.permissions.matching import OUTSIDE
from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.v1.history import Stored


async def read_diffs(http: Http, stored: list[Stored], root: str) -> snapshots.Reports | None:
    """Returns the diffs of each unfinished step that changed files, or None if they cannot be read.

    A diff has the file's text from before the step. The step's own text is in no snapshot that we can name.
    """
    steps = [index for index, message in enumerate(stored) if snapshots.unreported(message, root)]
    if not steps:
        return {}
    for folder in await _repositories(http, root):
        repository = _Repository(folder, root)
        with suppress(GitError):
            return {
                stored[index].info.id: await asyncio.to_thread(repository.diffs, *stored[index:])
                for index in steps
            }
    return None


async def _repositories(http: Http, root: str) -> list[Path]:
    """Finds where the snapshots of `root` may be. Only a rule of each agent names the folder of its data."""
    if not http.is_local(root):
        return []
    agents = await http.read(list[AgentReply], "/agent")
    places = {Path(grant.resource) for agent in agents for grant in agent.grants if grant.action == OUTSIDE}
    data = [place.parent.parent for place in places if place.match("tool-output/*")]
    name = hashlib.sha1(root.encode()).hexdigest()
    return [found for folder in data for found in folder.glob(f"snapshot/*/{name}")]


class _Repository:
    """The snapshots of the checkout at `root`. Each is a tree of git's, and the index holds the latest."""

    def __init__(self, folder: Path, root: str) -> None:
        self._folder = folder
        self._root = root

    def diffs(self, step: Stored, *later: Stored) -> dict[str, Diff | None]:
        """Returns the diffs of an unfinished step, by path. `later` are the messages after it."""
        patched = snapshots.unreported(step, self._root)
        start = next(iter(patched.values()))
        end = next(filter(None, map(snapshots.at_start, later)), "--cached")
        existed = set(self._list("ls-tree", "-r", "--name-only", start))
        renamed, deleted = self._removals(start, end)

        new = patched.keys() - existed
        old_names = {renamed[path] for path in new if path in renamed}
        # If a new file has changed again before that later snapshot, git may no longer see what it came from.
        if any(self._has_changed(path, since=step.info.time.completed or 0) for path in new - renamed.keys()):
            old_names.update(deleted)

        diffs: dict[str, Diff | None] = {path: Diff(path, status="added", before="") for path in new}
        for path in patched.keys() & existed:
            diffs[path] = Diff(path, status="modified", before=self._text(start, path))
        for path in old_names:
            diffs[path] = Diff(path, status="deleted", before=self._text(start, path), after="")
        return diffs

    def _removals(self, start: str, end: str) -> tuple[dict[str, str], list[str]]:
        """Returns the old name of each renamed file by its new one, and the files that were deleted."""
        compare = "diff", "--find-renames", start, end
        renames = self._list(*compare, "--name-status", "--diff-filter=R")  # a score, the old name, the new
        deleted = self._list(*compare, "--name-only", "--diff-filter=D")
        return dict(zip(renames[2::3], renames[1::3], strict=True)), deleted

    def _has_changed(self, path: str, since: int) -> bool:
        try:
            return Path(self._root, path).lstat().st_ctime_ns // 10**6 > since
        except OSError:
            return True

    def _text(self, snapshot: str, path: str) -> str:
        return self._git("cat-file", "blob", f"{snapshot}:{path}").decode("utf-8-sig", errors="replace")

    def _list(self, command: str, *arguments: str) -> list[str]:
        return listed(self._git(command, "-z", *arguments))

    def _git(self, *arguments: str) -> bytes:
        return git_bytes(self._root, f"--git-dir={self._folder}", f"--work-tree={self._root}", *arguments)
