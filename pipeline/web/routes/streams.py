"""The read-only routes to the streams that `watch --store` and other writers keep in the store."""

import sys
from collections.abc import Mapping
from contextlib import suppress

from attrs import asdict

from opencode_rx.engine import Invalid, NotFound
from opencode_rx.engine.state.tables import name as engine_name
from opencode_rx.errors import CursorError, OptionError
from opencode_rx.storage.types import Head
from opencode_rx.web import sse
from opencode_rx.web.call import RouteCall, awaited
from opencode_rx.web.messages import EventStream, Response, json

_RUN_LOGS = engine_name("")  # how the names of the engine's own streams begin
_PAGE = 200


async def index(call: RouteCall) -> Response:
    """Lists the streams that the actor may watch, in order of name.

    `?limit=` and `?after=`, which is a name, give one page of them. `?name=` gives that stream alone.
    """
    name = call.request.query.get("name")
    if name is None:
        heads = await _list(call, call.request.query.get("after") or None, call.limit())
    else:
        heads = {name: await _head(call, name)}
    return json([{"name": name, **asdict(head)} for name, head in heads.items() if head])


async def follow(call: RouteCall) -> EventStream:
    """Streams the events of `?name=`. A name can be any text, such as `..`, which a path cannot hold."""
    name = call.request.query.get("name", "")
    after = call.cursor()
    head = await _head(call, name)
    if head is None:
        raise NotFound("There is no such stream.")
    if after is not None and not head.first - 1 <= after <= head.last:
        raise CursorError
    return EventStream(sse.frames(call.store.pages(name, after, follow=call.follows())))


async def _is_visible(call: RouteCall, name: str) -> bool:
    """Says whether the actor may watch a stream. A run's log is its actor's alone, and never watched."""
    if call.may_watch is None or name.startswith(_RUN_LOGS):
        return False
    return bool(await awaited(call.may_watch(call.actor, name)))


async def _list(call: RouteCall, after: str | None, limit: int | None) -> Mapping[str, Head | None]:
    """Returns the first `limit` streams past `after` that the actor may watch."""
    found: list[tuple[str, Head]] = []
    while call.may_watch and (limit is None or len(found) < limit):
        try:
            page = await call.store.streams(after=after, limit=_PAGE)
        except OptionError:
            raise Invalid("`after` takes the name of a stream.") from None
        found += [(name, head) for name, head in page.items() if await _is_visible(call, name)]
        if len(page) < _PAGE:
            break
        after = max(page)
        if after.startswith(_RUN_LOGS):  # there is one for every run, so the rest are skipped in one step
            after = _RUN_LOGS + chr(sys.maxunicode)
    return dict(found[:limit])


async def _head(call: RouteCall, name: str) -> Head | None:
    """Returns where a stream stands, or None if the actor can see no such stream."""
    if await _is_visible(call, name):
        with suppress(OptionError):  # no stream can have that name
            head = await call.store.head(name)
            if head.state in ("open", "ended"):
                return head
    return None
