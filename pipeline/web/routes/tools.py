"""The route on which OpenCode calls the application's tools. The engine checks its token."""

from functools import partial

from opencode_rx.engine import Engine
from opencode_rx.web import body
from opencode_rx.web.messages import Request, Response

METHODS = ("POST", "GET", "DELETE")  # those that an MCP client tries


async def answer(engine: Engine, request: Request) -> Response:
    """Answers one MCP request. Its sender is OpenCode, so no `actor` function is asked."""
    authorization = request.headers.get("Authorization", "")
    reply = await engine.answer_tools(request.method, authorization, partial(body.read, request.body))
    return Response(reply.status, reply.body, reply.headers)
