"""Every error as `{"code", "message"}`. What the client cannot mend goes to the log alone."""

import logging

from aiohttp import web
from aiohttp.typedefs import Handler

from opencode_rx.engine import Refused
from opencode_rx.errors import CursorError, StoreError
from opencode_rx.web.call import BODY_LIMIT, json

log = logging.getLogger("opencode_rx.web")

_STATUS = {
    "invalid": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "cross_site": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "busy": 409,
    "run_id_reused": 409,
    "too_late": 409,
    "bad_cursor": 410,
    "too_large": 413,
    "quota_exceeded": 429,
    "too_many_runs": 429,
    "internal": 500,
    "unavailable": 503,
}


def refusal(code: str, message: str) -> web.Response:
    return json({"code": code, "message": message}, _STATUS[code])


@web.middleware
async def refusals(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refused as error:
        return refusal(error.code, str(error))
    except CursorError:
        return refusal("bad_cursor", "The stream does not hold the event after that id.")
    except web.HTTPRequestEntityTooLarge:
        return refusal("too_large", f"A request's body is at most {BODY_LIMIT >> 20} MiB.")
    except web.HTTPNotFound:
        return refusal("not_found", "There is no such route.")
    except web.HTTPMethodNotAllowed as error:
        response = refusal("method_not_allowed", f"This route takes {error.headers['Allow']}.")
        response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.HTTPException:
        raise  # the application's own answer, from its actor function
    except (web.RequestPayloadError, ConnectionResetError):
        return refusal("invalid", "The request's body could not be read.")
    except Exception as error:
        log.exception("%s %s failed", request.method, request.rel_url.raw_path)
        if isinstance(error, StoreError):
            return refusal("unavailable", "The service is unavailable. Try again shortly.")
        return refusal("internal", "The request failed. The server's log has the cause.")
