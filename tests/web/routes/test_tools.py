import socket

from opencode_rx.engine import AppTools, Engine, Host, Turn
from opencode_rx.testing import Step, tools
from tests.web.service import serving


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def test_opencode_calls_an_applications_tool_through_the_service(opencode, store, on):
    port = free_port()
    shop = AppTools(f"http://127.0.0.1:{port}/agent/tools")

    @shop.action()
    async def refund(turn: Turn, order: str) -> str:
        return f"Refunded {order} for {turn.actor.id}."

    async with (
        Engine(store, Host(opencode.server), tools=shop) as engine,
        serving(engine, port=port, on=on) as service,
    ):
        stream = await service.ada.send(
            opencode.model.script(Step("", tools.call("app_refund", order="A1")), ".")
        )
        await service.ada.decide("approve", stream, await stream.until("approval_requested"))
        assert (await stream.until("tool_result"))["output"] == "Refunded A1 for ada."
        await stream.result()


async def test_an_actors_credentials_do_not_open_the_route(server, store, on):
    shop = AppTools("http://127.0.0.1:1/agent/tools")
    async with Engine(store, Host(server), tools=shop) as engine, serving(engine, on=on) as service:
        status, answer = await service.ada.call("POST", "/tools", {"method": "tools/list", "id": 1})
    assert status == 401 and "token" in answer["error"]["message"]
