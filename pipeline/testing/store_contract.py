"""The tests that every store must pass."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, TypeVar

import pytest
import pytest_asyncio
from hypothesis import settings
from hypothesis.stateful import run_state_machine_as_test

from opencode_rx.errors import ConflictError, CursorError, FormatError, MarksError, OptionError
from opencode_rx.events.content import Scope
from opencode_rx.events.types import Custom, Event, Title, UnknownEvent, UsageEvent
from opencode_rx.events.usage import Usage
from opencode_rx.rx.bridge import iterate
from opencode_rx.storage.base import Store
from opencode_rx.storage.types import PAGE_BYTES, Entry, Head
from opencode_rx.testing.store_index_contract import IndexContract
from opencode_rx.testing.store_machine import StoreMachine

T = TypeVar("T")

_SCOPE = Scope("ses_1", "ses_1")
_NAMES = [
    "",
    " ",
    "a",
    "A",
    "a*",
    "a%",
    "a%2A",
    "a_",
    "a\0b",
    "a\n",
    "{a}",
    "}{",
    "'; --",
    "é",
    "🙂",
    "\uffff",
]
_PROMPTLY = 10  # seconds; less than it takes a follower to look again unprompted


def titles(*texts: object) -> list[Event]:
    """Returns a small event for each text."""
    return [Title(_SCOPE, 1, str(text)) for text in texts]


async def collect(items: AsyncIterator[T]) -> list[T]:
    """Returns all the items, and fails rather than hang."""
    async with asyncio.timeout(60):
        return [item async for item in items]


def _call(call_id: str, cost: float | None) -> UsageEvent:
    return UsageEvent(_SCOPE, 1, call_id, "step", "p/m", Usage(3, 2, cost_usd=cost))


class StoreContract(IndexContract):
    """The tests that every store must pass. Subclass it, and give it a fixture named `connect`.

    That fixture is a function which returns an unopened store. At first the store is empty. If it is
    `shared`, each call gives another store on the same data.

    Example:
        class TestMyStore(StoreContract):
            @pytest.fixture
            def connect(self, tmp_path):
                return lambda: oc.Store(MyBackend(tmp_path))
    """

    @pytest_asyncio.fixture
    async def store(self, connect: Callable[[], Store]) -> AsyncIterator[Store]:
        async with connect() as store:
            yield store

    @pytest_asyncio.fixture
    async def other(self, connect: Callable[[], Store], store: Store) -> AsyncIterator[Store]:
        """The same data, as another process would have it."""
        async with connect() as other:
            yield other if store.shared else store

    def test_any_sequence_of_calls_matches_the_model(self, connect: Callable[[], Store]) -> None:
        quick = settings(max_examples=25, stateful_step_count=40, deadline=None)
        run_state_machine_as_test(lambda: StoreMachine(connect()), settings=quick)  # type: ignore[arg-type]

    @pytest.mark.asyncio
    async def test_a_long_log_reads_back_in_order(self, store: Store, other: Store) -> None:
        events = titles(*range(2500), *["é\n\u2028" * 500_000] * 3, "end")
        assert await store.append("s", events) == len(events)
        assert await collect(other.read("s")) == list(enumerate(events, 1))
        assert await collect(other.read("s", 999)) == list(enumerate(events, 1))[999:]

    @pytest.mark.asyncio
    async def test_a_page_ends_with_the_event_that_fills_it(self, store: Store) -> None:
        await store.append(
            "s", [Custom(_SCOPE, 1, "", "x" * size) for size in [1] * 9 + [PAGE_BYTES // 2] * 5]
        )
        assert [len(page) for page in await collect(store.pages("s"))] == [11, 2, 1]

    @pytest.mark.asyncio
    async def test_custom_and_unknown_events_come_back_as_they_were(self, store: Store, other: Store) -> None:
        events: list[Event] = [
            Custom(_SCOPE, 1, "mine", {"a": [1]}),
            UnknownEvent(_SCOPE, 2, "newer", {"b": None}),
        ]
        await store.append("s", events)
        assert await collect(other.read("s")) == list(enumerate(events, 1))

    @pytest.mark.asyncio
    async def test_an_event_that_could_not_be_read_back_is_refused(self, store: Store) -> None:
        wrong: Any = 1.5
        for event in (
            Title(_SCOPE, wrong, "a time with a fraction"),
            Title(_SCOPE, 2**70, "a time that no column holds"),
            Title(Scope(wrong), 1, "a session that is a number"),
            Title(_SCOPE, 1, "half an emoji: \ud83d"),
            Custom(_SCOPE, 1, "not JSON", object()),
            Custom(_SCOPE, 1, "too deep", json.loads("[" * 750 + "]" * 750)),
            UnknownEvent(_SCOPE, 1, "title", {}),
        ):
            with pytest.raises(FormatError):
                await store.append("s", [*titles("good"), event])
        assert await store.head("s") == Head()

    @pytest.mark.asyncio
    async def test_of_writers_that_set_the_same_marks_one_wins(self, store: Store, other: Store) -> None:
        marks = {f"fact/{n}": ("", "1") for n in range(2500)}
        racing = [each.append("s", titles("a"), marks=marks) for each in (store, other) * 2]
        outcomes = await asyncio.gather(*racing, return_exceptions=True)
        stored = dict.fromkeys(marks, "1")
        assert [each.found for each in outcomes if isinstance(each, MarksError)] == [stored] * 3
        assert ((await store.head("s")).last, await other.marks("s", [*marks, "no"])) == (1, stored)

    @pytest.mark.asyncio
    async def test_a_mark_can_be_any_text(self, store: Store) -> None:
        texts = [*_NAMES, "a\0c", "\1", "\1\2", "\1\3", "\\u0000", '"', "[1]"]
        await store.append("s", [], marks={text: ("", f"{text}!") for text in texts})
        assert await store.marks("s", texts) == {text: f"{text}!" for text in texts}
        await store.append("s", [], marks={text: (f"{text}!", "") for text in texts[1:]})
        assert await store.marks("s", texts) == {"": "!"}

    @pytest.mark.asyncio
    async def test_appends_that_are_made_together_see_the_marks_of_those_before(self, store: Store) -> None:
        steps = [("", "1"), ("1", ""), ("", "2"), ("2", "3")]
        await asyncio.gather(*[store.append(name, [], marks={"m": step}) for step in steps for name in "ab"])
        assert [await store.marks(name, ["m"]) for name in "ab"] == [{"m": "3"}] * 2

    @pytest.mark.asyncio
    async def test_marks_do_not_outgrow_a_stream_that_keeps_few_events(self, store: Store) -> None:
        for n in range(60):
            await store.append("s", titles(n), marks={str(n): ("", "1")}, keep=5)
        kept = set(map(int, await store.marks("s", map(str, range(60)))))
        assert set(range(55, 60)) <= kept <= set(range(40, 60))

    @pytest.mark.asyncio
    async def test_reading_stops_at_the_end_that_it_first_saw(self, store: Store) -> None:
        await store.append("s", titles(*range(1500)))
        reading = store.read("s")
        await anext(reading)
        await store.append("s", titles("late"))
        assert (await collect(reading))[-1].seq == 1500

    @pytest.mark.asyncio
    async def test_writers_leave_no_gap_and_never_interleave_a_batch(
        self, store: Store, other: Store
    ) -> None:
        batches = [titles(f"{n}a", f"{n}b", f"{n}c") for n in range(60)]
        ends = await asyncio.gather(*[(store, other)[n % 2].append("s", b) for n, b in enumerate(batches)])
        log = dict(await collect(store.read("s")))
        assert list(log) == list(range(1, 181))
        assert [[log[end - 2], log[end - 1], log[end]] for end in ends] == batches

    @pytest.mark.asyncio
    async def test_a_batch_sent_twice_is_stored_once(self, store: Store, other: Store) -> None:
        twice = [each.append("s", titles("a", "b"), batch=("me", 1), end=True) for each in (store, other)]
        assert await asyncio.gather(*twice) == [2, 2]
        assert await store.head("s") == Head(1, 2, "ended")

    @pytest.mark.asyncio
    async def test_a_writer_that_was_taken_over_is_refused(self, store: Store, other: Store) -> None:
        await store.append("s", titles("a"), fence=1)
        await other.append("s", [], fence=2)
        with pytest.raises(ConflictError, match="taken over"):
            await store.append("s", titles("b"), fence=1, end=True)
        assert await store.head("s") == Head(1, 1, "open")

    @pytest.mark.asyncio
    async def test_followers_get_everything_whenever_they_join(self, store: Store, other: Store) -> None:
        followers = []
        for n in range(30):
            followers.append(asyncio.create_task(collect(other.follow("s"))))
            await store.append("s", titles(n))
        await store.append("s", [], end=True)
        async with asyncio.timeout(_PROMPTLY):
            assert await asyncio.gather(*followers) == [list(enumerate(titles(*range(30)), 1))] * 30
        assert await collect(iterate(other.observe("s", 28))) == titles(28, 29)

    @pytest.mark.asyncio
    async def test_a_follower_that_leaves_disturbs_no_other(self, store: Store, other: Store) -> None:
        leaves, stays = (asyncio.create_task(collect(other.follow("s"))) for _ in range(2))
        await other.head("s")
        await asyncio.sleep(0)
        leaves.cancel()
        await store.append("s", titles("a"), end=True)
        assert await asyncio.wait_for(stays, _PROMPTLY) == [Entry(1, *titles("a"))]

    @pytest.mark.asyncio
    async def test_deletion_ends_a_follower(self, store: Store, other: Store) -> None:
        await store.append("s", titles("a"))
        async with aclosing(other.follow("s")) as follower:
            await anext(follower)
            rest = asyncio.create_task(collect(follower))
            await store.delete_stream("s")
            assert await asyncio.wait_for(rest, _PROMPTLY) == []

    @pytest.mark.asyncio
    async def test_a_follower_that_retention_overtakes_fails(self, store: Store, other: Store) -> None:
        await store.append("s", titles("a"))
        async with aclosing(other.follow("s")) as follower:
            await anext(follower)
            await store.append("s", titles("b", "c", "d"), keep=1)
            with pytest.raises(CursorError, match="2 to 3"):
                await anext(follower)

    @pytest.mark.asyncio
    async def test_a_stream_expires_unless_an_append_comes_first(self, store: Store) -> None:
        await store.append("kept", titles("a"), ttl=1)
        await store.append("kept", titles("b"))
        await store.append("brief", titles("a"), ttl=1, end=True)
        async with asyncio.timeout(_PROMPTLY):
            while "brief" in await store.streams():
                await asyncio.sleep(0.05)
        assert len(await collect(store.read("kept"))) == 2
        with pytest.raises(CursorError):
            await collect(store.read("brief", 0))
        await store.append("brief", titles("again"))
        assert await collect(store.read("brief")) == [Entry(2, *titles("again"))]

    @pytest.mark.asyncio
    async def test_a_call_counts_once_and_outlives_its_stream(self, store: Store) -> None:
        await store.append("one", [_call("a", None), _call("b", 0.5), _call("c", None), _call("c", 2.0)])
        await store.append("two", [_call("a", 1.0), _call("b", None), *titles("x")], keep=1)
        await store.delete_stream("one")
        calls = sorted(await store.usage(), key=lambda call: call.call_id)
        assert calls == [_call("a", 1.0), _call("b", 0.5), _call("c", 2.0)]

    @pytest.mark.asyncio
    async def test_names_are_any_text(self, store: Store) -> None:
        for n, name in enumerate(_NAMES):
            await store.append(name, titles(name), batch=(name, 1))
            await store.put(name, name)
            assert await store.add(name, name, {name: n}) == {name: n}
        for name in _NAMES:
            matches = sorted(each for each in _NAMES if each.startswith(name))
            assert await collect(store.read(name)) == [Entry(1, *titles(name))]
            assert list(await store.streams(name)) == matches
            assert [(r.key, r.value) for r in await store.records(name)] == [(key, key) for key in matches]
        with pytest.raises(OptionError):
            await store.append("\ud83d", [])

    @pytest.mark.asyncio
    async def test_listings_are_complete_however_long(self, store: Store) -> None:
        names = [f"n/{n:04}" for n in range(520)]
        await asyncio.gather(*[store.put(name, 1) for name in names])
        await asyncio.gather(*[store.append(name, [_call(name, None)]) for name in names])
        assert [record.key for record in await store.records("n/")] == list(await store.streams()) == names
        assert len(await store.usage()) == len(names)
        await store.delete_stream(names[101])
        assert list(await store.streams("n/", after=names[99], limit=2)) == [names[100], names[102]]
        assert list(await store.streams("n/", after="a", limit=1)) == names[:1]

    @pytest.mark.asyncio
    async def test_racing_updates_all_apply(self, store: Store, other: Store) -> None:
        await asyncio.gather(*[each.update("k", lambda n: (n or 0) + 1) for each in (store, other) * 10])
        assert await store.update("k", lambda n: n) == 20

    @pytest.mark.asyncio
    async def test_a_lease_expires_and_its_version_is_never_reused(self, store: Store, other: Store) -> None:
        first = await store.put("lease", "me", version=0, ttl=0.1)
        assert await asyncio.wait_for(other.changed("lease", first), _PROMPTLY) is None
        assert await other.records() == []
        assert await other.put("lease", "you", version=0, ttl=100) > first
        with pytest.raises(ConflictError):
            await store.put("lease", "me", version=first)
        assert [50 < (record.ttl or 0) <= 100 for record in await store.records()] == [True]
        await other.put("lease", "for good")
        assert [record.ttl for record in await store.records()] == [None]

    @pytest.mark.asyncio
    async def test_a_change_wakes_whoever_waits_for_it(self, store: Store, other: Store) -> None:
        async with asyncio.timeout(_PROMPTLY):
            seen, version = await asyncio.gather(other.changed("k", 0), store.put("k", {"a": [1, None]}))
            assert seen and (seen.value, seen.version) == ({"a": [1, None]}, version)
            seen, _ = await asyncio.gather(other.changed("k", version), store.delete("k"))
            assert seen is None

    @pytest.mark.asyncio
    async def test_an_entry_is_summed_once_and_exactly(self, store: Store, other: Store) -> None:
        amounts = {"small": 1, "large": 2**53 - 1}
        await asyncio.gather(*[each.add("a", str(n), amounts) for n in range(9) for each in (store, other)])
        assert await store.totals("a") == {"small": 9, "large": 9 * (2**53 - 1)}
