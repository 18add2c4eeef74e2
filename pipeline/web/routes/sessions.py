"""The read-only routes behind the page's overview: all sessions, their events, and the spend."""

from collections.abc import Callable
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from attrs import asdict, filters

from opencode_rx.engine import Forbidden, Invalid, NotFound
from opencode_rx.errors import OptionError
from opencode_rx.events.rows import SessionQuery, SessionRow, SpendQuery
from opencode_rx.web import public
from opencode_rx.web.archive import Archive
from opencode_rx.web.call import RouteCall
from opencode_rx.web.messages import Response, json

Query = TypeVar("Query", SessionQuery, SpendQuery)

# How to read each query parameter that is not plain text.
_READERS: dict[str, Callable[[str], object]] = {
    "since": int,
    "until": int,
    "limit": int,
    "descending": {"true": True, "false": False}.__getitem__,
    "by": lambda names: names.split(","),
    "zone": ZoneInfo,
}


async def index(call: RouteCall) -> Response:
    """Lists a page of root sessions. The query parameters are the fields of `SessionQuery`."""
    page = await _archive(call).sessions(_query(call, SessionQuery))
    return json({"sessions": list(map(_shown, page.rows)), "next": page.next})


async def show(call: RouteCall) -> Response:
    """Returns a session, with its events after the cursor `?after=`. Ask again with `next` to follow it."""
    archive = _archive(call)
    session = await archive.session(call["session"])
    if session is None:
        raise NotFound("There is no such session.")
    excerpt = await archive.events(session, call.request.query.get("after"))
    events = list(map(public.event, excerpt.events))
    return json({"session": _shown(session), "events": events, "next": excerpt.next, "more": excerpt.more})


async def spend(call: RouteCall) -> Response:
    """Sums the model calls of a period. The query parameters are the fields of `SpendQuery`."""
    return json(await _archive(call).spend(_query(call, SpendQuery)))


def _archive(call: RouteCall) -> Archive:
    if call.archive is None:
        raise Forbidden("You may not see everyone's sessions.")
    return call.archive


def _query(call: RouteCall, kind: type[Query]) -> Query:
    """Builds a query from the request's parameters. An empty parameter counts as left out."""
    fields: dict[str, Any] = {}
    for name in kind.__annotations__:
        text = call.request.query.get(name)
        if text:
            try:
                fields[name] = _READERS.get(name, str)(text)
            except (ValueError, LookupError, OSError):
                raise Invalid(f"{text!r:.60} is no value for `{name}`.") from None
    try:
        return kind(**fields)
    except OptionError as error:
        raise Invalid(str(error)) from None


def _shown(session: SessionRow) -> dict[str, Any]:
    return asdict(session, filter=filters.exclude("logs"))
