"""What 1.x is reported to do to the order of its events. Each oddity is put into any session."""

import pytest
from hypothesis import given, settings

import opencode_rx as oc
from opencode_rx.testing import Refusal, Step, Story, Tokens, assert_invariants, recordings, tools
from tests.guarantees.support import events_of, frames_of, record, warnings
from tests.recorded import ROOT, of, text


def body(frame):
    return frame["properties"]


def is_delta(frame):
    return frame["type"] == "message.part.delta"


def is_idle(frame):
    return frame["type"] == "session.idle" or body(frame).get("status") == {"type": "idle"}


def part(frame):
    return body(frame).get("part", {})


def info(frame):
    return body(frame).get("info", {})


def moved(frames, moves, before):
    """Each frame that `moves`, put ahead of the first frame that it is to come `before`."""
    result = []
    for frame in frames:
        ahead = (n for n, other in enumerate(result) if before(frame, other)) if moves(frame) else iter(())
        result.insert(next(ahead, len(result)), frame)
    return result


def deltas_before_their_part(frames):
    return moved(frames, is_delta, lambda delta, other: part(other).get("id") == body(delta)["partID"])


def deltas_before_their_message(frames):
    return moved(frames, is_delta, lambda delta, other: info(other).get("id") == body(delta)["messageID"])


def parts_before_their_message(frames):
    def is_text(frame):
        return part(frame).get("type") in ("text", "reasoning") or is_delta(frame)

    return moved(
        frames,
        is_text,
        lambda frame, other: info(other).get("id") == (part(frame) or body(frame))["messageID"],
    )


def messages_encoded_late(frames):
    """Every update of a message shows its final state."""
    final = {info(frame)["id"]: frame for frame in frames if info(frame).get("finish")}
    return [final.get(info(frame).get("id"), frame) for frame in frames]


def no_deltas(frames):
    return [frame for frame in frames if not is_delta(frame)]


def no_empty_first_part(frames):
    return [frame for frame in frames if part(frame).get("text") != ""]


def deltas_riding_on_the_whole_part(frames):
    parts = {}
    for frame in frames:
        if is_delta(frame):
            old, delta = parts[body(frame)["partID"]], body(frame)["delta"]
            riding = {"part": {**old, "text": old["text"] + delta}, "delta": delta}
            frame = {"type": "message.part.updated", "properties": riding}
        parts[part(frame).get("id")] = part(frame)
        yield frame


def every_idle_thrice(frames):
    return [again for frame in frames for again in [frame] * (3 if is_idle(frame) else 1)]


def only_the_old_form_of_idle(frames):
    return [frame for frame in frames if frame["type"] == "session.idle" or not is_idle(frame)]


def only_the_new_form_of_idle(frames):
    return [frame for frame in frames if frame["type"] != "session.idle"]


def idle_before_the_turn_has_begun(frames):
    for frame in frames:
        yield frame
        if (
            info(frame).get("role") == "user"
            and "summary" not in info(frame)
            and not is_compaction(frames, frame)
        ):
            yield {"type": "session.idle", "properties": {"sessionID": body(frame)["sessionID"]}}


def is_compaction(frames, message):
    parts = (part(frame) for frame in frames if part(frame).get("messageID") == info(message)["id"])
    return any(each["type"] == "compaction" or each.get("synthetic") for each in parts)


def idle_before_the_last_parts(frames):
    """Each idle comes straight after its session's last step-start, and the busy between them is gone."""
    result = []
    for frame in frames:
        own = [n for n, other in enumerate(result) if body(other)["sessionID"] == body(frame)["sessionID"]]
        starts = [n for n in own if part(result[n]).get("type") == "step-start"]
        since = [n for n in own if starts and n > starts[-1]]
        if (
            is_idle(frame)
            and since
            and not any(
                info(result[n]).get("role") == "assistant" and "finish" not in info(result[n]) for n in since
            )
        ):
            result = [
                other
                for n, other in enumerate(result)
                if n not in since or body(other).get("status") != {"type": "busy"}
            ]
            result.insert(starts[-1] + 1, frame)
        else:
            result.append(frame)
    return result


def the_prompt_rewritten_and_sent_again(frames):
    prompts = {}
    for frame in frames:
        yield frame
        session = body(frame)["sessionID"]
        if part(frame).get("type") == "text" and "time" not in part(frame):
            prompts[session] = {**part(frame), "text": "Injected context", "time": {"start": 1, "end": 2}}
        elif part(frame).get("type") == "step-start":
            yield {
                "type": "message.part.updated",
                "properties": {"sessionID": session, "part": prompts[session]},
            }


def unknown_types_everywhere(frames):
    return [each for frame in frames for each in (frame, {**frame, "type": "session.next.invented"})]


ODDITIES = [
    deltas_before_their_part,
    deltas_before_their_message,
    parts_before_their_message,
    messages_encoded_late,
    no_deltas,
    no_empty_first_part,
    deltas_riding_on_the_whole_part,
    every_idle_thrice,
    only_the_old_form_of_idle,
    only_the_new_form_of_idle,
    idle_before_the_turn_has_begun,
    idle_before_the_last_parts,
    the_prompt_rewritten_and_sent_again,
    unknown_types_everywhere,
]


@pytest.mark.slow
@settings(max_examples=60)
@given(recordings(1, drops=False))
def test_no_oddity_changes_what_a_session_did(recording):
    for oddity in ODDITIES:
        try:
            assert_invariants(events_of(list(oddity(recording.frames))), recording.truth)
        except AssertionError as error:
            error.add_note(oddity.__name__)
            raise


