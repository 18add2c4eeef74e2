"""Undoes a turn, after the checks that OpenCode leaves out.

The server's own revert can destroy a person's work, passes over some subagents, and outside git reports
success and restores nothing. Every check here is made before anything changes.
"""

from collections.abc import Collection
from itertools import groupby
from operator import itemgetter

from attrs import evolve

from opencode_rx.client.api.actions import Undoable
from opencode_rx.client.api.base import Client
from opencode_rx.client.run.background import tree_of
from opencode_rx.client.run.losses import OVERWRITE, UNCHANGED, refuse_for, refuse_losses
from opencode_rx.errors import RevertError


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
    for owner, first in _backwards(shares):
        await client.actions.revert(owner, evolve(shares[owner], first=first))


async def _with_subagents(client: Client, session: str, work: Undoable) -> dict[str, Undoable]:
    """Returns `work`, and that of the subagents which it does not cover, by session.

    A subagent's changes count as those of the step that waits for it. But that of a slash command works
    before the first step, and one in the background works between and after the steps.
    """
    shares = {session: work}
    parents = [(session, work)]
    for parent, of_parent in parents:
        for child in await client.children(parent):
            since = of_parent.forerunners.get(child.id, of_parent.began)
            its = await client.actions.work_since(child.id, since) if child.updated > since else None
            if its is None:
                continue
            parents.append((child.id, its))
            if its.obstacle or not _is_covered(its, shares.values()):
                shares[child.id] = its
    return shares


def _is_covered(work: Undoable, shares: Collection[Undoable]) -> bool:
    others = [edit for share in shares for edit in share.edits]
    return all(any(other.encloses(edit) for other in others) for edit in work.edits)


def _backwards(shares: dict[str, Undoable]) -> list[tuple[str, str]]:
    """Lists the reverts to make, each as a session and the message to go back to.

    Sessions can take turns at one file, and each revert puts it back to how that session found it. So their
    edits are undone from the latest to the earliest.
    """
    points = []
    for owner, share in shares.items():
        points.append((share.edits[0].began if share.edits else 0, owner, share.first))
        points += [(edit.began, owner, edit.first) for edit in share.edits[1:]]
    points.sort(key=itemgetter(0))
    return [(owner, next(run)[2]) for owner, run in groupby(points, itemgetter(1))][::-1]


def _merged(work: Undoable, shares: list[Undoable]) -> Undoable:
    """Returns `work` with the files of all the `shares`, each with its earliest change and its latest."""
    edits = [(edit, share) for share in shares for edit in share.edits]
    by_start = sorted(edits, key=lambda pair: pair[0].began, reverse=True)
    by_end = sorted(edits, key=lambda pair: pair[0].ended)
    earliest = {path: share.files[path][0] for edit, share in by_start for path in edit.files}
    latest = {path: share.files[path][-1] for edit, share in by_end for path in edit.files}
    files = {path: [earliest[path], latest[path]] for path in earliest}
    return evolve(
        work,
        obstacle=next((share.obstacle for share in shares if share.obstacle), None),
        files=files,
        began=min(share.began for share in shares),
        ended=max(share.ended for share in shares),
        stuck=[path for share in shares for path in share.stuck],
        untraced=[path for share in shares for path in share.untraced],
    )
