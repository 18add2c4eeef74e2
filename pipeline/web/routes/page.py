"""The page's files, and what the page needs to know of the service."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib import resources

from opencode_rx.web.call import RouteCall
from opencode_rx.web.messages import Request, Response, json

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # With trusted types required and none allowed, the browser refuses to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def files() -> dict[str, Callable[[Request], Awaitable[Response]]]:
    """Returns an endpoint for each file of the page, by path. The files hold no data, so anyone gets them."""
    endpoints: dict[str, Callable[[Request], Awaitable[Response]]] = {}
    for file in (resources.files("opencode_rx.web") / "static").iterdir():
        content_type = _TYPES.get(file.name.rpartition(".")[2])
        if content_type is None:
            continue
        path = "/" if file.name == "index.html" else f"/static/{file.name}"
        headers = {**_HEADERS, "Content-Type": f"{content_type}; charset=utf-8"}
        endpoints[path] = partial(_send, Response(200, file.read_bytes(), headers))
    return endpoints


async def _send(response: Response, _: Request) -> Response:
    return response


async def features(call: RouteCall) -> Response:
    """Tells the page whether the service has threads to write in, streams to watch, and an overview."""
    return json(
        {
            "threads": call.has_engine,
            "streams": call.may_watch is not None,
            "overview": call.archive is not None,
        }
    )
