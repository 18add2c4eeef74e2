"""Groups stored sessions into trees."""

from typing import NamedTuple
from zlib import crc32

from opencode_rx.protocol.session_info import Info


class Share(NamedTuple):
    """One of `of` parts of all the trees. A tree is in the same part for every process, at any time."""

    number: int = 0
    of: int = 1

    def has(self, root: str) -> bool:
        """Tells whether the tree of this root session is in the share."""
        return crc32(root.encode()) % self.of == self.number


WHOLE = Share()


def trees(sessions: list[Info]) -> dict[str, list[Info]]:
    """Groups sessions by root, parents first. A subagent whose parent is not among them is a root."""
    ids = {session.id for session in sessions}
    children: dict[str | None, list[Info]] = {}
    for session in sessions:
        children.setdefault(session.parent_id if session.parent_id in ids else None, []).append(session)
    found = {root.id: [root] for root in children.get(None, ())}
    for tree in found.values():
        for member in tree:  # which grows as we go
            tree.extend(children.get(member.id, ()))
    return found
