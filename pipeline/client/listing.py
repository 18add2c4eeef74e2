"""The list of a server's sessions, as rows."""

import os
from collections import defaultdict
from datetime import timedelta

from opencode_rx.client.api.base import Client, Listed
from opencode_rx.events.rows import SessionRow, SessionStatus
from opencode_rx.events.times import to_millis
from opencode_rx.events.usage import Usage

# 1.x tells which sessions are busy for one directory at a time, and loads each directory that it is asked
# about. So we ask only where a session has been updated lately.
_ACTIVE_WITHIN = timedelta(days=1)


async def list_sessions(client: Client, since: int | None, directory: str | None) -> list[SessionRow]:
    """Returns a row for each root session that was active at or after `since`, newest first."""
    listed = await client.listing()
    children = defaultdict[str | None, list[Listed]](list)
    for session in listed:
        children[session.info.parent_id].append(session)
    roots = children[None]
    if directory is not None:
        spellings = await _spellings(client, directory, {root.info.directory or "" for root in roots})
        roots = [root for root in roots if root.info.directory in spellings]

    trees = [_tree(root, children) for root in roots]
    trees = [tree for tree in trees if _last(tree) >= (since or 0)]
    trees.sort(key=_last, reverse=True)
    statuses = _Statuses(client)
    return [_row(tree, client.http.url, await statuses.of(tree)) for tree in trees]


async def _spellings(client: Client, directory: str, listed: set[str]) -> set[str]:
    """Returns the names under which the server may have stored `directory`. Only 1.x resolves links."""
    if client.http.is_local(directory):
        real = os.path.realpath(directory)
        return {name for name in listed if name and os.path.realpath(name) == real}
    return {directory, await client.within(directory).real_directory() or directory}


class _Statuses:
    """Tells how each tree of sessions stands, with one request a directory and one for each busy session."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._busy: dict[str | None, set[str]] = {}

    async def of(self, tree: list[Listed]) -> SessionStatus:
        root = tree[0]
        at_rest: SessionStatus = root.outcome or "idle"
        directory = None if self._client.one_stream else root.info.directory
        if directory and (_last(tree) < to_millis(_ACTIVE_WITHIN) or self._is_gone(directory)):
            return at_rest
        client = self._client.within(directory) if directory else self._client
        if directory not in self._busy:
            self._busy[directory] = await client.busy_unless_gone()
        working = [session.info.id for session in tree if session.info.id in self._busy[directory]]
        for session in working:
            if await client.pending(session):
                return "waiting"
        return "running" if working else at_rest

    def _is_gone(self, directory: str) -> bool:
        """Tells whether we can see that a directory has been removed, as a worktree is."""
        return self._client.http.is_local(os.path.dirname(directory)) and not os.path.isdir(directory)


def _tree(root: Listed, children: dict[str | None, list[Listed]]) -> list[Listed]:
    tree = [root]
    for session in tree:
        tree += children.get(session.info.id, ())
    return tree


def _last(tree: list[Listed]) -> int:
    return max(session.info.updated for session in tree)


def _row(tree: list[Listed], origin: str, status: SessionStatus) -> SessionRow:
    root = tree[0]
    usage = Usage.total(session.usage for session in tree)
    info = root.info
    return SessionRow(info.id, info.title, info.directory, origin, info.created, _last(tree), status, usage)
