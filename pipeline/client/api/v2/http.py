"""How a request to 2.x names its directory and its session, and how the answers are wrapped."""

from collections.abc import AsyncGenerator, Mapping
from functools import partial
from typing import Generic, TypeVar

from attrs import frozen

from opencode_rx.client.api.http import READ_WITHIN, Http, HttpReply, Query, session_segment, unless_missing
from opencode_rx.errors import ServerError
from opencode_rx.protocol.frames import Wire
from opencode_rx.rx.retry import backoff, retry

T = TypeVar("T")

LARGEST_PAGE = 200


class _Cursor(Wire):
    next: str | None = None


class _Wrapped(Wire, Generic[T]):
    data: T
    cursor: _Cursor | None = None


@frozen
class V2Http(Http):
    @property
    def place(self) -> dict[str, str]:
        return {"location[directory]": self.directory} if self.directory else {}

    async def fetch(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, Query],
        within: float | None = READ_WITHIN,
    ) -> HttpReply:
        """Sends a request, and repeats it while the server is still loading the directory's plugins."""
        attempt = partial(super().fetch, method, path, body, query, within)
        return await retry(attempt, when=_is_loading, pauses=backoff(0.1, 2), within=READ_WITHIN)


def _is_loading(error: Exception) -> bool:
    """Tells whether 2.x refused a request because plugins are slow to load, as on a busy machine."""
    return (
        isinstance(error, ServerError) and error.status == 503 and "did not finish activating" in str(error)
    )


def session_path(session: str) -> str:
    """Returns the path of a session's routes."""
    return f"/api/session/{session_segment(session)}"


def experimental_path(session: str) -> str:
    """Returns the path of a session's routes that are still experimental."""
    return f"/api/experimental/session/{session_segment(session)}"


async def data(
    http: Http, kind: type[T], path: str, body: object = None, /, *, method: str = "GET", **query: Query
) -> T:
    """Sends a request whose answer is wrapped as `{"data": ...}`, and returns what is inside."""
    answer = await http.send(_Wrapped[kind], method, path, body, **query)  # type: ignore[valid-type]
    return answer.data


async def until_loaded(http: Http) -> None:
    """Waits until a fresh directory has loaded. The list of agents waits for that, and others do not."""
    await http.request("GET", "/api/agent")


async def pages(
    http: Http, kind: type[T], path: str, first: int = LARGEST_PAGE, /, **query: Query
) -> AsyncGenerator[tuple[list[T], bool], None]:
    """Yields each page of a list, newest first, and whether it is the last. They grow from `first` items."""
    shape = _Wrapped[list[kind]]  # type: ignore[valid-type]
    limit = first
    while True:
        page = await unless_missing(http.read(shape, path, limit=limit, **query))
        items = page.data if page else []
        cursor = page.cursor.next if page and page.cursor else None
        is_last = not cursor or len(items) < limit  # the last page has a cursor too
        yield items, is_last
        if is_last:
            return
        query, limit = {"cursor": cursor}, min(4 * limit, LARGEST_PAGE)
