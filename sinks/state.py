"""Each session's present state into a store, without a log."""

from collections.abc import Sequence

from opencode_rx.events.types import Event
from opencode_rx.storage.base import Store
from opencode_rx.storage.sessions import Sessions


class State:
    """Keeps a store's sessions and spend up to date, and stores no events.

    `sinks.Log` does that too, but a session is then listed only for as long as its log is kept.
    """

    def __init__(self, store: Store) -> None:
        self._sessions = Sessions(store)

    async def write(self, events: Sequence[Event]) -> None:
        """Applies the events to their sessions."""
        await self._sessions.apply(events)

    async def close(self) -> None:
        """Does nothing: the store is its opener's to close."""
