"""However the stream is cut, a consumer ends with what it would have had."""

import asyncio
from copy import deepcopy
from random import Random

import pytest
from hypothesis import given, settings, strategies as st

from opencode_rx.testing import Truth, assert_invariants, gaps, recordings
from tests.guarantees.support import collect, events_of, faked, frames_of, in_virtual_time
from tests.recorded import ROOT

# 1.3.2 never stores the text of an aborted part.
REAL = sorted({*ROOT.glob("*/*")} - {ROOT / "1.3.2/abort"})


@in_virtual_time
async def through_cuts(major, frames, lost, seed, session=None):
    """The events of a subscriber to the whole server, or to one session that exists already."""
    born = (
        1 + next(n for n, frame in enumerate(frames) if frame["type"] == "session.created") if session else 0
    )
    random = Random(seed)

    async def dawdle(_):
        """So that the parts of one snapshot are read at different moments."""
        for _ in range(random.choice((0, 0, 0, 20, 100))):
            await asyncio.sleep(0)

    async with faked(major) as (fake, server):
        fake.intercept = dawdle
        fake.publish(*frames[:born])
        events = collect(server.session(session).frames if session else server.frames)
        await asyncio.sleep(0.1)
        await fake.replay(frames[born:], lost, seed)
        await asyncio.sleep(10)
        fake.requests.clear()
        await asyncio.sleep(6)
        assert not fake.requests, "it still polls, with no turn open"
        return list(events)  # closing the connection would end any turn that had been left open


def assert_same_but_for_lost_asks(events, truth):
    """An ask that lived inside one gap left no trace, nor did the decision on a call that then failed."""
    truth = deepcopy(truth)
    for id, told in Truth.of(events).sessions.items():
        account = truth.sessions[id]
        account.asks = {call: account.asks.get(call) for call in told.asks}
        for call, decision in told.asks.items():
            if decision == "cancelled" and account.tools[call].output is None:
                account.asks[call] = decision
    assert_invariants(events, truth)


@pytest.mark.slow
@settings(max_examples=150)
@given(recordings(drops=False), st.data(), st.integers(0, 99), st.booleans())
def test_no_set_of_cuts_changes_a_generated_session(recording, data, seed, one_tree):
    lost = data.draw(gaps(len(recording.frames)))
    session = recording.session_id if one_tree else None
    events = through_cuts(recording.major, recording.frames, lost, seed, session)
    assert_same_but_for_lost_asks(events, recording.truth)


@pytest.mark.slow
@pytest.mark.parametrize("folder", REAL, ids=lambda f: f"{f.parent.name}/{f.name}")
@settings(max_examples=4)
@given(st.data(), st.integers(0, 99))
def test_no_set_of_cuts_changes_a_real_recording(folder, data, seed):
    frames = frames_of(folder)
    events = through_cuts(int(folder.parent.name[0]), frames, data.draw(gaps(len(frames))), seed)
    assert_same_but_for_lost_asks(events, Truth.of(events_of(frames)))
