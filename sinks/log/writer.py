"""Appends to one stream, storing each fact once however many writers there are.

The writer assumes that its events are new, and appends them together with their marks. The store checks
the marks inside the write. If another writer was first, nothing is written and the store says which marks
differ, so the next attempt has only what is still missing. A lone writer never needs a second attempt.
"""

from bisect import bisect_left
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from itertools import accumulate
from operator import itemgetter

from opencode_rx.errors import MarksError
from opencode_rx.events.types import Event
from opencode_rx.rx.bounded import Recent
from opencode_rx.sinks.log.facts import STORED, Marks
from opencode_rx.sinks.log.reconcile import Fact, FactFinder, reconcile
from opencode_rx.sinks.log.unmarked import Survey, UnmarkedTurns, as_named_today
from opencode_rx.storage.base import Store

# The mark that says that a stream's events have marks. Its value is the time of the last event that was
# stored without them, or 0.
_MARKED = "marked"


class Writer:
    """One reader's way into one stream. `keep` and `ttl` are the retention of `Store.append`."""

    def __init__(self, store: Store, stream: str, *, keep: int | None, ttl: float | None) -> None:
        self._store = store
        self._stream = stream
        self._append = partial(store.append, stream, keep=keep, ttl=ttl)
        self._finder = FactFinder()
        self._changing: Recent[str, str] = Recent(16_384)  # marks that we expect to change again
        self._marked: bool | None = None  # None until we have looked at the stream
        self._unmarked: UnmarkedTurns | None = None

    @property
    def in_turn(self) -> bool:
        """Whether the events so far leave a turn or a subagent open."""
        return bool(self._finder.open)

    @property
    def is_ready(self) -> bool:
        """Whether `prepare` has been done."""
        return self._marked is not None

    async def write(self, events: Sequence[Event]) -> None:
        """Appends those of `events` that the stream lacks. Call `prepare` first."""
        if self._unmarked:
            events = await self._unmarked.without_repeats(events)
        for page in _portions(self._finder.facts(events), self._store.backend.append_size):
            await self._commit(partial(self._reconcile, page))
            self._marked = True
        if not self._finder.open:
            self._changing.clear()

    async def flush(self) -> None:
        """Appends any events that were waiting for the rest of their turn."""
        unmarked, self._unmarked = self._unmarked, None
        if unmarked:
            await self.write(unmarked.waiting())

    def _reconcile(self, facts: Sequence[Fact], marks: Marks) -> list[Event]:
        if not self._marked and not marks.get(_MARKED):
            marks.set(_MARKED, "0")
        return reconcile(facts, marks)

    async def _commit(self, plan: Callable[[Marks], list[Event]]) -> None:
        """Appends what `plan` gives, and plans again for as long as the store's marks are not as assumed."""
        found: dict[str, str] = {}
        while True:
            marks = Marks(ChainMap(found, self._changing) if found else self._changing)
            events = plan(marks)
            if not events and all(old == new for old, new in marks.changes.values()):
                return
            try:
                await self._append(events, marks=marks.changes)
            except MarksError as error:
                found |= error.found
            else:
                break
        for name, (_, value) in marks.changes.items():
            if value and value != STORED:
                self._changing.put(name, value)

    async def prepare(self) -> None:
        """Finds out whether the stream has events without marks, and if so gives them theirs."""
        head = await self._store.head(self._stream)
        if head.last < head.first:
            self._marked = False
            return
        mark = (await self._store.marks(self._stream, [_MARKED])).get(_MARKED)
        last_time = int(mark) if mark else await self._mark_old_events()
        if last_time:
            self._unmarked = UnmarkedTurns(self._store, self._stream, last_time)
        self._marked = True

    async def _mark_old_events(self) -> int:
        """Reads the whole stream. If that is cut short, the next writer does it again, to the same end."""
        finder, survey = FactFinder(), Survey()
        async with aclosing(self._store.pages(self._stream)) as pages:
            async for page in pages:
                events = [entry.event for entry in page]
                facts = finder.facts(events + as_named_today(events))
                await self._commit(partial(_mark, facts, survey.turns(events)))
        await self._commit(partial(_mark, (), {_MARKED: str(survey.last_time)}))
        return survey.last_time


def _mark(facts: Sequence[Fact], more: Mapping[str, str], marks: Marks) -> list[Event]:
    """Sets the marks of facts that the stream already holds, and `more`."""
    reconcile(facts, marks)
    for name, value in more.items():
        marks.set(name, value)
    return []


def _portions(facts: list[Fact], most: int) -> Iterator[list[Fact]]:
    """Cuts `facts` into lists of about `most` events, so that no append holds up the store for long."""
    ends = list(accumulate(map(len, map(itemgetter(1), facts)), initial=0))
    start = 0
    while start < len(facts):
        stop = bisect_left(ends, ends[start] + most)
        yield facts[start:stop]
        start = stop
