"""A session's present state in full, and which session each of your own threads talks to."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from attrs import asdict, fields_dict, frozen

from opencode_rx.errors import ConflictError
from opencode_rx.events.codec import from_dict
from opencode_rx.events.content import Todo
from opencode_rx.events.rows import SessionStatus
from opencode_rx.events.types import Event
from opencode_rx.events.usage import Usage
from opencode_rx.storage.base import Store
from opencode_rx.storage.checks import check_count, check_name, lines_of
from opencode_rx.storage.format1 import drop_state_record
from opencode_rx.storage.index.sessions import find_sessions, sessions_by_id
from opencode_rx.storage.index.state import IndexedSession
from opencode_rx.storage.index.table import IndexTable
from opencode_rx.storage.index.update import Change, Facts, index_events
from opencode_rx.storage.types import PAGE


@frozen
class Binding:
    """The OpenCode session that a thread talks to, and where that session lives."""

    session_id: str
    server_key: str
    boot_id: str | None = None
    directory: str | None = None


@frozen
class SessionState:
    """How a root session stands now. `asks` are the open ones. They and `usage` cover subagents too."""

    session_id: str
    status: SessionStatus
    title: str | None
    todos: tuple[Todo, ...]
    asks: tuple[Event, ...]
    usage: Usage


class Sessions:
    """Reads the state of a store's sessions, and binds your own thread ids to sessions.

    Example:
        state = await oc.Sessions(store).state(run.session_id)
        print(state.status, state.todos, state.asks)
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def state(self, session_id: str) -> SessionState | None:
        """Returns the state of a root session, or None if the store does not have it."""
        check_name(session_id)
        found = await self._store.backend.read_index(partial(find_sessions, [session_id]))
        return _state(found[0]) if found and found[0].listed else None

    async def states(self, *, after: str | None = None, limit: int | None = None) -> list[SessionState]:
        """Returns the states in order of id: all, or the first `limit` whose ids come after `after`."""
        check_name("" if after is None else after)
        check_count("limit", limit)
        states: list[SessionState] = []
        while limit is None or len(states) < limit:
            size = PAGE if limit is None else min(PAGE, limit - len(states))
            found = await self._store.backend.read_index(partial(sessions_by_id, after, size))
            if not found:
                break
            states += map(_state, found)
            after = found[-1].id
        return states

    async def apply(self, events: Iterable[Event]) -> None:
        """Brings the states and the spend up to date with events, without putting them in a log."""
        facts = Facts.of(None, 0, events)
        if facts.events:
            lines_of([event for _, event in facts.events])  # refuses what `append` would refuse
            await self._store.backend.write_index(partial(index_events, appends=[facts]))

    async def forget(self, session_id: str) -> None:
        """Deletes the session's state, and takes it out of the lists. Its logs and its spend stay."""
        if await self.state(session_id):
            await self._store.backend.write_index(partial(_forget, session_id))
        await drop_state_record(self._store.backend, session_id)

    async def get(self, thread: str) -> Binding | None:
        """Returns the thread's binding, if it has one."""
        record = await self._store.get(f"binding/{thread}")
        return _binding(record.value) if record else None

    async def bind(
        self, thread: str, binding: Binding, *, replacing: Binding | None = None, ttl: float | None = None
    ) -> None:
        """Binds the thread. Raises `ConflictError` unless its present binding is `replacing`."""

        def swap(value: dict[str, Any] | None) -> dict[str, Any]:
            present = _binding(value) if value else None
            if present != replacing:
                raise ConflictError(f"The thread {thread!r} has another binding by now. Read it again.")
            return asdict(binding)

        await self._store.update(f"binding/{thread}", swap, ttl=ttl)

    async def unbind(self, thread: str) -> None:
        """Deletes the thread's binding, if it has one."""
        await self._store.delete(f"binding/{thread}")


def _binding(value: dict[str, Any]) -> Binding:
    return Binding(*[value[name] for name in fields_dict(Binding)])


def _state(session: IndexedSession) -> SessionState:
    row = session.row()
    todos = tuple(Todo(todo["content"], todo["status"], todo["priority"]) for todo in session.todos)
    asks = tuple(map(from_dict, session.asks.values()))
    return SessionState(row.id, row.status, session.title, todos, asks, row.usage)


async def _forget(session_id: str, table: IndexTable) -> None:
    change = Change(table)
    await change.load([session_id])
    change.sessions = {key: session.unlisted() for key, session in change.sessions.items()}
    await change.write()
