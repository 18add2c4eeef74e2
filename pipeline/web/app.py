"""The aiohttp application: who is asking, and the table of routes."""

import hmac
import inspect
from collections.abc import Awaitable, Callable
from functools import partial

from aiohttp import web

from opencode_rx.engine import Actor, Engine
from opencode_rx.errors import OptionError
from opencode_rx.web import page, sse
from opencode_rx.web.call import Call
from opencode_rx.web.refusals import refusal, refusals
from opencode_rx.web.routes import ag_ui, ai_sdk, asks, runs, streams, threads

Identify = Callable[[web.Request], Actor | Awaitable[Actor | None] | None]
Route = Callable[[Call], Awaitable[web.StreamResponse]]

ROUTES: list[tuple[str, str, Route]] = [
    ("POST", "/chat", runs.send),
    ("GET", "/chat/{run}", runs.show),
    ("GET", "/chat/{run}/stream", runs.resume),
    ("POST", "/chat/{run}/cancel", runs.cancel),
    ("GET", "/asks", asks.index),
    ("POST", "/tool-call/approve", asks.approve),
    ("POST", "/tool-call/reject", asks.reject),
    ("POST", "/tool-call/answer", asks.answer),
    ("POST", "/tool-call/skip", asks.skip),
    ("GET", "/threads", threads.index),
    ("GET", "/threads/{thread}", threads.show),
    ("PATCH", "/threads/{thread}", threads.rename),
    ("DELETE", "/threads/{thread}", threads.delete),
    ("POST", "/threads/{thread}/regenerate", runs.regenerate),
    ("GET", "/threads/{thread}/queue", threads.queue),
    ("POST", "/threads/{thread}/queue/resume", threads.resume),
    ("DELETE", "/queue/{run}", threads.unqueue),
    ("GET", "/quota", threads.quota),
    ("GET", "/streams", streams.index),
    ("GET", "/streams/follow", streams.follow),
    ("POST", "/ai-sdk", ai_sdk.chat),
    ("GET", "/ai-sdk/{thread}/stream", ai_sdk.reconnect),
    ("POST", "/ag-ui", ag_ui.run),
]


def application(
    engine: Engine, actor: Identify, *, may_watch: Callable[[Actor, str], bool] | None = None
) -> web.Application:
    """The routes and the page, to mount with `add_subapp("/agent", ...)`.

    `actor` says who sent a request, or returns None to refuse it. `may_watch` says whether an actor may
    read a stream that something other than the engine writes to the engine's store.
    """

    async def handle(route: Route, request: web.Request) -> web.StreamResponse:
        if _forged(request):
            return refusal("cross_site", "A POST from another origin needs Content-Type: application/json.")
        who = actor(request)
        if inspect.isawaitable(who):
            who = await who
        if who is None:
            return refusal("unauthorized", "The request's credentials are missing or wrong.")
        if not isinstance(who, Actor):
            raise OptionError(f"The actor function returns an Actor or None, not a {type(who).__name__}.")
        return await route(Call(request, engine, who, may_watch))

    app = web.Application(middlewares=[refusals])
    for method, path, route in ROUTES:
        app.router.add_route(method, path, partial(handle, route))
    app.add_routes(page.routes())
    app[sse.OPEN] = set()
    app.on_shutdown.append(sse.close_all)
    return app


def bearer(token: str, actor: Actor) -> Identify:
    """An actor function that takes whoever sends `Authorization: Bearer <token>` for `actor`."""
    if not (token and token.isascii() and token.isprintable() and " " not in token):
        raise OptionError("A token is one or more printable ASCII characters, with no space.")

    def identify(request: web.Request) -> Actor | None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        valid = scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, token)
        return actor if valid else None

    return identify


def _forged(request: web.Request) -> bool:
    """Any site can make a browser post a form, with the user's cookies. JSON needs our consent, by CORS."""
    return (
        request.method == "POST"
        and "Origin" in request.headers
        and request.headers.get("Sec-Fetch-Site") != "same-origin"
        and request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != "application/json"
    )
