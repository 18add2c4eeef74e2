"""The service as an ASGI application, built on Starlette."""

import asyncio
import signal
from collections.abc import AsyncIterator
from urllib.parse import quote

from attrs import frozen

from opencode_rx.engine import Engine, Invalid
from opencode_rx.sources.database.reports import History
from opencode_rx.storage.base import Store
from opencode_rx.web import refusals, sse
from opencode_rx.web.call import MayView, MayWatch
from opencode_rx.web.messages import EventStream, Request, Response
from opencode_rx.web.service import Identify, Service

try:
    from starlette import requests, responses
    from starlette.datastructures import Headers
    from starlette.exceptions import HTTPException
    from starlette.middleware.exceptions import ExceptionMiddleware
    from starlette.routing import Route, Router
    from starlette.types import ASGIApp, Receive, Scope, Send
except ImportError as error:
    raise ImportError("web.asgi needs Starlette: pip install 'opencode-rx[asgi]'") from error

_SHUTDOWN_POLL = 1.0  # seconds


def asgi(
    engine: Engine | Store | History,
    actor: Identify[requests.Request],
    *,
    may_watch: MayWatch | None = None,
    may_view: MayView | None = None,
) -> ASGIApp:
    """Returns the routes and the page as an ASGI application, to mount in FastAPI or Starlette.

    The arguments are those of `application`, but `actor` takes a Starlette request. The engine must have
    been started on the server's event loop, as in a lifespan function.

    Example:
        app.mount("/agent", asgi(engine, actor))
    """
    service = Service(engine, actor, may_watch, may_view)
    routes = [Route(path, _Endpoint(service, path)) for path in service.endpoints]
    router = Router(routes, redirect_slashes=False, default=_no_route)
    alone = ExceptionMiddleware(router)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        # When mounted, `request.app` and the handling of an HTTPException stay the outer application's.
        if "app" in scope:
            await router(scope, receive, send)
        else:
            await alone(scope, receive, send)

    return app


@frozen
class _Endpoint:
    """The ASGI application for one path, and every method."""

    service: Service
    path: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        native = requests.Request(scope, receive)
        request = Request(
            method=native.method,
            path=quote(scope["path"]),
            parameters=native.path_params,
            query=native.query_params,
            headers=native.headers,
            body=_body(native),
            native=native,
        )
        response = await self.service.respond(self.path, request, HTTPException)
        if isinstance(response, EventStream):
            await _stream(request, response, receive, send)
        else:
            await _whole(response)(scope, receive, send)


async def _no_route(scope: Scope, receive: Receive, send: Send) -> None:
    await _whole(refusals.no_route())(scope, receive, send)


async def _body(native: requests.Request) -> AsyncIterator[bytes]:
    try:
        async for chunk in native.stream():
            yield chunk
    except requests.ClientDisconnect as error:
        raise Invalid("The request's body could not be read.") from error


def _whole(response: Response) -> responses.Response:
    return responses.Response(response.body, response.status, response.headers)


async def _stream(request: Request, stream: EventStream, receive: Receive, send: Send) -> None:
    """Sends a stream. If it cannot be finished its last message is left out, and the server hangs up."""

    async def write(data: bytes) -> None:
        await send({"type": "http.response.body", "body": data, "more_body": True})

    headers = Headers({**sse.HEADERS, **stream.headers})
    await send({"type": "http.response.start", "status": 200, "headers": headers.raw})
    stop = asyncio.create_task(_until_either_side_leaves(receive))
    try:
        ended = await sse.deliver(request, stream, write, stop)
    finally:
        stop.cancel()
    if ended:
        await send({"type": "http.response.body", "body": b""})


async def _until_either_side_leaves(receive: Receive) -> None:
    """Returns when the client has disconnected, or the server is shutting down."""
    gone = asyncio.create_task(_until_disconnect(receive))
    try:
        while not (gone.done() or _uvicorn_is_stopping()):
            await asyncio.wait([gone], timeout=_SHUTDOWN_POLL)
    finally:
        gone.cancel()


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass  # the rest of a body that the route did not read


def _uvicorn_is_stopping() -> bool:
    """Says whether uvicorn has been told to exit.

    It waits for every open response before it tells the application so, and a stream can stay open for
    days. ASGI has no earlier notice, but uvicorn's signal handler is a method of its server.
    """
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    return getattr(server, "should_exit", False) is True
