"""Puts an MCP handler on aiohttp: on an application's own route, or on a loopback port of its own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from opencode_rx.client.functions.mcp import McpReply, ReadBody

McpHandler = Callable[[str, str, ReadBody], Awaitable[McpReply]]  # given the method and the Authorization


async def handle(handler: McpHandler, request: web.Request) -> web.Response:
    """Answers an aiohttp request with `handler`."""

    async def read(limit: int) -> bytes:
        return await request.clone(client_max_size=limit).read()

    reply = await handler(request.method, request.headers.get("Authorization", ""), read)
    return web.Response(status=reply.status, body=reply.body, headers=reply.headers)


@asynccontextmanager
async def listen(handler: McpHandler, port: int = 0, *, shared: bool = False) -> AsyncIterator[int]:
    """Serves `handler` on a loopback port, by default a free one, and gives the port.

    If it is `shared`, other processes of the same user can listen on it too. Leaving cancels the calls that
    are under way.
    """
    calls: set[asyncio.Task[Any]] = set()  # aiohttp loses track of those whose caller has hung up

    async def serve(request: web.Request) -> web.Response:
        call = asyncio.create_task(handle(handler, request))
        calls.add(call)
        call.add_done_callback(calls.discard)
        return await call

    app = web.Application()
    app.router.add_route("*", "/mcp", serve)
    runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port, reuse_port=shared).start()
        yield runner.addresses[0][1]
    finally:
        for call in calls:
            call.cancel()
        await runner.cleanup()
        await asyncio.gather(*calls, return_exceptions=True)


def loopback_url(port: int) -> str:
    """Returns the URL of what `listen` serves on that port."""
    return f"http://127.0.0.1:{port}/mcp"
