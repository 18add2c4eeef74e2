import asyncio
import shutil
import sqlite3
import sys
import time
from asyncio.subprocess import PIPE
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.storage.types import TOMBSTONE_MS
from tests import recorded
from tests.programs import execute, started
from tests.stores.events import CHILD, ROOT, call, collect, logged, sql, titles


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


async def test_first_opens_of_one_file_all_succeed(tmp_path):
    async def first_open(path):
        async with stores.SQLite(path) as store:
            return await store.append("s", titles("a"))

    for attempt in range(10):
        ends = await asyncio.gather(*[first_open(tmp_path / f"{attempt}.db") for _ in range(6)])
        assert sorted(ends) == [1, 2, 3, 4, 5, 6]


async def test_the_tables_can_be_read_without_the_library(path):
    async with stores.SQLite(path) as store:
        for stream in ("one", "two"):
            await store.append(stream, [call("c", 0.25, CHILD, time=86_400_000)])
    columns = "name, seq, type, session_id, root_session_id, subagent_task_id, time"
    assert sql(path, f"SELECT {columns} FROM events JOIN streams ON id = stream")[0] == (
        ("one", 1, "usage", "child", "root", "task", 86_400_000)
    )
    assert sql(path, "SELECT day, model, input_tokens, cost_usd FROM usage") == [
        ("1970-01-02", "p/m", 10, 0.25)
    ]
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]
    assert path.stat().st_mode & 0o077 == 0


async def test_a_write_between_two_of_our_own_reaches_our_followers(path):
    async with stores.SQLite(path) as store, stores.SQLite(path) as other, asyncio.timeout(10):
        following = store.follow("theirs")
        for title in titles(*range(5)):
            waiting = asyncio.create_task(anext(following))
            await store.append("ours", [title])
            await other.append("theirs", [title])
            await store.append("ours", [title])
            assert (await waiting).event == title
        await following.aclose()


async def test_retention_frees_the_rows(path):
    async with stores.SQLite(path) as store:
        await store.append("brief", titles(1, 2), ttl=0.01)
        await store.changed("lease", await store.put("lease", 1, ttl=0.02))
        await store.append("short", titles(*range(9)), keep=2)
        await store.put("other", 1)
    assert sql(path, "SELECT seq FROM events") == [(8,), (9,)]
    assert sql(path, "SELECT key FROM records") == [("other",)]


async def test_a_deleted_stream_is_forgotten_after_a_week(path):
    async with stores.SQLite(path) as store:
        await store.append("s", titles(1), batch=("me", 1), marks={"a": ("", "1")})
        await store.delete_stream("s")
        sql(path, f"UPDATE streams SET expires_at = expires_at - {TOMBSTONE_MS}")
        await store.append("other", [])
    assert sql(path, "SELECT name FROM streams") == [("other",)]
    assert [sql(path, f"SELECT * FROM {table}") for table in ("writers", "marks", "index_rows")] == [[]] * 3


@pytest.mark.parametrize("start", [None, Path(__file__).parent / "formats/1/store.db"])
async def test_pruning_shrinks_the_file(path, start):
    if start:
        shutil.copy(start, path)
    async with stores.SQLite(path) as store:
        await store.append("s", [oc.Custom(ROOT, 1, "large", "x" * 10_000)] * 300)
        await store.prune(2)
        assert sum(file.stat().st_size for file in path.parent.iterdir()) < 400_000


@pytest.mark.parametrize("version", ["1.19.5", "2.2.5"])
async def test_the_views_have_each_turn_tool_call_and_model_call_once(path, version):
    events = recorded.events(f"{version}/tools")
    (turn,), (result,) = recorded.of(events, oc.TurnStarted), recorded.of(events, oc.Result)
    async with stores.SQLite(path) as store:
        await store.append("one", events[:-1])
        assert sql(path, "SELECT status, duration_ms FROM turns") == [("running", None)]
        await store.append("two", events)
    assert sql(path, "SELECT turn_id, project, status, duration_ms, input_tokens, output FROM turns") == [
        (
            turn.turn_id,
            turn.directory,
            "completed",
            result.duration_ms,
            result.usage.input_tokens,
            result.output,
        )
    ]
    ends = {
        each.tool_use_id: (each.duration_ms, each.is_error) for each in recorded.of(events, oc.ToolResult)
    }
    calls = {
        (each.tool_use_id, each.kind, *ends[each.tool_use_id]) for each in recorded.of(events, oc.ToolUse)
    }
    found = sql(path, "SELECT tool_use_id, kind, duration_ms, is_error FROM tool_calls")
    assert calls and sorted(found) == sorted(calls)
    assert sql(path, "SELECT project, sum(input_tokens) FROM usage GROUP BY project") == [
        (turn.directory, result.usage.input_tokens)
    ]


async def test_a_turn_that_a_reader_gave_up_on_shows_how_it_really_ended(path):
    lost = oc.Result(ROOT, 9, "failed", error=oc.Failure("server_gone", "Away."), turn_id="t")
    async with stores.SQLite(path) as store:
        await store.append("s", [oc.TurnStarted(ROOT, 1, "/p", "t"), lost])
        await store.append("s", [oc.Result(ROOT, 5, "completed", turn_id="t")])
    assert sql(path, "SELECT status FROM turns") == [("completed",)]


