"""What every operator owes a pipeline."""

import pytest
import reactivex as rx
from reactivex.subject import Subject

import opencode_rx as oc
from opencode_rx import operators as op
from tests import recorded
from tests.recorded import of, through

MAKERS = [
    op.unify,
    op.attribute_subagents,
    op.snapshot_todos,
    op.account_usage,
    op.summarize_turns,
    op.standard,
    op.merge_deltas,
    op.redact,
    op.root_only,
    op.until_result,
    lambda: op.for_session("ses_1"),
]
each_operator = pytest.mark.parametrize("make", MAKERS)


@each_operator
def test_what_it_does_not_know_passes(make):
    items = ["mine", {"type": "result"}, None, oc.Ui(oc.Scope("ses_1", "ses_1"), None, "id", "chart", {})]
    assert through(items, make()) == items


@each_operator
def test_an_error_passes(make):
    with pytest.raises(KeyError):
        rx.throw(KeyError()).pipe(make()).run()


@each_operator
def test_disposing_reaches_the_source(make):
    source = Subject()
    with source.pipe(make()).subscribe():
        assert source.observers
    assert not source.observers


def test_each_subscription_has_its_own_state():
    standard, frames = op.standard(), recorded.frames("1.19.5/todos")
    assert through(frames, standard) == through(frames, standard) != []


def test_a_failing_source_still_ends_its_open_turn():
    seen, errors = [], []
    frames = rx.concat(rx.from_iterable(recorded.frames("2.2.5/tools")[:-8]), rx.throw(KeyError()))
    frames.pipe(op.standard()).subscribe(seen.append, errors.append)
    assert (seen[-1].status, seen[-1].error.kind, type(errors[0])) == ("failed", "truncated", KeyError)


def test_merged_servers_do_not_mix_even_with_the_same_ids():
    sources = {"a": "1.19.5/subagent", "b": "1.19.5/subagent", "c": "2.2.5/subagent"}
    streams = {origin: recorded.frames(name, origin) for origin, name in sources.items()}
    mixed = [frames[at] for at in range(1000) for frames in streams.values() if at < len(frames)]
    events = through(mixed, op.standard())
    assert len(of(events, oc.Result)) == 3
    for origin, frames in streams.items():
        assert [event for event in events if event.origin == origin] == through(frames, op.standard())
