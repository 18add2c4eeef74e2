"""Undoes a turn, after the checks that OpenCode leaves out.

The server's own revert can destroy a person's work, passes over some subagents, and outside git reports
success and restores nothing. Every check here is made before anything changes.
"""

from collections.abc import Collection

from attrs import evolve

from opencode_rx.client.api.actions import Undoable
from opencode_rx.client.api.base import Client
from opencode_rx.client.run.background import tree_of
from opencode_rx.client.run.losses import OVERWRITE, UNCHANGED, refuse_for, refuse_losses
from opencode_rx.errors import RevertError
from opencode_rx.protocol.patches import Diff


async def revert(
    client: Client, session: str, prompt_id: str, *, overwrite: bool, own_prompts: Collection[str] = ()
) -> None:
    """Puts the files and the conversation back to before a prompt. `own_prompts` came with it, in one run."""
    if await client.catalog.lacks_directory():
        raise RevertError(f"The session's directory, {client.http.directory}, is gone. {UNCHANGED}")
    at_work = {*await client.busy(), *(await client.shells()).values()}
    if at_work and not at_work.isdisjoint(await tree_of(client, session)):
        raise RevertError(f"Session {session} is still at work, perhaps in the background. {UNCHANGED}")
    work = await client.actions.work_since(session, prompt_id)
    if work is None:
        raise RevertError(f"Session {session} has no prompt {prompt_id}. It may have been reverted already.")
    shares = await _with_subagents(client, session, work)
    whole = _merged(work, list(shares.values()))
    if whole.obstacle:
        raise RevertError(f"{whole.obstacle} {UNCHANGED}")
    if not overwrite:
        refuse_for(whole.stuck, "This OpenCode cannot restore a file with a name like {}.")
        if set(work.later_prompts).difference(own_prompts):
            raise RevertError(f"Session {session} has later turns, which would be undone too. {OVERWRITE}")
        await refuse_losses(client, whole)
    for owner, share in reversed(shares.items()):
        await client.actions.revert(owner, share)


async def _with_subagents(client: Client, session: str, work: Undoable) -> dict[str, Undoable]:
    """Returns `work`, and that of the subagents which it does not cover, by session and in order.

    A subagent's changes count as those of the step that waits for it. But that of a slash command works
    before the first step, and one in the background can work after the last.
    """
    before, after = {}, {}
    for child in sorted(await client.children(session), key=lambda child: child.created):
        its = await client.actions.work_since(child.id, None) if child.created > work.rested else None
        if not (its and (its.files or its.obstacle)):
            continue
        if work.stepped is None or child.created < work.stepped:
            before[child.id] = its
        elif its.files.keys() - work.files.keys():
            after[child.id] = its
    return {**before, session: work, **after}


def _merged(work: Undoable, shares: list[Undoable]) -> Undoable:
    """Returns `work` with the files of all the `shares`, which are in order."""
    files: dict[str, list[Diff | None]] = {}
    for share in shares:
        for path, changes in share.files.items():
            files.setdefault(path, []).extend(changes)
    return evolve(
        work,
        obstacle=next((share.obstacle for share in shares if share.obstacle), None),
        files=files,
        began=min(share.began for share in shares),
        ended=max(share.ended for share in shares),
        stuck=[path for share in shares for path in share.stuck],
        untraced=[path for share in shares for path in share.untraced],
    )