@pytest.mark.parametrize("damage", ['\'{"type":"title"}\'', "'two' || char(10) || 'lines'", "x'ff'", "''"])
async def test_a_damaged_entry_spoils_no_other(path, damage):
    async with stores.SQLite(path) as store:
        await store.append("s", titles(1, 2, 3))
        sql(path, f"UPDATE events SET event = {damage} WHERE seq = 2")
        first, damaged, last = await logged(store, "s")
    assert ([first, last], damaged.kind) == (titles(1, 3), "malformed")


async def newer(path):
    async with stores.SQLite(path):
        sql(path, "PRAGMA user_version = 3")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.write_text("x"), "not a database"),
        (lambda path: path.write_text("my notes\n" * 500), "not a database"),
        (lambda path: sql(path, "CREATE TABLE events (mine)"), "another application's"),
        (newer, "format 3.*Upgrade"),
    ],
)
async def test_a_file_that_is_not_ours_to_write_is_refused_and_left_alone(path, make, cause):
    if asyncio.iscoroutine(made := make(path)):
        await made
    before = path.read_bytes()
    with pytest.raises(oc.StoreError, match=cause):
        async with stores.SQLite(path):
            pass
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


async def test_an_empty_file_stays_empty_unless_a_store_may_be_created(path):
    path.touch()
    with pytest.raises(oc.StoreError, match="empty"):
        async with stores.SQLite(path, create=False):
            pass
    assert path.read_bytes() == b""


RECOVERING = """
import fcntl, sys
with open(sys.argv[1] + "-shm", "r+b", buffering=0) as index:
    fcntl.lockf(index, fcntl.LOCK_EX, 3, 120)  # the locks that SQLite holds while it rebuilds this file
    index.write(bytes(96))
    print(flush=True)
    sys.stdin.read()
"""


async def test_a_reader_waits_while_another_process_recovers_from_a_crash(path, monkeypatch):
    loop, attempts = asyncio.get_running_loop(), asyncio.Event()
    pausing = SimpleNamespace(
        monotonic=time.monotonic, sleep=lambda _: loop.call_soon_threadsafe(attempts.set)
    )
    async with stores.SQLite(path) as store:
        await store.append("s", titles("a"))
        async with started(sys.executable, "-c", RECOVERING, path, stdin=PIPE) as process:
            await process.stdout.readline()
            monkeypatch.setattr("opencode_rx.stores.sqlite.connection.time", pausing)
            reading = asyncio.create_task(logged(store, "s"))
            await attempts.wait()
        assert await reading == titles("a")


async def test_a_locked_file_is_waited_for_while_the_loop_and_readers_go_on(path):
    async with stores.SQLite(path) as store, stores.SQLite(path, patience=0.2) as hasty:
        with closing(sqlite3.connect(path)) as db:
            db.execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(store.append("s", titles("a")))
            with pytest.raises(oc.StoreError, match="locked"):
                await hasty.append("s", titles("b"))
            assert (await store.head("s")).last == 0
        assert await waiting == 1


@pytest.mark.parametrize(
    ("event", "error"),
    [
        (oc.Ui(CHILD, 1, "id", "c", {"x": object()}), oc.FormatError),
        (oc.Title(CHILD, 2**70, "a time that no column holds"), oc.FormatError),
    ],
)
async def test_an_event_that_cannot_be_stored_fails_alone(path, event, error):
    async with stores.SQLite(path) as store:
        bad = store.append("s", [*titles("a"), event])
        refused, last = await asyncio.gather(bad, store.append("s", titles("b")), return_exceptions=True)
        assert (type(refused), last) == (error, 1)


async def test_a_row_deleted_by_hand_is_an_error_not_a_skip(path):
    async with stores.SQLite(path) as store:
        await store.append("s", titles(1, 2, 3))
        sql(path, "DELETE FROM events WHERE seq = 2")
        with pytest.raises(oc.StoreError, match="deleted by hand"):
            await collect(store.read("s"))


FILL = """
import asyncio, resource, sys
import opencode_rx as oc

async def main():
    event = oc.Title(oc.Scope("ses_1", "ses_1"), 1, "x" * 1000)
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with oc.stores.SQLite(sys.argv[1]) as store:
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, unlimited))
        try:
            while True:
                last = await store.append("s", [event] * 10)
        except oc.StoreError as error:
            print(last, error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        await store.append("s", [oc.Title(event.scope, 1, "room again")])

asyncio.run(main())
"""


async def test_a_full_disk_refuses_a_whole_append_and_the_store_goes_on_once_there_is_room(path):
    last, message = (await execute(sys.executable, "-c", FILL, path)).out.split(" ", 1)
    assert message.startswith(f"SQLite cannot write {path}")
    async with stores.SQLite(path) as store:
        assert await logged(store, "s") == titles(*["x" * 1000] * int(last), "room again")
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


async def test_a_long_write_ahead_log_is_emptied_once_no_reader_needs_it(path, monkeypatch):
    for name, value in {"LONGEST": 200_000, "_LOOK_EVERY": 0, "_WAIT": 0.01}.items():
        monkeypatch.setattr(f"opencode_rx.stores.sqlite.wal.{name}", value)
    log, large = Path(f"{path}-wal"), titles("x" * 1_000_000)
    async with stores.SQLite(path) as store:
        await store.append("s", large)
        with closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM events").fetchall()
            for _ in range(3):
                await store.append("s", large)
            longest = log.stat().st_size
        monkeypatch.setattr("opencode_rx.stores.sqlite.wal._WAIT", 60)
        sizes = []
        for _ in range(8):
            await store.append("s", large)
            sizes.append(log.stat().st_size)
        assert sizes[-1] < longest / 2 and len(await logged(store, "s")) == 12
