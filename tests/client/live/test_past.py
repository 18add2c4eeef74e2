"""`session.history`: all that a server has stored of a session."""

import pytest
from reactivex.operators import to_list

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.testing import Step, Story, assert_invariants, tools
from tests.guarantees.support import faked
from tests.recorded import text

STORY = Story([["First "], [Step("Second ", tools.subagent("[[a]]")), "done"]], {"[[a]]": ["Child "]})


async def test_it_gives_every_turn_with_its_subagents_and_completes(major):
    recording = STORY.record(major)
    async with faked(major) as (fake, server):
        fake.publish(*recording.frames)
        events = await server.session(recording.session_id).history.pipe(op.standard(), to_list())
    assert_invariants(events, recording.truth)
    assert text(events) == "First Second Child done"


async def test_a_subagent_alone_is_its_own_root(major):
    recording = STORY.record(major)
    (child,) = recording.truth.sessions.keys() - {recording.session_id}
    async with faked(major) as (fake, server):
        fake.publish(*recording.frames)
        events = await server.session(child).history.pipe(op.standard(), to_list())
    assert (events[-1].root_session_id, events[-1].output) == (child, "Child ")


async def test_an_unknown_session_is_an_error(major):
    async with faked(major) as (_, server):
        with pytest.raises(oc.OptionError, match="no session ses_unknown"):
            await server.session("ses_unknown").history
