"""The tools route: MCP's stateless Streamable HTTP, with JSON replies.

The official package's server needs ASGI, and so a second web server, for these four methods.
"""

from typing import Any

import msgspec
from aiohttp import web

from opencode_rx.engine.cluster.worker import log
from opencode_rx.engine.context import Setup
from opencode_rx.engine.errors import ToolError
from opencode_rx.engine.tools import authorize
from opencode_rx.engine.tools.registry import SERVER, AppTools

BODY_LIMIT = 8 << 20
_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
_SESSION = "ai.opencode/sessionID"


class _Params(msgspec.Struct, rename={"version": "protocolVersion", "meta": "_meta"}):
    version: str = ""
    name: str = ""
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] = {}


class _Message(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: _Params | None = None


async def serve(setup: Setup, tools: AppTools, request: web.Request) -> web.Response:
    if not (bearer := tools.bearer(request.headers.get("Authorization", ""))):
        refusal = _error(None, -32001, "The token is missing, wrong or expired.", 401)
        refusal.headers["WWW-Authenticate"] = 'Bearer error="invalid_token"'
        return refusal
    if request.method != "POST":
        raise web.HTTPMethodNotAllowed(request.method, ["POST"])
    try:
        message = msgspec.json.decode(await request.clone(client_max_size=BODY_LIMIT).read(), type=_Message)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return _error(None, -32600, f"Not an MCP request: {error}.", 400)
    if message.id is None:
        return web.Response(status=202)
    params = message.params or _Params()
    result: dict[str, Any]
    match message.method:
        case "initialize":
            result = {
                "protocolVersion": params.version if params.version in _VERSIONS else _VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": SERVER, "version": "1"},
            }
        case "ping":
            result = {}
        case "tools/list":  # OpenCode keeps the list for a whole directory; each run's rules narrow it
            result = {"tools": [tool.describe() for tool in tools.named.values()]}
        case "tools/call":
            text, failed = await _call(setup, tools, params, *bearer)
            result = {"content": [{"type": "text", "text": text}], "isError": failed}
        case _:
            return _error(message.id, -32601, "There is no such method.", 200)
    return web.json_response({"jsonrpc": "2.0", "id": message.id, "result": result})


async def _call(setup: Setup, tools: AppTools, params: _Params, actor_id: str, key: str) -> tuple[str, bool]:
    if not (tool := tools.named.get(params.name)):
        return f"There is no tool {params.name!r:.80}.", True
    if not isinstance(session := params.meta.get(_SESSION), str):
        return "The call names no session, so it does not belong to a running turn.", True
    try:
        return await authorize.call(setup, tool, params.arguments or {}, actor_id, key, session), False
    except ToolError as error:
        return str(error), True
    except Exception:
        log.exception("The tool %s failed.", tool.name)
        return f"{tool.name} failed.", True


def _error(id: int | str | None, code: int, message: str, status: int) -> web.Response:
    return web.json_response(
        {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}, status=status
    )
