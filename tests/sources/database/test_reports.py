"""The reports read only messages. Here they are held to what the whole mapping gives."""

from collections import defaultdict
from datetime import timedelta, timezone

import pytest
from attrs import astuple

import opencode_rx as oc
from benchmarks.database import generate
from opencode_rx.events.rows import SpendQuery
from opencode_rx.sources.database.reports import HistoryShare, joined
from opencode_rx.sources.trees import Share
from tests.recorded import of
from tests.sources.support import (
    as_an_early_release,
    as_migrated,
    drop_1x,
    events_of,
    execute,
    join_steps,
    restore,
    spent,
)

NEPAL = timezone(timedelta(hours=5, minutes=45))
OLDER = {"joined": join_steps, "migrated": as_migrated, "early": as_an_early_release}


def figures(usage):
    return pytest.approx(astuple(usage))


@pytest.fixture(
    scope="module",
    params=["1.19.5", "2.2.5", "both", 1, 2, "unpriced", "overlap", "joined", "migrated", "early", "copies"],
)
def played(request, tmp_path_factory):
    """A database, and all its events."""
    folder, kind = tmp_path_factory.mktemp("history"), request.param
    path = folder / "opencode.db"
    if kind in ("1.19.5", "2.2.5", "both"):
        path = restore(kind, folder)
    elif kind == "copies":
        path = restore("both", folder)
        drop_1x(path)
    elif kind in OLDER:
        path = restore("1.19.5", folder)
        OLDER[kind](path)
    else:
        generate(path, 2 if kind == 2 else 1, calls=300, output=10)
    for table in ("message", "part"):
        if kind == "unpriced":  # as under a subscription: the public list prices these
            execute(path, f"UPDATE {table} SET data = json_replace(data, '$.cost', 0)")
        if kind == "overlap":  # as up to 1.3, where `output` holds the reasoning too
            execute(path, f"UPDATE {table} SET data = json_remove(data, '$.tokens.total')")
    return path, events_of(oc.from_history(path))


@pytest.mark.parametrize("by", [(), ("day", "model"), ("session",), ("session", "subagent"), ("origin",)])
def test_spend_is_that_of_the_events(played, by):
    path, events = played
    calls = of(events, oc.UsageEvent)
    middle = sorted(call.time for call in calls if call.purpose == "step")[len(calls) // 2]
    history = oc.History(path)  # one for all, so that each report meets the sums of the one before
    for period in ({}, {"since": middle, "until": middle + 1}, {"since": middle}, {"until": middle}):
        query, groups = SpendQuery(by=by, zone=NEPAL, **period), defaultdict(list)
        for call in calls:
            facts = {"day": query.day(call.time), "model": call.model, "origin": call.origin}
            facts |= {"session": call.root_session_id, "subagent": call.subagent_task_id}
            if query.covers(call.time):
                groups[tuple(facts[name] for name in by)].append(call)
        rows = history.spend(query)
        assert {tuple(row.group.values()): (row.calls, astuple(row.usage)) for row in rows} == {
            group: (len(calls), figures(spent(calls))) for group, calls in groups.items()
        }


def test_sessions_have_the_title_status_and_spend_of_their_events(played):
    path, events = played
    rows = oc.History(path).sessions()
    assert [row.last for row in rows] == sorted((row.last for row in rows), reverse=True)
    assert {row.id for row in rows} == {event.root_session_id for event in events}
    for row in rows:
        own = [event for event in events if event.root_session_id == row.id]
        assert (row.title, row.status) == (of(own, oc.Title)[0].title, of(own, oc.Result)[-1].status)
        assert row.project == of(own, oc.TurnStarted)[0].directory
        assert astuple(row.usage) == figures(spent(own))


def test_changed_differs_only_after_a_write(tmp_path):
    history = oc.History(path := restore("2.2.5", tmp_path))
    before = history.changed()
    history.sessions()
    assert history.changed() == before
    execute(path, "UPDATE session_v2 SET title = zeroblob(10000)")
    assert history.changed() != before


def test_a_later_report_reads_the_sessions_that_changed_and_no_others(tmp_path):
    truth = generate(path := tmp_path / "opencode.db", 1, calls=100, output=10)
    history = oc.History(path)
    changed, deleted, *_ = history.sessions()
    execute(path, "UPDATE message SET data = json_replace(data, '$.cost', 2 * json_extract(data, '$.cost'))")
    execute(path, "UPDATE session SET time_updated = time_updated + 1 WHERE ? IN (id, parent_id)", changed.id)
    execute(path, "DELETE FROM session WHERE ? IN (id, parent_id)", deleted.id)
    (row,) = history.spend(SpendQuery(by=()))
    assert row.usage.cost_usd == pytest.approx(
        truth["cost"] + changed.usage.cost_usd - deleted.usage.cost_usd
    )


def test_the_shares_of_a_report_add_up_to_the_whole(played):
    path, _ = played
    whole, shares = oc.History(path), [HistoryShare(Share(number, 3), path) for number in range(3)]
    assert {row for share in shares for row in share.sessions()} == set(whole.sessions())
    for query in SpendQuery(by=("session",)), SpendQuery(by=("session", "subagent")):
        assert joined(row for share in shares for row in share.spend(query)) == whole.spend(query)


def test_unpriced_calls_on_both_sides_of_a_price_tier_each_get_their_own_rate(tmp_path):
    generate(path := tmp_path / "opencode.db", 1, calls=100, output=10)
    larger = "'$.cost', 0, '$.tokens.input', 100 * json_extract(data, '$.tokens.input')"
    for table in ("message", "part"):
        execute(path, f"UPDATE {table} SET data = json_replace(data, {larger})")
    (row,) = oc.History(path).spend(SpendQuery(by=()))
    assert astuple(row.usage) == figures(spent(events_of(oc.from_history(path))))
