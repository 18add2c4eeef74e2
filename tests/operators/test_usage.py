import pytest
from attrs import evolve

import opencode_rx as oc
from opencode_rx import operators as op
from tests import recorded
from tests.recorded import of, through

pytestmark = pytest.mark.parametrize("version", ["1.19.5", "2.2.5"])


def test_a_call_that_two_readers_report_counts_once(version):
    calls = of(recorded.events(f"{version}/tools"), oc.UsageEvent)
    assert through(calls + calls, op.account_usage()) == calls


def test_a_subagents_usage_leaves_out_its_childrens(version):
    events = recorded.events(f"{version}/nested-subagent")
    for done in of(events, oc.SubagentCompleted):
        own = [call.usage for call in of(events, oc.UsageEvent) if call.subagent_task_id == done.task_id]
        assert own
        assert done.usage == oc.Usage.total(own)


def test_what_is_unknown_is_null_and_the_total_says_so(version):
    assert recorded.events(f"{version}/no-usage")[-1].usage.complete is False
    step = next(call for call in of(recorded.events(f"{version}/unpriced-model"), oc.UsageEvent))
    assert (step.usage.input_tokens > 0, step.usage.cost_usd, step.cost_source) == (True, None, None)


def test_a_price_reaches_the_result(version):
    def dollar(call):
        return evolve(call, usage=evolve(call.usage, cost_usd=1.0))

    events = through(recorded.frames(f"{version}/subagent"), op.standard(dollar))
    assert events[-1].usage.cost_usd == len(of(events, oc.UsageEvent))


def test_a_price_that_raises_ends_the_subscription(version):
    with pytest.raises(ZeroDivisionError):
        through(recorded.frames(f"{version}/text"), op.standard(lambda call: 1 / 0))


def test_events_resumed_at_any_cursor_keep_each_subagents_usage(version):
    events = recorded.events(f"{version}/nested-subagent")
    for cursor in range(len(events)):
        assert through(events[cursor:], op.account_usage()) == events[cursor:]


def test_a_subagent_whose_steps_are_missing_has_unknown_usage(version):
    frames = recorded.frames(f"{version}/subagent")
    root = recorded.truth(f"{version}/subagent")["session"]
    events = through([frame for frame in frames if frame.session_id == root], op.standard())
    assert (of(events, oc.SubagentCompleted)[0].usage, events[-1].usage.complete) == (oc.Usage(), False)
