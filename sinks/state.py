"""Each session's current state into a store, for readers that do not want the whole log."""

from collections.abc import Sequence

from opencode_rx.events.types import Event
from opencode_rx.storage.base import Store
from opencode_rx.storage.sessions import Sessions


class State:
    """Keeps what `Sessions(store).state(session_id)` returns."""

    def __init__(self, store: Store) -> None:
        self._sessions = Sessions(store)

    async def write(self, events: Sequence[Event]) -> None:
        await self._sessions.apply(events)

    async def close(self) -> None:
        pass
