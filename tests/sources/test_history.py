"""`from_history` on copies of real databases. `test_history_real.py` has OpenCode itself write them."""

import asyncio
import json
import sqlite3
import time
import tracemalloc
from collections import Counter
from contextlib import aclosing, closing
from datetime import UTC, datetime

import pytest

import opencode_rx as oc
from benchmarks.database import generate
from opencode_rx import operators as op
from opencode_rx.sources.database import playback
from opencode_rx.sources.database.connection import locate
from opencode_rx.testing import assert_invariants
from tests.recorded import of
from tests.sources.support import (
    VERSIONS,
    as_an_early_release,
    drop_1x,
    endings,
    events_of,
    execute,
    restore,
    spent,
)

MESSAGES = {"1.19.5": "message", "2.2.5": "session_message"}
DAY = 86_400_000


def read(path, **options):
    return events_of(oc.from_history(path, **options))


def result_of(events, output):
    return next(event for event in of(events, oc.Result) if event.output == output)


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def path(version, tmp_path):
    return restore(version, tmp_path)


def test_each_turn_is_played_with_its_ending(path):
    events = read(path)
    assert_invariants(events)
    statuses = Counter(status for status, _ in endings(events))
    assert (statuses["failed"], statuses["aborted"]) == (2, 1)
    assert [output for status, output in endings(events) if output and status == "completed"] == [
        "in fork", "All done", "second", "All done",
    ]  # fmt: skip
    assert [event.usage.tokens for event in of(events, oc.SubagentCompleted)] == [2100, 2100]
    assert not of(events, oc.WarningEvent)


def test_a_fork_has_only_its_own_turn(path):
    fork = result_of(read(path), "in fork").session_id
    events = read(path, session=fork)
    assert (endings(events), spent(events).tokens) == ([("completed", "in fork")], 1050)


def test_the_spend_of_2x_is_the_sum_of_its_totals_with_the_titles(tmp_path):
    path = restore("2.2.5", tmp_path)
    events = read(path)
    [(cost,)] = execute(path, "SELECT sum(cost) FROM session_v2")
    assert spent(events).cost_usd == pytest.approx(cost)
    assert [call.usage.tokens for call in of(events, oc.UsageEvent) if call.purpose == "title"] == [505] * 5


def test_sessions_that_2x_copied_from_1x_are_played_once_as_1x_stored_them(tmp_path):
    old, both = read(restore("1.19.5", tmp_path / "old")), read(restore("both", tmp_path / "both"))
    assert both[: len(old)] == old
    assert not {event.session_id for event in old} & {event.session_id for event in both[len(old) :]}
    assert_invariants(both)


def test_copies_are_played_as_separate_turns_when_1xs_own_rows_are_gone(tmp_path):
    old, path = read(restore("1.19.5", tmp_path / "old")), restore("both", tmp_path / "both")
    drop_1x(path)
    fork = result_of(old, "in fork").session_id
    assert spent(read(path, session=fork)).tokens == 1050
    first = read(path, session=result_of(old, "second").session_id)
    assert endings(first)[:2] == [("completed", "All done"), ("completed", "second")]


def test_copies_keep_their_subagents_and_endings_when_1xs_own_rows_are_gone(tmp_path):
    old, path = read(restore("1.19.5", tmp_path / "old")), restore("both", tmp_path / "both")
    drop_1x(path)
    roots = {event.root_session_id for event in old}
    copies = [event for event in read(path) if event.root_session_id in roots]

    def subagents(events):
        started, completed = of(events, oc.SubagentStarted), of(events, oc.SubagentCompleted)
        return [(each.task_id, each.agent) for each in started], [
            (each.status, each.usage) for each in completed
        ]

    assert_invariants(copies)
    assert not of(copies, oc.WarningEvent)
    assert subagents(copies) == subagents(old)
    assert sorted(endings(copies)) == sorted(endings(old))
    statuses = {row.id: row.status for row in oc.History(path).sessions() if row.id in roots}
    assert statuses == {result.session_id: result.status for result in of(old, oc.Result)}


def test_turns_that_an_early_release_ran_in_one_message_end_and_cost_the_same(tmp_path):
    expected = read(path := restore("1.19.5", tmp_path))
    as_an_early_release(path)
    events = read(path)
    assert_invariants(events)
    assert [status for status, _ in endings(events)] == [status for status, _ in endings(expected)]
    assert spent(events).tokens == spent(expected).tokens


