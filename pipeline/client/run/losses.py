"""Finds out whether a revert would destroy anything but the work that it is meant to undo.

OpenCode overwrites whatever a person has since written to the turn's files, and deletes each one that its
earlier snapshot lacks, even if that file was there all along.
"""

import asyncio
import os
import posixpath
import tempfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from opencode_rx.client.api.actions import Undoable
from opencode_rx.client.api.base import Client
from opencode_rx.client.api.worktrees import Checkout
from opencode_rx.client.git import GitError, git, ignored
from opencode_rx.errors import RevertError, ServerError

_FILES_NAMED = 10
UNCHANGED = "Nothing was changed."
OVERWRITE = f"{UNCHANGED} Pass overwrite=True to revert all the same."


class _LocalFile(NamedTuple):
    """A file on this machine. Its times are in milliseconds since 1970."""

    content: str  # as a patch would show it, with its own line ends
    written: int  # a move or an archive carries this time along
    touched: int  # when it was last written, moved or given another mode


async def refuse_losses(client: Client, work: Undoable) -> None:
    """Raises if the revert would destroy anything but the turn's own work, or if we cannot tell."""
    checkout = await client.worktrees.checkout()
    is_local = client.http.is_local(checkout.root)
    in_the_way = await asyncio.to_thread(_in_the_way, Path(checkout.root), work) if is_local else {}
    edited, unknown = [], []
    only_copies = await asyncio.to_thread(_ignored_before, work)
    for path in sorted(work.files):
        local = await asyncio.to_thread(_read, Path(checkout.root, path)) if is_local else None
        if path in in_the_way:
            is_intact: bool | None = not in_the_way[path]
        else:
            is_intact = await _is_intact(client, checkout, work, path, local)
        if is_intact is None:
            unknown.append(path)
        elif not is_intact:
            edited += in_the_way.get(path, [path])
        elif local and _came_from_elsewhere(work, path, local):
            only_copies.add(path)
    refuse_for(edited, "Reverting would overwrite later edits to {}.")
    refuse_for(
        only_copies,
        "Reverting would delete {}, which existed before the turn but is in none of OpenCode's snapshots.",
    )
    refuse_for(unknown, "From here we cannot tell whether anyone has edited {}.")
    refuse_for(work.untraced, "From here we cannot tell whether an unfinished step renamed files to {}.")


def refuse_for(files: Collection[str], reason: str) -> None:
    """Raises `RevertError` if there are any `files`. Their names take the place of `{}` in `reason`."""
    if not files:
        return
    paths = sorted(set(files))
    names = ", ".join(paths[:_FILES_NAMED])
    if len(paths) > _FILES_NAMED:
        names += f" and {len(paths) - _FILES_NAMED} more"
    raise RevertError(f"{reason.format(names)} {OVERWRITE}", paths)


async def _is_intact(
    client: Client, checkout: Checkout, work: Undoable, path: str, local: _LocalFile | None
) -> bool | None:
    """Tells whether a file is as the turn left it, or returns None if there is no way to tell.

    The server's diff has no text for a binary or huge file, or for a step that was aborted on 1.x, and it
    blurs bytes that are not UTF-8. Then the file's time tells, which we can read if the disk is ours.
    """
    left = work.text_after(path)
    if local:
        if left is not None and _normalized(local.content) != _normalized(left):
            return False
        is_exact = left is not None and "\N{REPLACEMENT CHARACTER}" not in left
        return is_exact or local.touched <= work.ended
    relative = posixpath.relpath(posixpath.join(checkout.root, path), checkout.directory)
    try:
        if left is not None:
            return await client.actions.holds(relative, left.encode())
        if await client.actions.holds(relative, b""):  # it is gone or empty, so there is nothing to lose
            return True
    except ServerError as error:
        if error.status != 500:  # which is the answer for a file that the server cannot show
            raise
    return None


def _in_the_way(root: Path, work: Undoable) -> dict[str, list[str]]:
    """Finds the turn's paths where there is now a folder, or a file in place of a folder above.

    The revert removes those whole. So each path comes with the files in its way that are not the turn's.
    """
    found = {}
    for path in work.files:
        file = root / path
        if file.is_dir() and not file.is_symlink():
            blockers = [each for each in file.rglob("*") if not each.is_dir()]
        else:
            above = (root / folder for folder in PurePosixPath(path).parents[:-1])
            blockers = [each for each in above if each.is_file() or each.is_symlink()]
            if not blockers:
                continue
        names = (each.relative_to(root).as_posix() for each in blockers)
        found[path] = [name for name in names if name not in work.files]
    return found


def _came_from_elsewhere(work: Undoable, path: str, local: _LocalFile) -> bool:
    """Tells whether a file that the turn seems to have added is older than the turn, and no mere renaming.

    The turn has then moved it here from where no snapshot looks, and this may be its only copy.
    """
    if local.written >= work.began:
        return False
    if work.files[path][0] is None:  # with no diff, we cannot rule it out
        return True
    return work.added(path) and work.replaced_texts.isdisjoint([work.text_after(path), local.content])


def _ignored_before(work: Undoable) -> set[str]:
    """Returns the files that the turn seems to have added, but that git ignored when it began.

    If the turn has dropped `.env` from `.gitignore`, say, that file is new to the snapshots only. We ask git
    about empty files of the same names, in a scratch repository with the old rules.
    """
    added = {path for path in work.files if work.added(path)}
    rules = {path for path in work.files.keys() - added if posixpath.basename(path) == ".gitignore"}
    if not (added and rules):
        return set()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for path in added | rules:
                Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, path).write_bytes((work.text_before(path) or "").encode())
            git(scratch, "init")
            return added.intersection(ignored(scratch))
    except (GitError, OSError):
        return added


def _read(file: Path) -> _LocalFile | None:
    """Reads a file as git sees it: the content of a link is its target. Returns None if there is none."""
    try:
        content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
        status = file.lstat()
    except OSError:
        return None
    written, changed = status.st_mtime_ns // 10**6, status.st_ctime_ns // 10**6
    return _LocalFile(content.decode("utf-8-sig", errors="replace"), written, max(written, changed))


def _normalized(text: str) -> str:
    """Returns a file's text without what git may have changed in it, such as its line ends."""
    return text.removeprefix("\N{BYTE ORDER MARK}").replace("\r\n", "\n")
