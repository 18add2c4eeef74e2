"""The service, whichever web framework carries it: the table of routes, and who may call them."""

import hmac
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar

from opencode_rx.engine import Actor, Engine
from opencode_rx.errors import OptionError
from opencode_rx.sources.database.reports import History
from opencode_rx.storage.base import Store
from opencode_rx.stores.memory import Memory
from opencode_rx.web import refusals
from opencode_rx.web.archive import Archive, HistoryArchive, StoreArchive
from opencode_rx.web.call import MayView, MayWatch, RouteCall, awaited
from opencode_rx.web.messages import EventStream, Request, Response
from opencode_rx.web.routes import ag_ui, ai_sdk, asks, page, runs, sessions, streams, threads, tools

R = TypeVar("R")

Identify = Callable[[R], Actor | Awaitable[Actor | None] | None]
Route = Callable[[RouteCall], Awaitable[Response | EventStream]]
Endpoint = Callable[[Request], Awaitable[Response | EventStream]]

ENGINE_ROUTES: list[tuple[str, str, Route]] = [
    ("POST", "/chat", runs.send),
    ("GET", "/chat/{run}", runs.show),
    ("GET", "/chat/{run}/stream", runs.resume),
    ("GET", "/chat/{run}/health", runs.health),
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
    ("POST", "/threads/{thread}/compact", runs.compact),
    ("POST", "/threads/{thread}/fork", threads.fork),
    ("GET", "/threads/{thread}/queue", threads.queue),
    ("POST", "/threads/{thread}/queue/resume", threads.resume),
    ("DELETE", "/queue/{run}", threads.unqueue),
    ("GET", "/quota", threads.quota),
    ("POST", "/ai-sdk", ai_sdk.chat),
    ("GET", "/ai-sdk/{thread}/stream", ai_sdk.reconnect),
    ("POST", "/ag-ui", ag_ui.run),
]
# These only read the store, so a service has them even without an engine.
STORE_ROUTES: list[tuple[str, str, Route]] = [
    ("GET", "/features", page.features),
    ("GET", "/streams", streams.index),
    ("GET", "/streams/follow", streams.follow),
    ("GET", "/sessions", sessions.index),
    ("GET", "/sessions/{session}", sessions.show),
    ("GET", "/spend", sessions.spend),
]


class Service:
    """Answers requests on an engine, or read-only on a store or history. `servers/` carries it."""

    def __init__(
        self,
        source: Engine | Store | History,
        identify: Identify[Any],
        may_watch: MayWatch | None,
        may_view: MayView | None,
    ) -> None:
        self._identify = identify
        self._may_watch = may_watch
        self._may_view = may_view
        if isinstance(source, Engine):
            self._engine: Engine | None = source
            self._store = source.store
            routes = ENGINE_ROUTES + STORE_ROUTES
        else:
            self._engine = None
            self._store = Memory() if isinstance(source, History) else source  # history has no streams
            routes = STORE_ROUTES
        self._archive: Archive = (
            HistoryArchive(source) if isinstance(source, History) else StoreArchive(self._store)
        )

        self.endpoints: dict[str, dict[str, Endpoint]] = defaultdict(dict)  # by path, then by method
        for method, path, route in routes:
            self.endpoints[path][method] = partial(self._as_actor, route)
        if self._engine:
            self.endpoints["/tools"] = dict.fromkeys(tools.METHODS, partial(tools.answer, self._engine))
        for path, endpoint in page.files().items():
            self.endpoints[path] = {"GET": endpoint, "HEAD": endpoint}

    async def respond(self, path: str, request: Request, own: type[Exception]) -> Response | EventStream:
        """Answers a request that matched `path`, and turns any error into a response.

        `own` is the framework's HTTP exception. The application's `actor` function may raise one to
        answer by itself, so that one is passed on.
        """
        methods = self.endpoints[path]
        if request.method not in methods:
            return refusals.wrong_method(methods)
        try:
            return await methods[request.method](request)
        except own:
            raise
        except Exception as error:
            return refusals.for_error(error, request)

    async def _as_actor(self, route: Route, request: Request) -> Response | EventStream:
        if _may_be_forged(request):
            message = "A POST from another origin needs Content-Type: application/json."
            return refusals.refusal("cross_site", message)
        actor = await awaited(self._identify(request.native))
        if actor is None:
            return refusals.refusal("unauthorized", "The request's credentials are missing or wrong.")
        if not isinstance(actor, Actor):
            raise OptionError(f"The actor function returns an Actor or None, not a {type(actor).__name__}.")
        archive = None
        if self._may_view:
            may_view = await awaited(self._may_view(actor))
            archive = self._archive if may_view else None
        return await route(RouteCall(request, actor, self._store, self._may_watch, archive, self._engine))


def _may_be_forged(request: Request) -> bool:
    """Says whether another site could have made the user's browser send this, with the user's cookies.

    Any site can have a form posted. To have JSON posted, it needs the application's consent by CORS.
    """
    content_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    return (
        request.method == "POST"
        and "Origin" in request.headers
        and request.headers.get("Sec-Fetch-Site") != "same-origin"
        and content_type != "application/json"
    )


class HasHeaders(Protocol):
    """A request of any web framework."""

    @property
    def headers(self) -> Mapping[str, str]:
        """The request's headers, looked up in any letter case."""


def bearer(token: str, actor: Actor) -> Callable[[HasHeaders], Actor | None]:
    """Returns an `actor` function for a single user, who sends `Authorization: Bearer <token>`.

    Example:
        application(engine, bearer(os.environ["TOKEN"], Actor("owner")))
    """
    if not (token and token.isascii() and token.isprintable() and " " not in token):
        raise OptionError("A token is one or more printable ASCII characters, with no space.")

    def identify(request: HasHeaders) -> Actor | None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given, token):
            return actor
        return None

    return identify
