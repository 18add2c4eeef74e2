"""Serves functions by MCP's stateless Streamable HTTP, with JSON replies and no web framework.

The official package's server would bring a second web server along, for these four methods.
"""

import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
from attrs import Factory, frozen

from opencode_rx.client.functions.function import Function, ToolError
from opencode_rx.protocol.v1.shapes import SESSION_ARGUMENT

BODY_LIMIT = 8 << 20  # bytes
_SESSION_META = "ai.opencode/sessionID"
_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")

log = logging.getLogger("opencode_rx")

ReadBody = Callable[[int], Awaitable[bytes]]  # given a limit in bytes, past which it must raise


@frozen
class McpReply:
    """An HTTP response, for any web framework to send."""

    status: int
    body: bytes = b""
    headers: dict[str, str] = Factory(dict)


@frozen
class FunctionCall:
    """A model's call of a function. The session is None if OpenCode did not name it."""

    function: Function
    arguments: dict[str, Any]
    session_id: str | None


@frozen
class Toolbox:
    """What the holder of one token is served. `run` checks that a call is allowed, and makes it."""

    functions: Mapping[str, Function]
    run: Callable[[FunctionCall], Awaitable[str]]
    read_only: frozenset[str] = frozenset()  # the functions that are known to change nothing


class _Params(msgspec.Struct, rename={"version": "protocolVersion", "meta": "_meta"}):
    version: str = ""
    name: str = ""
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] = {}


class _RpcMessage(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: _Params | None = None


async def respond(toolbox: Toolbox | None, method: str, read: ReadBody) -> McpReply:
    """Answers one HTTP request. `toolbox` is None if its token was refused, and then its body is not read."""
    if toolbox is None:
        refusal = _error(401, None, -32001, "The token is missing, wrong or expired.")
        refusal.headers["WWW-Authenticate"] = 'Bearer error="invalid_token"'
        return refusal
    if method != "POST":
        return McpReply(405, headers={"Allow": "POST"})
    try:
        message = msgspec.json.decode(await read(BODY_LIMIT), type=_RpcMessage)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return _error(400, None, -32600, f"Not an MCP request: {error}.")
    if message.id is None:  # a notification
        return McpReply(202)
    result = await _result(toolbox, message.method, message.params or _Params())
    if result is None:
        return _error(200, message.id, -32601, "There is no such method.")
    return _reply(200, message.id, result=result)


async def _result(toolbox: Toolbox, method: str, params: _Params) -> dict[str, Any] | None:
    match method:
        case "initialize":
            return {
                "protocolVersion": params.version if params.version in _VERSIONS else _VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "opencode-rx", "version": "1"},
            }
        case "ping":
            return {}
        case "tools/list":
            return {"tools": [_listed(each, toolbox) for each in toolbox.functions.values()]}
        case "tools/call":
            text, failed = await _call(toolbox, params)
            return {"content": [{"type": "text", "text": text}], "isError": failed}
    return None


def _listed(function: Function, toolbox: Toolbox) -> dict[str, Any]:
    return {
        "name": function.name,
        "description": function.description,
        "inputSchema": function.schema,
        "annotations": {"readOnlyHint": function.name in toolbox.read_only},
    }


async def _call(toolbox: Toolbox, params: _Params) -> tuple[str, bool]:
    """Returns the text for the model, and whether the call failed."""
    function = toolbox.functions.get(params.name)
    if function is None:
        return f"There is no tool {params.name!r:.80}.", True
    arguments = params.arguments or {}
    session = params.meta.get(_SESSION_META, arguments.pop(SESSION_ARGUMENT, None))
    call = FunctionCall(function, arguments, session if isinstance(session, str) else None)
    try:
        return await toolbox.run(call), False
    except ToolError as error:
        return str(error), True
    except Exception:
        log.exception("The tool %s failed.", function.name)
        return f"{function.name} failed.", True


def _error(status: int, id: int | str | None, code: int, message: str) -> McpReply:
    return _reply(status, id, error={"code": code, "message": message})


def _reply(status: int, id: int | str | None, **outcome: object) -> McpReply:
    body = json.dumps({"jsonrpc": "2.0", "id": id, **outcome})  # unlike msgspec, it takes lone surrogates
    return McpReply(status, body.encode(), {"Content-Type": "application/json"})
