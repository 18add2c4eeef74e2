"""The streams that `watch --store` and other writers keep in the engine's store, read-only."""

from contextlib import suppress

from aiohttp import web
from attrs import asdict

from opencode_rx.engine import NotFound
from opencode_rx.engine.state.tables import name as engine_name
from opencode_rx.errors import CursorError, OptionError
from opencode_rx.web import sse
from opencode_rx.web.call import Call, json


async def index(call: Call) -> web.Response:
    heads = await call.engine.store.streams() if call.may_watch else {}  # it reads the head of every run
    return json([{"name": name, **asdict(head)} for name, head in heads.items() if _visible(call, name)])


async def follow(call: Call) -> web.StreamResponse:
    """The name is in the query because it can be any text, such as `..`, which no path can hold."""
    store, name, after = call.engine.store, call.request.query.get("name", ""), call.cursor()
    head = None
    with suppress(OptionError):  # no stream can have that name
        head = await store.head(name) if _visible(call, name) else None
    if not head or head.state not in ("open", "ended"):
        raise NotFound("There is no such stream.")
    if after is not None and not head.first - 1 <= after <= head.last:
        raise CursorError
    return await sse.stream(call.request, sse.frames(store.pages(name, after, follow=True)), {})


def _visible(call: Call, name: str) -> bool:
    """A run's log is its actor's alone, whatever `may_watch` says."""
    return bool(call.may_watch and not name.startswith(engine_name("")) and call.may_watch(call.actor, name))
