import pytest

from opencode_rx.engine import Ask, Engine, Host
from opencode_rx.testing import Step, tools
from tests.web.service import serving


@pytest.mark.parametrize(
    ("call", "event", "verb", "decision"),
    [
        (tools.shell("ls"), "approval_requested", "reject", "rejected"),
        (tools.question("Colour?", "Red"), "user_input_request", "skip", "skipped"),
    ],
)
async def test_an_ask_can_be_turned_down(service, fake, call, event, verb, decision):
    stream = await service.ada.send(fake.script(Step("", call), "Fine."))
    await service.ada.decide(verb, stream, await stream.until(event))
    await stream.result()
    assert [(e["decision"], e["decided_by"]) for e in stream.events if "decision" in e] == [(decision, "ada")]


async def test_an_approval_for_a_role_is_settled_by_who_holds_it(server, store, fake):
    class Strict(Host):
        async def policy(self, turn, request):
            return Ask("admin")

    async with Engine(store, Strict(server)) as engine, serving(engine) as service:
        stream = await service.ada.send(fake.script(Step("", tools.shell("ls")), "Done."))
        ask = await stream.until("approval_requested")
        users = service.ada, service.bob, service.root
        assert [(await user.decide("approve", stream, ask))[0] for user in users] == [403, 404, 200]
        assert await service.root.refusal("GET", f"/chat/{stream.run}/stream") == (404, "not_found")
