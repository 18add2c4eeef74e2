"""Undoes a turn, after the checks that OpenCode leaves out.

The server's own revert overwrites whatever a person has since written to the turn's files, and outside git it
reports success and restores nothing. We refuse both before anything changes.
"""

import asyncio
import os
import posixpath
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from opencode_rx.client.api.actions import Work
from opencode_rx.client.api.base import Client
from opencode_rx.client.run.background import tree_of
from opencode_rx.errors import RevertError, ServerError

_FILES_NAMED = 10
_OVERWRITE = "Nothing was changed. Pass overwrite=True to revert all the same."


class _LocalFile(NamedTuple):
    content: bytes
    written: int  # milliseconds since 1970


async def revert(
    client: Client, session: str, prompt_id: str, *, overwrite: bool, own_prompts: Collection[str] = ()
) -> None:
    """Puts the files and the conversation back to before a prompt. `own_prompts` came with it, in one run."""
    at_work = {*await client.busy(), *(await client.shells()).values()}
    if at_work and not at_work.isdisjoint(await tree_of(client, session)):
        raise RevertError(
            f"Session {session} is still at work, perhaps in the background. Nothing was changed."
        )
    work = await client.actions.work_since(session, prompt_id)
    if work is None:
        raise RevertError(f"Session {session} has no prompt {prompt_id}. It may have been reverted already.")
    if not work.recorded:
        raise RevertError(
            "OpenCode kept no snapshots of the files, so it cannot restore them. It keeps them only in a git "
            "repository, and not with `snapshot` turned off in its configuration. Nothing was changed."
        )
    if not overwrite:
        if work.stuck:
            message = (
                f"This OpenCode cannot restore a file with a name like {_named(work.stuck)}. {_OVERWRITE}"
            )
            raise RevertError(message, work.stuck)
        if set(work.later_prompts).difference(own_prompts):
            raise RevertError(f"Session {session} has later turns, which would be undone too. {_OVERWRITE}")
        await _refuse_later_edits(client, work)
    await client.actions.revert(session, work)


async def _refuse_later_edits(client: Client, work: Work) -> None:
    checkout = await client.worktrees.checkout()
    is_local = client.http.is_local(checkout.root)
    edited, unknown = [], []
    for path, diff in sorted(work.files.items()):
        file = posixpath.join(checkout.root, path)
        relative = posixpath.relpath(file, checkout.directory)
        texts = diff.texts() if diff else None
        local = await asyncio.to_thread(_read, Path(file)) if is_local else None
        is_intact = await _is_intact(client, relative, texts[1] if texts else None, local, work.ended)
        if is_intact is None:
            unknown.append(path)
        elif not is_intact:
            edited.append(path)
    if edited:
        raise RevertError(f"Reverting would overwrite later edits to {_named(edited)}. {_OVERWRITE}", edited)
    if unknown:
        message = f"From here we cannot tell whether anyone has edited {_named(unknown)}. {_OVERWRITE}"
        raise RevertError(message, unknown)


async def _is_intact(
    client: Client, path: str, left: str | None, local: _LocalFile | None, ended: int
) -> bool | None:
    """Tells whether a file is as the turn `left` it, or returns None if there is no way to tell.

    The server's diff has no text for a binary file, or for a step that was aborted on 1.x. Then only the
    file's time tells, which we can read if the server's disk is ours.
    """
    if left is not None and local:
        return _as_in_a_patch(local.content) == _as_in_a_patch(left.encode())
    try:
        if left is not None:
            return await client.actions.holds(path, left.encode())
        if local:
            return local.written <= ended
        if await client.actions.holds(path, b""):  # it is gone or empty, so there is nothing to lose
            return True
    except ServerError as error:
        if error.status != 500:  # which is how 1.x answers for a file that it cannot show
            raise
    return None


def _read(file: Path) -> _LocalFile | None:
    """Reads a file as git sees it: the content of a link is its target. Returns None if there is none."""
    try:
        content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
        return _LocalFile(content, file.lstat().st_mtime_ns // 10**6)
    except OSError:
        return None


def _as_in_a_patch(content: bytes) -> str:
    """A patch is text, and git may have normalized its line ends."""
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - _FILES_NAMED} more" if len(paths) > _FILES_NAMED else ""
    return ", ".join(paths[:_FILES_NAMED]) + more
