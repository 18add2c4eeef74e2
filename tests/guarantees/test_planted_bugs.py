"""The properties can fail: each of these plausible bugs is caught by one of them."""

import pytest
from attrs import evolve
from hypothesis import Phase, given, settings, strategies as st

from opencode_rx.client.live.snapshot import Reading
from opencode_rx.protocol.spend import Tokens
from opencode_rx.protocol.tracker.part import Part
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.testing import Step, Truth, assert_invariants, gaps, recordings, tools
from tests.guarantees.support import events_of, record
from tests.guarantees.test_cuts import assert_same_but_for_lost_asks, through_cuts
from tests.guarantees.test_oddities import idle_before_the_last_parts

WORDS = "".join(f"{n} " for n in range(20))
FRAMES = record(2, Step(WORDS, tools.subagent("[[a]]")), children={"[[a]]": [WORDS]}).frames
QUICK = settings(phases=[Phase.generate], max_examples=300, report_multiple_bugs=False)


@QUICK
@given(recordings())
def the_mapping_tells_the_truth(recording):
    assert_invariants(events_of([recording.stream]), recording.truth)


@QUICK
@given(recordings(1, drops=False))
def an_early_idle_changes_nothing(recording):
    assert_invariants(events_of(idle_before_the_last_parts(recording.frames)), recording.truth)


@QUICK
@given(gaps(len(FRAMES)), st.integers(0, 99))
def cuts_change_nothing(lost, seed):
    assert_same_but_for_lost_asks(through_cuts(2, FRAMES, lost, seed), Truth.of(events_of(FRAMES)))


def reasoning_is_taken_for_text(place):
    return lambda part, thinking, silent: place(part, thinking=False, silent=silent)


def the_cache_is_left_out_of_the_input(usage):
    return lambda tokens, cost, **more: evolve(usage(tokens, cost, **more), input_tokens=tokens.input)


def the_first_idle_ends_the_turn(_):
    return Session.conclude


def a_child_goes_to_the_oldest_open_call(link):
    return lambda session, call, child: link(
        session, next((each for each in session.work.calls.values() if each.task), call), child
    )


def deltas_flow_on_after_a_gap(_):
    return lambda session: None


def a_repair_forgets_the_children(_):
    async def none(*_):
        return []

    return none


@pytest.mark.parametrize(
    ("owner", "method", "bug", "property"),
    [
        (Part, "place", reasoning_is_taken_for_text, the_mapping_tells_the_truth),
        (Tokens, "usage", the_cache_is_left_out_of_the_input, the_mapping_tells_the_truth),
        (Session, "idle", the_first_idle_ends_the_turn, an_early_idle_changes_nothing),
        pytest.param(
            Session,
            "link",
            a_child_goes_to_the_oldest_open_call,
            the_mapping_tells_the_truth,
            marks=pytest.mark.slow,
        ),
        (Session, "frames_lost", deltas_flow_on_after_a_gap, cuts_change_nothing),
        (Reading, "_active_children", a_repair_forgets_the_children, cuts_change_nothing),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_planted_bug_is_caught(owner, method, bug, property, monkeypatch):
    monkeypatch.setattr(owner, method, bug(getattr(owner, method)))
    with pytest.raises(AssertionError):
        property()
