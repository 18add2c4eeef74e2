"""The table and the rules at the top of `turn.py`."""

import pytest

from opencode_rx.events.content import Failure
from opencode_rx.protocol.tracker.turn import (
    ABORTED,
    IDLE_TICKS,
    NO_ANSWER,
    STRANDED,
    TRUNCATED,
    Progress,
    Turn,
    is_guess,
)

OVERFLOW = Failure("ContextOverflowError", "Too long.")


def after_step(progress, error=None):
    turn = Turn("prompt", 1)
    turn.step_began("step")
    turn.step_ended("step", progress, error, 2)
    return turn


@pytest.mark.parametrize(
    ("progress", "ending", "ends_at_idle"),
    [
        (Progress.BETWEEN_STEPS, ("aborted", None), False),
        (Progress.UNFINISHED, ("failed", STRANDED), False),
        (Progress.ANSWERED, ("completed", None), True),
        (Progress.STOPPED, ("aborted", None), True),
    ],
)
def test_the_last_step_decides_how_and_when_a_turn_ends(progress, ending, ends_at_idle):
    turn = after_step(progress)
    assert not turn.is_over
    turn.went_idle()
    assert (turn.ending(step_is_open=False), turn.is_over) == (ending, ends_at_idle)


def test_a_turn_with_no_step_had_no_answer():
    assert Turn("prompt", 1).ending(step_is_open=False) == ("failed", NO_ANSWER)


def test_an_announcement_outranks_an_error_and_an_error_outranks_an_open_step():
    turn = Turn("prompt", 1)
    turn.step_began("step")
    assert turn.ending(step_is_open=True) == ("failed", STRANDED)
    turn.error_reported(OVERFLOW)
    turn.error_reported(ABORTED)
    assert turn.ending(step_is_open=True) == ("failed", OVERFLOW)
    turn.announced(("completed", None), 2)
    turn.went_busy()
    assert (turn.ending(step_is_open=True), turn.is_over) == (("completed", None), True)


def test_a_refusal_outlasts_its_step_but_not_the_next():
    turn = Turn("prompt", 1)
    turn.step_began("one")
    turn.ask_refused()
    turn.step_ended("one", Progress.BETWEEN_STEPS, None, 2)
    assert turn.ending(step_is_open=False) == ("declined", None)
    turn.step_began("two")
    turn.step_ended("two", Progress.ANSWERED, None, 3)
    assert turn.ending(step_is_open=False) == ("completed", None)


def test_a_new_step_clears_an_error_and_an_earlier_step_has_no_say():
    turn = after_step(Progress.STOPPED, OVERFLOW)
    turn.step_began("summary")
    turn.step_ended("step", Progress.ANSWERED, OVERFLOW, 3)
    assert (turn.error, turn.progress) == (None, Progress.WORKING)


def test_an_abort_before_any_step_is_a_leftover():
    turn = Turn("prompt", 1)
    turn.error_reported(ABORTED)
    turn.went_idle()
    assert not turn.is_over


@pytest.mark.parametrize("denial", [Turn.went_busy, Turn.frames_lost])
def test_an_idle_between_steps_ends_the_turn_in_time_unless_it_is_denied(denial):
    left, denied = after_step(Progress.BETWEEN_STEPS), after_step(Progress.BETWEEN_STEPS)
    left.went_idle()
    denied.went_idle()
    denial(denied)
    for _ in range(IDLE_TICKS):
        assert not left.has_timed_out
        left.ticked(found_idle=False)
        denied.ticked(found_idle=False)
    assert (left.has_timed_out, denied.has_timed_out) == (True, False)


def test_a_turn_that_the_server_lost_is_a_fact_and_one_that_we_lost_is_a_guess():
    failures = None, STRANDED, OVERFLOW, TRUNCATED, Failure("server_gone", "Lost OpenCode.")
    assert [is_guess(failure) for failure in failures] == [False, False, False, True, True]


def test_a_turn_that_the_server_lost_is_no_guess_as_the_first_release_stored_it():
    stored = Failure("server_gone", "The server no longer runs this turn. It was probably restarted.")
    assert not is_guess(stored)
