"""A stored session's description, in words that fit both versions."""

from opencode_rx.events.frozen import frozen
from opencode_rx.events.usage import Usage


@frozen
class Info:
    """What a server has stored about a session, apart from its messages."""

    id: str
    parent_id: str | None
    title: str | None
    directory: str | None
    updated: int
    total: Usage | None = None  # the session's spend, on a server whose total also counts the title call
    created: int = 0
    described: int | None = None  # when all this last changed, where `updated` covers the messages too


def real_title(title: str | None) -> str | None:
    """Returns the title, unless it is the placeholder of a session that has not been named yet."""
    if title and not title.startswith(("New session - ", "Child session - ")):
        return title
    return None
