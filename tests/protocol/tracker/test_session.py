"""The tracker by itself, with no frames: facts go in, and events come out."""

import pytest

import opencode_rx as oc
from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.tracker.call import OUTPUT_SHOWN, Returned
from opencode_rx.protocol.tracker.prompts import Prompt
from opencode_rx.protocol.tracker.sessions import Tracker
from opencode_rx.protocol.tracker.turn import STRANDED, Progress
from opencode_rx.rx.stage import Routes
from tests.recorded import of


@pytest.fixture
def events():
    return []


@pytest.fixture
def session(events):
    return Tracker("", Routes(lambda _: events.append, pytest.fail)).session("ses")


def prompt(session, id, time=1, **more):
    message = Prompt(id, **more)
    message.add_text("part", f"Text of {id}", synthetic=False)
    session.prompts.queue(message)
    session.is_new(id)
    session.take_prompt(id, time)


def answer(session, id, prompt_id, time=2):
    session.end_step(session.step(id, prompt_id=prompt_id), Progress.ANSWERED, time, None)
    session.idle()


def running_call(session, name="shell"):
    prompt(session, "p")
    call = session.call(session.step("a", prompt_id="p"), "id1x", name)
    call.called({"command": "make"}, 10)
    return call


def test_a_turn_is_named_and_timed_by_the_prompt_that_it_answers(session, events):
    prompt(session, "context", 1)
    prompt(session, "asked", 5)
    answer(session, "a", "asked", 30)
    assert [event.type for event in events[:4]] == ["turn_started", *["user_message"] * 2, "step_started"]
    assert (events[0].turn_id, events[-1].turn_id, events[-1].duration_ms) == ("asked", "asked", 25)


def test_a_steer_comes_before_the_step_that_answers_it_and_no_sooner(session, events):
    prompt(session, "asked")
    session.busy()
    prompt(session, "steer")
    session.end_step(session.step("one", prompt_id="asked"), Progress.BETWEEN_STEPS, 2, None)
    answer(session, "two", "steer")
    assert [event.message_id for event in events[1:-1]] == ["asked", "one", "steer", "two"]


def test_a_step_for_a_new_prompt_ends_a_turn_that_the_server_dropped(session, events):
    running_call(session)
    prompt(session, "next")
    answer(session, "b", "next")
    endings = [(end.turn_id, end.status, end.error) for end in of(events, oc.TurnEnded)]
    assert endings == [("p", "failed", STRANDED), ("next", "completed", None)]


def test_a_tools_time_starts_when_it_is_approved(session, events):
    call = running_call(session)
    session.ask(oc.ApprovalRequested(session.scope, 11, "ask", "shell", (), {}, call.id), call.key)
    session.asks.decide("ask", "approved", 500)
    session.end_call(call, Returned("ok", "", 530))
    assert events[-1].duration_ms == 30


def test_live_output_is_bounded_and_never_repeated_or_late(session, events):
    call = running_call(session)
    for output in ("", "a", "a", "a" * OUTPUT_SHOWN + "z"):
        call.printed(output)
    session.end_call(call, Returned("ok", ""))
    call.printed("late")
    assert [event.output for event in of(events, oc.ToolOutput)] == ["a", "a" * (OUTPUT_SHOWN - 1) + "z"]


def test_a_background_shell_is_listed_until_its_own_report_comes(session, events):
    call = running_call(session)
    call.runs_in("sh")
    session.detach(call)
    session.end_call(call, Returned("ok", ""))
    session.halt("completed", None)
    for id, shell in (("other", None), ("report", "sh")):
        prompt(session, id, reports_on=shell)
        answer(session, f"to {id}", id)
    assert [end.background for end in of(events, oc.TurnEnded)] == [(call.id,), (call.id,), ()]


def test_a_file_changed_again_after_its_diff_has_no_figures(session):
    assert session.changes.listed() is None
    session.changes.touched(["a", "b"], "p")
    session.changes.reported([Diff(path, None, 1, 0, "added") for path in "ab"], "p")
    session.changes.reported([Diff("of an earlier turn")], "old")
    session.changes.touched(["b"], "p")
    assert session.changes.listed() == (oc.FileChange("a", "added", 1, 0), oc.FileChange("b", None))
