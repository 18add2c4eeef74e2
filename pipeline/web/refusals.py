"""Turns errors into responses of the form `{"code", "message"}`."""

import logging
from collections.abc import Iterable

from opencode_rx.engine import Refused
from opencode_rx.errors import CursorError, StoreError
from opencode_rx.web.messages import Request, Response, json

log = logging.getLogger("opencode_rx.web")

_STATUS = {
    "invalid": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "cross_site": 403,
    "not_found": 404,
    "bad_cursor": 410,
    "too_large": 413,
    "quota_exceeded": 429,
    "too_many_runs": 429,
    "internal": 500,
    "unavailable": 503,
}
_CONFLICT = 409  # any other code: the request is sound, and the state of the thread rules it out


def refusal(code: str, message: str) -> Response:
    """Returns an error response, with the status that belongs to `code`."""
    return json({"code": code, "message": message}, _STATUS.get(code, _CONFLICT))


def no_route() -> Response:
    """Returns the response to a path that no route has."""
    return refusal("not_found", "There is no such route.")


def wrong_method(allowed: Iterable[str]) -> Response:
    """Returns the response to a method that the path's routes do not take."""
    methods = ", ".join(sorted(allowed))
    error = {"code": "method_not_allowed", "message": f"This route takes {methods}."}
    return json(error, 405, {"Allow": methods})


def for_error(error: Exception, request: Request) -> Response:
    """Returns the response to an exception from a route.

    Only the text of a `Refused` is written for clients. Any other may hold a path or an address, so it
    goes to the log alone.
    """
    if isinstance(error, Refused):
        return refusal(error.code, str(error))
    if isinstance(error, CursorError):
        return refusal("bad_cursor", "The stream does not hold the event after that id.")
    log.error("%s %s failed", request.method, request.path, exc_info=error)
    if isinstance(error, StoreError):
        return refusal("unavailable", "The service is unavailable. Try again shortly.")
    return refusal("internal", "The request failed. The server's log has the cause.")
