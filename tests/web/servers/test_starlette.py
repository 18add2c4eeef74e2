"""What is particular to ASGI. The other tests of the service run on both servers."""

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.responses import JSONResponse
from httpx import ASGITransport, AsyncClient

from opencode_rx import Scope, Title
from opencode_rx.web import asgi
from tests.web.service import ACTORS, OnUvicorn, identify, serving


def refuse(request):
    raise HTTPException(418)


async def get(app, path):
    async with AsyncClient(transport=ASGITransport(app), base_url="http://service") as client:
        return await client.get(path)


@pytest.mark.parametrize(("actor", "status"), [(lambda request: ACTORS["ada"], 200), (refuse, 418)])
async def test_it_runs_with_no_application_around_it(store, actor, status):
    assert (await get(asgi(store, actor), "/features")).status_code == status


async def test_the_actor_function_has_the_outer_applications_state_and_exception_handlers(store):
    app = FastAPI(exception_handlers={418: lambda request, error: JSONResponse("theirs", 403)})
    app.state.user = ACTORS["ada"]
    app.mount("/a/b", asgi(store, lambda request: request.app.state.user))
    app.mount("/closed", asgi(store, refuse))
    assert (await get(app, "/a/b/features")).status_code == 200
    assert (await get(app, "/closed/features")).json() == "theirs"


async def test_events_stream_through_the_outer_applications_middleware(store):
    class WithMiddleware(OnUvicorn):
        async def start(self):
            self.app.middleware("http")(lambda request, call_next: call_next(request))
            await super().start()

    title = Title(Scope("ses", "ses"), 1, "A title")
    await store.append("team", [title])
    async with serving(store, identify, on=WithMiddleware, may_watch=lambda actor, name: True) as service:
        stream = await service.ada.open("GET", "/streams/follow?name=team")
        await stream.until("title")
        await store.append("team", [title], end=True)
        await stream.until(None)
    assert [event["seq"] for event in stream.events] == [1, 2]
