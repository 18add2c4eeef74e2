"""What a store knows about sessions: which one a thread talks to, and how each stands now."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any, Literal

from attrs import asdict, fields_dict, frozen

from opencode_rx.errors import ConflictError
from opencode_rx.events import types as ev
from opencode_rx.events.codec import from_dict, to_dict
from opencode_rx.events.content import Status, Todo
from opencode_rx.events.usage import NO_USAGE, Usage
from opencode_rx.rx.shutdown import together
from opencode_rx.storage.base import Store

_NANO = 10**9
_TOKENS = [name for name in fields_dict(Usage) if name.endswith("_tokens")]
_CHANGES = ev.TurnStarted | ev.Result | ev.Title | ev.TodoListUpdated | ev.Ask | ev.Settled | ev.StepStarted


@frozen
class Binding:
    """The OpenCode session of a thread, and where it lives."""

    session_id: str
    server_key: str
    boot_id: str | None = None
    directory: str | None = None


@frozen
class SessionState:
    """A root session now. `asks` and `usage` cover its subagents too."""

    session_id: str
    status: Literal["idle", "running", "waiting"] | Status
    title: str | None
    todos: tuple[Todo, ...]
    asks: tuple[ev.Event, ...]
    usage: Usage


class Sessions:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def get(self, thread: str) -> Binding | None:
        record = await self._store.get(f"binding/{thread}")
        return _binding(record.value) if record else None

    async def bind(
        self, thread: str, binding: Binding, *, replacing: Binding | None = None, ttl: float | None = None
    ) -> None:
        """Raises `ConflictError` unless the thread's binding is `replacing`."""

        def swap(value: dict[str, Any] | None) -> dict[str, Any]:
            if (value and _binding(value)) != replacing:
                raise ConflictError(f"The thread {thread!r} has another binding by now. Read it again.")
            return asdict(binding)

        await self._store.update(f"binding/{thread}", swap, ttl=ttl)

    async def unbind(self, thread: str) -> None:
        await self._store.delete(f"binding/{thread}")

    async def state(self, session_id: str) -> SessionState | None:
        record = await self._store.get(f"state/{session_id}")
        return await self._state(session_id, record.value) if record else None

    async def states(self) -> list[SessionState]:
        records = await self._store.records("state/")
        return await asyncio.gather(*[self._state(r.key.removeprefix("state/"), r.value) for r in records])

    async def forget(self, session_id: str) -> None:
        """Deletes the session's state."""
        await self._store.delete(f"state/{session_id}")

    async def _state(self, session_id: str, value: dict[str, Any]) -> SessionState:
        return SessionState(
            session_id,
            "waiting" if value["asks"] else value["status"],
            value["title"],
            tuple(Todo(todo["content"], todo["status"], todo["priority"]) for todo in value["todos"]),
            tuple(map(from_dict, value["asks"].values())),
            _usage(await self._store.totals(f"state/{session_id}")),
        )

    async def apply(self, events: Iterable[ev.Event]) -> None:
        """Brings the states up to date with `events`."""
        trees = defaultdict(list)
        for event in events:
            if isinstance(event, _CHANGES | ev.UsageEvent) and (root := event.root_session_id):
                trees[f"state/{root}"].append(event)
        await together(map(self._apply, trees, trees.values()))

    async def _apply(self, key: str, events: list[Any]) -> None:
        calls = [event for event in events if isinstance(event, ev.UsageEvent)]
        await together(self._store.add(key, call.call_id, _amounts(call.usage)) for call in calls)
        await self._store.update(key, partial(_fold, events))


def _binding(value: dict[str, Any]) -> Binding:
    return Binding(*[value[name] for name in fields_dict(Binding)])


def _fold(events: list[ev.Event], state: dict[str, Any] | None) -> dict[str, Any]:
    return reduce(_step, events, state or {"status": "idle", "title": None, "todos": [], "asks": {}})


def _step(state: dict[str, Any], event: ev.Event) -> dict[str, Any]:
    match event:
        case ev.ApprovalRequested() | ev.UserInputRequest():
            state["asks"][event.request_id] = to_dict(event)
        case ev.ApprovalSettled() | ev.UserInputSettled():
            state["asks"].pop(event.request_id, None)
        case _ if event.session_id != event.root_session_id:
            pass
        case ev.TurnStarted() | ev.StepStarted():
            state["status"] = "running"
        case ev.Result():
            state["status"] = event.status
            if not event.background:  # else a subagent may still be asking
                state["asks"] = {}
        case ev.Title():
            state["title"] = event.title
        case ev.TodoListUpdated():
            state["todos"] = [asdict(todo) for todo in event.items]
    return state


def _amounts(usage: Usage) -> dict[str, int]:
    amounts = {name: count for name in _TOKENS if (count := getattr(usage, name)) is not None}
    if usage.cost_usd is not None:
        amounts["cost_nano_usd"] = round(usage.cost_usd * _NANO)
    return amounts | {"incomplete": int(not usage.complete)}


def _usage(sums: dict[str, int]) -> Usage:
    if not sums:
        return NO_USAGE
    cost = sums["cost_nano_usd"] / _NANO if "cost_nano_usd" in sums else None
    tokens: dict[str, Any] = {name: sums.get(name) for name in _TOKENS}
    return Usage(**tokens, cost_usd=cost, complete=not sums["incomplete"])
