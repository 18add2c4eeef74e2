"""The read-only routes to the streams that `watch --store` and other writers keep in the store."""

from contextlib import suppress

from attrs import asdict

from opencode_rx.engine import NotFound
from opencode_rx.engine.state.tables import name as engine_name
from opencode_rx.errors import CursorError, OptionError
from opencode_rx.storage.types import Head
from opencode_rx.web import sse
from opencode_rx.web.call import Call
from opencode_rx.web.messages import EventStream, Response, json


async def index(call: Call) -> Response:
    """Lists the streams that the actor may watch. With `?name=`, it lists that one alone, if it exists."""
    if call.may_watch is None:
        return json([])
    name = call.request.query.get("name")
    if name is None:
        heads = await call.store.streams()
        return json([{"name": name, **asdict(head)} for name, head in heads.items() if visible(call, name)])
    head = await _head(call, name)
    return json([{"name": name, **asdict(head)}] if head else [])


async def follow(call: Call) -> EventStream:
    """Streams the events of `?name=`. A name can be any text, such as `..`, which a path cannot hold."""
    name = call.request.query.get("name", "")
    after = call.cursor()
    head = await _head(call, name)
    if head is None:
        raise NotFound("There is no such stream.")
    if after is not None and not head.first - 1 <= after <= head.last:
        raise CursorError
    return EventStream(sse.frames(call.store.pages(name, after, follow=call.follows())))


def visible(call: Call, name: str) -> bool:
    """Says whether the actor may watch a stream. A run's log is its actor's alone, and never watched."""
    if call.may_watch is None or name.startswith(engine_name("")):
        return False
    return bool(call.may_watch(call.actor, name))


async def _head(call: Call, name: str) -> Head | None:
    """Returns where a stream stands, or None if the actor can see no such stream."""
    if visible(call, name):
        with suppress(OptionError):  # no stream can have that name
            head = await call.store.head(name)
            if head.state in ("open", "ended"):
                return head
    return None
