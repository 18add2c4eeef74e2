"""A Hypothesis state machine that holds a store to a plain model of one."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from typing import Any, TypeVar
from uuid import uuid4

import pytest
from attrs import Factory, define
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from opencode_rx.errors import ConflictError, CursorError, MarksError
from opencode_rx.events.content import Scope
from opencode_rx.events.types import Event, Title
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import Head, Record, StreamState

T = TypeVar("T")

_names = st.sampled_from(["a", "a{é}"])
_small = st.integers(0, 4)
_mark = st.sampled_from(["", "", "1", "é 2"])
_events = st.lists(st.builds(Title, st.just(Scope("s", "s")), st.none(), st.text(max_size=5)), max_size=4)
_values = (
    st.none() | st.integers() | st.dictionaries(st.text(max_size=3), st.lists(st.booleans(), max_size=2))
)


@define
class _Stream:
    events: list[Event] = Factory(list)  # all there ever were
    dropped: int = 0
    state: StreamState = "new"
    fence: int = 0
    writers: dict[str, tuple[int, int]] = Factory(dict)
    marks: dict[str, str] = Factory(dict)

    def head(self) -> Head:
        return Head(self.dropped + 1, len(self.events), self.state)


class StoreMachine(RuleBasedStateMachine):
    """Makes each call on the store and on the model, and compares what they answer."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._loop = asyncio.new_event_loop()
        self._store = self._do(store.__aenter__())
        self._at = f"{uuid4().hex}/"  # the examples share one store
        self._streams: dict[str, _Stream] = defaultdict(_Stream)
        self._records: dict[str, Record] = {}
        self._versions: dict[str, list[int]] = defaultdict(lambda: [0])
        self._entries: dict[str, dict[str, dict[str, int]]] = defaultdict(dict)

    def _do(self, call: Awaitable[T]) -> T:
        return self._loop.run_until_complete(call)

    def _refused(self, error: type[Exception], call: Awaitable[object]) -> None:
        with pytest.raises(error):
            self._do(call)

    def teardown(self) -> None:
        self._do(self._store.close())
        self._do(self._loop.shutdown_asyncgens())
        self._loop.close()

    @rule(
        name=_names,
        events=_events,
        batch=st.none() | st.tuples(_names, _small),
        fence=st.none() | _small,
        marks=st.dictionaries(_names, st.tuples(_mark, _mark), max_size=2),
        end=st.sampled_from([False, False, False, True]),
        keep=st.none() | _small,
    )
    def append(self, name: str, events: list[Event], **options: Any) -> None:
        model, batch, fence = self._streams[name], options["batch"], options["fence"]
        marks = options["marks"]
        found = {key: model.marks.get(key, "") for key in marks}
        different = {key: value for key, value in found.items() if value != marks[key][0]}
        call = self._store.append(self._at + name, events, **options)
        if batch and batch[0] in model.writers and batch[1] <= model.writers[batch[0]][0]:
            assert self._do(call) == model.writers[batch[0]][1]
        elif fence is not None and fence < model.fence:
            self._refused(ConflictError, call)
        elif different:
            with pytest.raises(MarksError) as refusal:
                self._do(call)
            assert refusal.value.found == different
        elif events and model.state == "ended":
            self._refused(ConflictError, call)
        else:
            model.events += events
            model.fence = max(model.fence, fence or 0)
            model.state = "ended" if options["end"] or model.state == "ended" else "open"
            if options["keep"] is not None:
                model.dropped = max(model.dropped, len(model.events) - options["keep"])
            if batch:
                model.writers[batch[0]] = batch[1], len(model.events)
            model.marks |= {key: new for key, (_, new) in marks.items()}
            assert self._do(call) == len(model.events)
        self.read(name, None)
        self._check_marks(name)

    def _check_marks(self, name: str) -> None:
        model = self._streams[name]
        expected = {key: value for key, value in model.marks.items() if value}
        model.marks = self._do(self._store.marks(self._at + name, ["a", "a{é}"]))
        # Once a stream has dropped events, its marks may go at any time.
        assert model.marks.items() <= expected.items() if model.dropped else model.marks == expected

    @rule(name=_names, after=st.none() | st.integers(0, 12))
    def read(self, name: str, after: int | None) -> None:
        model = self._streams[name]
        assert self._do(self._store.head(self._at + name)) == model.head()

        async def entries() -> list[tuple[int, Event]]:
            read = self._store.follow if model.head().ended else self._store.read
            return [entry async for entry in read(self._at + name, after)]

        if after is None or model.dropped <= after <= len(model.events):
            assert self._do(entries()) == list(enumerate(model.events, 1))[after or model.dropped :]
        else:
            self._refused(CursorError, entries())

    @rule(name=_names)
    def delete_stream(self, name: str) -> None:
        self._do(self._store.delete_stream(self._at + name))
        model = self._streams[name]
        if model.state != "new":
            model.state, model.dropped, model.marks = "deleted", len(model.events), {}
        self._check_marks(name)

    @rule(name=_names, value=_values, age=st.none() | _small, delete=st.booleans())
    def write(self, name: str, value: object, age: int | None, delete: bool) -> None:
        key, versions = self._at + name, self._versions[name]
        version = None if age is None else versions[::-1][age % len(versions)]
        call: Awaitable[Any] = (
            self._store.delete(key, version=version)
            if delete
            else self._store.put(key, value, version=version)
        )
        if version not in (None, self._records[key].version if key in self._records else 0):
            self._refused(ConflictError, call)
        elif delete:
            self._do(call)
            self._records.pop(key, None)
        else:
            written = self._do(call)
            self._records[key] = Record(key, value, written)
            assert written > versions[-1]
            versions.append(written)
        assert self._do(self._store.get(key)) == self._records.get(key)

    @rule(prefix=st.just("") | _names)
    def listings(self, prefix: str) -> None:
        at = self._at + prefix
        records = [record for key, record in sorted(self._records.items()) if key.startswith(at)]
        assert self._do(self._store.records(at)) == records
        heads = {
            self._at + name: s.head() for name, s in self._streams.items() if s.state in ("open", "ended")
        }
        assert self._do(self._store.streams(at)) == {
            name: heads[name] for name in heads if name.startswith(at)
        }

    @rule(account=_names, entry=_small.map(str), amounts=st.dictionaries(_names, st.integers(-9, 2**53)))
    def add(self, account: str, entry: str, amounts: dict[str, int]) -> None:
        self._entries[account].setdefault(entry, amounts)
        counted = self._entries[account].values()
        sums = {name: sum(each.get(name, 0) for each in counted) for some in counted for name in some}
        assert self._do(self._store.add(self._at + account, entry, amounts)) == sums
        assert self._do(self._store.totals(self._at + account)) == sums