@pytest.mark.parametrize("ending", ["aborted", "failed"])
def test_leftovers_of_a_broken_turn_end_no_other_wherever_they_fall(ending):
    first = Step("word " * 50) if ending == "aborted" else Step(fail=Refusal())
    recording = Story([[first], [Step("One", tools.write("a", "b")), "Two"]], aborts={0: 20}).record(1)
    frames = recording.frames
    leftovers = [frame for frame in frames if frame["type"] == "session.error"] + [
        next(filter(is_idle, frames))
    ]
    second = max(n for n, frame in enumerate(frames) if part(frame).get("text") == "Please go ahead.")
    if ending == "failed":
        frames = Story([[first], recording.story.turns[1]]).record(1).frames
    for at in range(second, len(frames)):
        events = events_of([*frames[:at], *leftovers, *frames[at:]])
        assert [(result.status, result.output) for result in of(events, oc.Result)][1:] == [
            ("completed", "Two")
        ], at
        assert of(events, oc.Result)[0].status == ending


def test_a_finished_step_is_not_a_finished_turn(major):
    frames = record(major, Step("One ", tools.write("a", "b")), "Two").frames
    assert [result.output for result in of(events_of(frames), oc.Result)] == ["Two"]


def test_busy_and_idle_with_no_answer_is_no_success():
    frames = [frame for frame in record(1, "Hello").frames if not is_delta(frame)]
    answerless = [f for f in frames if info(f).get("role") != "assistant" and "time" not in part(f)]
    (result,) = of(
        events_of([f for f in answerless if not part(f).get("type", "").startswith("step")]), oc.Result
    )
    assert (result.status, result.error.kind) == ("failed", "no_answer")


def test_an_overflow_that_compaction_mends_is_no_failure_and_its_summary_is_no_answer():
    events = events_of(frames_of(ROOT / "1.19.5/context-overflow"))
    (result,), (compaction,) = of(events, oc.Result), of(events, oc.Compaction)
    assert (result.status, result.output) == ("completed", "After the overflow.")
    assert compaction.summary not in text(events)
    assert not of(events, oc.ErrorEvent)


def test_retries_are_told_and_end_nothing(major):
    events = events_of(record(major, Step("At last", fail=Refusal(429, "Slow down", times=3))).frames)
    assert [(each.attempt, each.message) for each in of(events, oc.Retry)] == [
        (n, "Slow down") for n in (1, 2, 3)
    ]
    assert [result.status for result in of(events, oc.Result)] == ["completed"]


def test_children_that_are_born_and_end_out_of_order_go_to_their_own_calls(major):
    children = {f"[[{name}]]": [f"{name} " * length] for name, length in (("a", 30), ("b", 1), ("c", 9))}
    recording = record(major, Step("", *map(tools.subagent, children)), children=children)
    births = [frame for frame in recording.frames if frame["type"] == "session.created"]
    frames = [births[0], *births[:0:-1], *(frame for frame in recording.frames if frame not in births)]
    events = events_of(frames, recording.session_id)
    prompts = {use.tool_use_id: use.input["prompt"] for use in of(events, oc.ToolUse)}
    said = {
        (prompts[delta.subagent_task_id], delta.text)
        for delta in of(events, oc.TextDelta)
        if delta.subagent_task_id
    }
    assert said == {(f"[[{name}]]", f"{name} ") for name in "abc"}


def test_a_results_usage_has_its_cache_its_reasoning_and_its_grandchildren(major):
    tokens = Tokens(1000, 100, cache_read=900, reasoning=40)
    children = {
        "[[a]]": [Step("", tools.subagent("[[b]]"), usage=tokens), Step("a", usage=tokens)],
        "[[b]]": [Step("b", usage=tokens)],
    }
    events = events_of(
        record(
            major, Step("", tools.subagent("[[a]]"), usage=tokens), Step("", usage=tokens), children=children
        ).frames
    )
    usage, title = of(events, oc.Result)[0].usage, major == 2
    assert (usage.input_tokens, usage.cache_read_tokens, usage.reasoning_tokens) == (
        5000 + 500 * title,
        4500,
        200,
    )
    assert [done.usage.output_tokens for done in of(events, oc.SubagentCompleted)] == [100, 200]


def test_a_part_that_never_ends_is_closed_with_the_turn_and_a_warning():
    frames = [frame for frame in record(1, "Never ends").frames if "end" not in part(frame).get("time", {})]
    events = events_of(frames)
    assert (of(events, oc.Result)[0].output, warnings(events)) == ("Never ends", ["unfinished_part"])


def test_a_file_that_starts_in_mid_turn_gives_what_it_holds_and_a_warning(major):
    frames = record(major, Step("One ", tools.write("a", "b")), "Two words").frames
    events = events_of(frames[next(n for n, frame in enumerate(frames) if frame["type"].endswith("delta")) :])
    assert text(events).endswith("Two words")
    assert "joined_late" in warnings(events)


def test_an_error_with_no_busy_or_idle_fails_one_turn_without_its_stack():
    problem = {"name": "UnknownError", "data": {"message": "No such image\n    at catch (/$bunfs/a.js:1:2)"}}
    error = {"type": "session.error", "properties": {"sessionID": "ses", "error": problem}}
    (result,) = of(events_of([error, error]), oc.Result)
    assert (result.status, result.error.message) == ("failed", "No such image")