def test_content_that_2x_keeps_in_a_table_of_parts_is_read(tmp_path):
    path = restore("2.2.5", tmp_path)
    before = read(path)
    execute(
        path,
        """INSERT INTO session_part
        SELECT m.id, session_id, key, json_extract(value, '$.type'), NULL, 0, 0, value
        FROM session_message m, json_each(data, '$.content')""",
    )
    execute(path, "UPDATE session_message SET data = json_replace(data, '$.content', json('[]'))")
    assert read(path) == before


def test_since_plays_whole_turns_with_their_subagents(path):
    everything = read(path)
    first = result_of(everything, "All done")
    late = read(path, since=first.time - 1, session=first.session_id)
    assert late == read(path, session=first.session_id)
    later = read(path, since=first.time + 1, session=first.session_id)
    assert endings(later) == endings(late)[1:]
    assert spent(later).tokens == spent(late).tokens - first.usage.tokens
    assert [event.title for event in of(later, oc.Title)] == ["Scripted title"]
    assert read(path, since=datetime(2100, 1, 1, tzinfo=UTC)) == []


def test_progress_counts_the_trees(path):
    told = []
    read(path, progress=lambda done, total: told.append((done, total)))
    assert told == [(done, 6) for done in range(7)]


@pytest.mark.parametrize(("age", "kind"), [(DAY // 2, "truncated"), (2 * DAY, "server_gone")])
def test_an_unfinished_turn_stays_open_until_it_has_been_silent_for_a_day(
    version, path, monkeypatch, age, kind
):
    aborted = next(event for event in of(read(path), oc.Result) if event.status == "aborted")
    table = MESSAGES[version]
    execute(path, f"DELETE FROM {table} WHERE data LIKE '%interrupted\"}}'")
    unfinished = "json_remove(data, '$.time.completed', '$.error', '$.finish')"
    execute(path, f"UPDATE {table} SET data = {unfinished} WHERE session_id = ?", aborted.session_id)
    monkeypatch.setattr(playback, "now", lambda: aborted.time + age)
    (result,) = of(read(path, session=aborted.session_id), oc.Result)
    assert (result.status, result.error.kind) == ("failed", kind)
    (row,) = [row for row in oc.History(path).sessions() if row.id == aborted.session_id]
    assert row.status == ("running" if kind == "truncated" else "failed")
    if kind == "server_gone":
        assert result.usage.tokens == row.usage.tokens == aborted.usage.tokens  # on 2.x, the title's


def test_a_row_that_cannot_be_read_is_reported_and_hides_no_other(version, path, caplog):
    whole = spent(read(path)).tokens
    fork = result_of(read(path), "in fork")
    table = MESSAGES[version]
    execute(
        path,
        f"UPDATE {table} SET data = substr(data, 1, 40) WHERE id = ?",
        of(read(path, session=fork.session_id), oc.StepStarted)[0].message_id,
    )
    events = read(path)
    assert [fork.session_id in event.message for event in of(events, oc.WarningEvent)] == [True]
    assert spent(events).tokens >= whole - 1050
    oc.History(path).sessions()
    assert fork.session_id in caplog.text


def test_half_an_emoji_in_a_text_or_a_title_is_mended(version, path):
    table = {"1.19.5": "part", "2.2.5": "session_message"}[version]
    execute(path, f"UPDATE {table} SET data = replace(data, 'in fork', 'cut \\ud83d')")
    execute(
        path, f"UPDATE {'session' if table == 'part' else 'session_v2'} SET title = CAST(x'41eda0bd' AS TEXT)"
    )
    events = read(path)
    assert ("completed", "cut \ufffd") in endings(events)
    assert {event.title[:2] for event in of(events, oc.Title)} == {"A\ufffd"}


def test_reading_neither_writes_nor_waits_for_a_writer(version, path):
    before, expected = path.read_bytes(), read(path)
    assert path.read_bytes() == before
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        writer.execute(f"DELETE FROM {MESSAGES[version]}")
        assert read(path) == expected


async def test_a_slow_consumer_does_not_hold_up_opencodes_checkpoints(tmp_path):
    generate(path := tmp_path / "opencode.db", 1, calls=1500, output=10)
    async with aclosing(oc.iterate(oc.from_history(path))) as frames:
        await anext(frames)
        execute(path, "UPDATE session SET title = 'Renamed'")
        [(busy, _, _)] = await asyncio.to_thread(execute, path, "PRAGMA wal_checkpoint(TRUNCATE)")
    assert not busy


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("ALTER TABLE part RENAME COLUMN data TO body", "no column part.data"),
        ("DROP TABLE message", "no column message.id"),
        ("CREATE TABLE session_v3 (id)", "a table named session_v3"),
        ("ALTER TABLE session RENAME TO chat", "its tables are chat, message"),
    ],
)
def test_a_schema_that_we_do_not_know_is_an_error(tmp_path, change, said):
    execute(path := restore("1.19.5", tmp_path), change)
    with pytest.raises(oc.FormatError, match=said):
        read(path)


def test_a_wrong_file_or_session_is_named_and_nothing_is_created(tmp_path):
    with pytest.raises(oc.FormatError, match=r"no OpenCode database at .*opencode\.db"):
        read(tmp_path)
    assert not list(tmp_path.iterdir())
    (tmp_path / "notes").write_text("Not a database. " * 100)
    with pytest.raises(oc.FormatError, match="notes as OpenCode's database: file is not a database"):
        read(tmp_path / "notes")
    with pytest.raises(oc.OptionError, match="no session ses_x"):
        read(restore("2.2.5", tmp_path / "a ?#%20 b"), session="ses_x")


def test_the_file_is_found_as_opencode_finds_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_DATA_HOME", "OPENCODE_DB"):
        monkeypatch.delenv(name, raising=False)
    assert locate() == tmp_path / ".local/share/opencode/opencode.db"
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    path = restore("2.2.5", tmp_path)
    assert locate() == path
    of_a_channel = path.rename(path.with_name("opencode-stable.db"))
    assert locate() == of_a_channel
    for value, found in (("other.db", path.with_name("other.db")), (tmp_path / "x.db", tmp_path / "x.db")):
        monkeypatch.setenv("OPENCODE_DB", str(value))
        assert locate() == found


async def test_a_follower_gives_a_new_turn_of_an_old_session_once(tmp_path):
    path = restore("2.2.5", tmp_path)
    execute(path, "UPDATE session_v2 SET time_updated = 0")
    last = of(read(path), oc.Result)[-1]
    now = max(last.time, int(time.time() * 1000)) + 1
    tokens = {"input": 7, "output": 1}
    rows = [
        ("user", {"text": "More"}),
        ("assistant", {"content": [{"type": "text", "text": "New"}], "finish": "stop", "tokens": tokens}),
        ("idle", {"outcome": "succeeded"}),
    ]
    seen = []
    async with aclosing(oc.iterate(oc.from_history(path, now, follow=True).pipe(op.standard()))) as events:
        for seq, (type, data) in enumerate(rows, 1000):
            data = json.dumps(
                {**data, "time": dict.fromkeys(("created", "streamed", "completed"), now + seq)}
            )
            values = f"msg_{seq}", last.session_id, type, seq, now + seq, now + seq, data
            execute(path, "INSERT INTO session_message VALUES (?, ?, ?, ?, ?, ?, ?)", *values)
            awaited = {"user": oc.TurnStarted, "assistant": oc.AssistantMessage, "idle": oc.Result}[type]
            while not of(seen, awaited):
                seen.append(await anext(events))
    assert_invariants(seen)
    assert (endings(seen), spent(seen).tokens) == ([("completed", "New")], 8)


async def test_a_follower_sees_a_rename_on_1x_which_changes_no_time(tmp_path):
    path, listed = restore("1.19.5", tmp_path), asyncio.Event()
    session = of(read(path), oc.Result)[-1]
    loop = asyncio.get_running_loop()
    frames = oc.from_history(path, 2**50, True, progress=lambda *_: loop.call_soon_threadsafe(listed.set))
    async with aclosing(oc.iterate(frames.pipe(op.standard()))) as events:
        first = asyncio.ensure_future(anext(events))
        await listed.wait()
        execute(path, "UPDATE session SET title = 'New' WHERE id = ?", session.session_id)
        assert (await first).title == "New"


@pytest.mark.parametrize("major", [1, 2])
def test_a_generated_history_is_played_whole_in_a_small_part_of_its_size(tmp_path, major):
    truth = generate(path := tmp_path / "opencode.db", major, calls=700, output=30_000, seed=3)
    found = Counter()
    tracemalloc.start()
    oc.from_history(path).pipe(op.standard()).subscribe(lambda event: found.update([event.type]))
    left, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    counts = truth["turns"], truth["tools"], truth["calls"] + truth["titles"]
    assert (found["result"], found["tool_result"], found["usage"], found["warning"]) == (*counts, 0)
    assert left < path.stat().st_size / 5
