"""Each session's current state into a store, for readers that do not want the whole log."""

from collections.abc import Sequence

from opencode_rx.events import Event
from opencode_rx.sessions import Sessions
from opencode_rx.store import Store


class State:
    """Keeps what `Sessions(store).state(session_id)` returns."""

    def __init__(self, store: Store) -> None:
        self._sessions = Sessions(store)

    async def write(self, events: Sequence[Event]) -> None:
        await self._sessions.apply(events)

    async def close(self) -> None:
        pass
