"""Undoes a turn, after the checks that OpenCode leaves out.

The server's own revert overwrites whatever a person has since written to the turn's files, and outside git it
reports success and restores nothing. We refuse both before anything changes.
"""

import asyncio
import posixpath
from collections.abc import Collection
from pathlib import Path

from opencode_rx.client.api.actions import Work
from opencode_rx.client.api.base import Client
from opencode_rx.errors import RevertError
from opencode_rx.protocol.patches import Diff

_FILES_NAMED = 10
_OVERWRITE = "Nothing was changed. Pass overwrite=True to revert all the same."


async def revert(
    client: Client, session: str, prompt_id: str, *, overwrite: bool, own_prompts: Collection[str] = ()
) -> None:
    """Puts the files and the conversation back to before a prompt. `own_prompts` came with it, in one run."""
    if session in await client.busy():
        raise RevertError(f"Session {session} is in the middle of a turn. Wait for it, or abort it first.")
    work = await client.actions.work_since(session, prompt_id)
    if work is None:
        raise RevertError(f"Session {session} has no prompt {prompt_id}. It may have been reverted already.")
    if not work.recorded:
        raise RevertError(
            "OpenCode kept no snapshots of the files, so it cannot restore them. It keeps them only in a git "
            "repository, and not with `snapshot` turned off in its configuration. Nothing was changed."
        )
    if not overwrite:
        if set(work.later_prompts).difference(own_prompts):
            raise RevertError(f"Session {session} has later turns, which would be undone too. {_OVERWRITE}")
        await _refuse_later_edits(client, work)
    await client.actions.revert(session, work)


async def _refuse_later_edits(client: Client, work: Work) -> None:
    checkout = await client.worktrees.checkout()
    edited, unknown = [], []
    for path, diff in sorted(work.files.items()):
        file = posixpath.join(checkout.root, path)
        is_intact = await _is_intact(
            client, Path(file), posixpath.relpath(file, checkout.directory), diff, work
        )
        if is_intact is None:
            unknown.append(path)
        elif not is_intact:
            edited.append(path)
    if edited:
        raise RevertError(f"Reverting would overwrite later edits to {_named(edited)}. {_OVERWRITE}", edited)
    if unknown:
        raise RevertError(
            f"From here we cannot tell whether anyone has edited {_named(unknown)}. {_OVERWRITE}",
            unknown,
        )


async def _is_intact(client: Client, file: Path, relative: str, diff: Diff | None, work: Work) -> bool | None:
    """Tells whether a file is as the turn left it, or returns None if there is no way to tell.

    The server's diff gives the text that the turn left. It has none for a binary file, or for a step that
    was aborted on 1.x. Then only the file's time tells, which we can read if the server's disk is ours.
    """
    texts = diff.texts() if diff else None
    local = await asyncio.to_thread(_read, file)
    if local and await client.actions.holds(relative, local[0]):
        content, modified = local
        is_unchanged = texts and _as_in_a_patch(content) == _as_in_a_patch(texts[1].encode())
        return bool(is_unchanged) or (not texts and modified <= work.ended)
    if texts:
        return await client.actions.holds(relative, texts[1].encode())
    if await client.actions.holds(relative, b""):  # it is gone or empty, so there is nothing to lose
        return True
    return None


def _read(file: Path) -> tuple[bytes, int] | None:
    """Returns a file's content, and when it was written in milliseconds, if this machine has it."""
    try:
        return file.read_bytes(), file.stat().st_mtime_ns // 10**6
    except OSError:
        return None


def _as_in_a_patch(content: bytes) -> str:
    """A patch is text, and git may have normalized its line ends."""
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def _named(paths: list[str]) -> str:
    more = f" and {len(paths) - _FILES_NAMED} more" if len(paths) > _FILES_NAMED else ""
    return ", ".join(paths[:_FILES_NAMED]) + more
