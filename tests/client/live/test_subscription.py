import pytest

import opencode_rx as oc
from opencode_rx.client.live.subscription import Subscription
from opencode_rx.protocol.dialect import Other
from opencode_rx.testing import FakeServer, Stall, Step


@pytest.mark.parametrize("speaks", [False, True], ids=["still quiet", "heard meanwhile"])
async def test_a_quiet_turn_is_read_unless_it_speaks_while_the_server_is_asked(major, speaks, monkeypatch):
    async with FakeServer(major) as fake, oc.connect(fake.url) as server:
        fake.answer(Step(["Ready", Stall()]))
        run = server.run("Go")
        await anext(event async for event in run if isinstance(event, oc.TextDelta))
        subscription = Subscription(server._project.connection, server._project.client, run.session_id)
        with subscription.frames().subscribe():
            await subscription.joined.wait()
            reads = []
            monkeypatch.setattr(subscription, "repair", reads.append)
            subscription.take(oc.Frame(body=Other(session_id=run.session_id)))
            open_turns = [subscription.tick() for _ in range(6)][-1]
            if speaks:
                subscription.take(oc.Frame(body=Other(session_id=run.session_id)))
            subscription.compare(open_turns, busy={run.session_id})
            assert len(reads) == (0 if speaks else 1)
