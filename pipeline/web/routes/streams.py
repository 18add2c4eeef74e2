"""The streams that `watch --store` and other writers keep in the engine's store, read-only."""

from aiohttp import web
from attrs import asdict

from opencode_rx.engine import NotFound
from opencode_rx.engine.tables import name as engine_name
from opencode_rx.errors import CursorError
from opencode_rx.web import sse
from opencode_rx.web.call import Call, json


async def index(call: Call) -> web.Response:
    heads = await call.engine.store.streams()
    return json([{"name": name, **asdict(head)} for name, head in heads.items() if _visible(call, name)])


async def follow(call: Call) -> web.StreamResponse:
    """The name is in the query because it can be any text, such as `..`, which no path can hold."""
    store, name, after = call.engine.store, call.request.query.get("name", ""), call.cursor()
    if not _visible(call, name) or (head := await store.head(name)).state not in ("open", "ended"):
        raise NotFound("There is no such stream.")
    if after is not None and not head.first - 1 <= after <= head.last:
        raise CursorError
    return await sse.stream(call.request, sse.frames(store.pages(name, after, follow=True)), {})


def _visible(call: Call, name: str) -> bool:
    """A run's log is its actor's alone, whatever `may_watch` says."""
    return not name.startswith(engine_name("")) and call.may_watch(name)
