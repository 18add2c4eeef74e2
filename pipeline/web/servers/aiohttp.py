"""The service as an aiohttp application."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler

from opencode_rx.engine import Engine, Invalid
from opencode_rx.sources.database.reports import History
from opencode_rx.storage.base import Store
from opencode_rx.web import refusals, sse
from opencode_rx.web.call import MayView, MayWatch
from opencode_rx.web.messages import EventStream, Request, Response
from opencode_rx.web.service import Identify, Service

_STOPS = web.AppKey("stops", set[asyncio.Future[None]])  # one for each open stream


def application(
    engine: Engine | Store | History,
    actor: Identify[web.Request],
    *,
    may_watch: MayWatch | None = None,
    may_view: MayView | None = None,
) -> web.Application:
    """Returns the routes and the page as an aiohttp application, to mount under any prefix.

    `actor` takes a request and returns the `Actor` who sent it, or None to refuse it.
    `may_watch(actor, name)` says who may read a stream that something other than the engine writes to the
    store. `may_view(actor)` says who may see the overview, which has everyone's sessions and spend. By
    default nobody may do either. Each of the three functions may be async.

    On a store or a `History` in place of an engine, the service is read-only.

    Example:
        app.add_subapp("/agent", application(engine, actor))
    """
    service = Service(engine, actor, may_watch, may_view)
    app = web.Application(middlewares=[_unrouted])
    for path, methods in service.endpoints.items():
        for method in methods:
            app.router.add_route(method, path, partial(_handle, service, path))
    app.router.add_get("", _add_slash)
    app[_STOPS] = set()
    app.on_shutdown.append(_stop_streams)
    return app


async def _handle(service: Service, path: str, native: web.Request) -> web.StreamResponse:
    request = Request(
        method=native.method,
        path=native.rel_url.raw_path,
        parameters=native.match_info,
        query=native.query,
        headers=native.headers,
        body=_body(native),
        native=native,
    )
    response = await service.respond(path, request, web.HTTPException)
    if isinstance(response, EventStream):
        return await _stream(native, request, response)
    return _whole(response)


async def _body(native: web.Request) -> AsyncIterator[bytes]:
    try:
        async for chunk in native.content.iter_any():
            yield chunk
    except (web.RequestPayloadError, ConnectionResetError) as error:
        raise Invalid("The request's body could not be read.") from error


def _whole(response: Response) -> web.Response:
    return web.Response(status=response.status, body=response.body, headers=response.headers)


async def _stream(native: web.Request, request: Request, stream: EventStream) -> web.StreamResponse:
    response = web.StreamResponse(headers={**sse.HEADERS, **stream.headers})
    await response.prepare(native)
    stop = asyncio.get_running_loop().create_future()
    native.app[_STOPS].add(stop)
    ended = False
    try:
        ended = await sse.deliver(request, stream, response.write, stop)
    finally:
        native.app[_STOPS].discard(stop)
        if not ended and native.transport:
            native.transport.abort()
    return response


async def _stop_streams(app: web.Application) -> None:
    """Breaks the open streams at shutdown. The server would otherwise wait a minute for them."""
    while app[_STOPS]:
        app[_STOPS].pop().set_result(None)


@web.middleware
async def _unrouted(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answers in JSON when the router finds no route."""
    error = request.match_info.http_exception
    if isinstance(error, web.HTTPMethodNotAllowed):
        return _whole(refusals.wrong_method(error.allowed_methods))
    if error is not None:
        return _whole(refusals.no_route())
    return await handler(request)


async def _add_slash(native: web.Request) -> web.Response:
    """Redirects `/agent` to `/agent/`, which the page's relative links need."""
    raise web.HTTPFound(f"./{native.rel_url.raw_name}/")
