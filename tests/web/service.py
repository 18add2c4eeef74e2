"""The service under test, and the clients that use it."""

import asyncio
import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
import uvicorn
from aiohttp import web
from aiohttp.test_utils import TestServer
from fastapi import FastAPI

from opencode_rx.engine import Actor
from opencode_rx.web import application, asgi
from tests.programs import CHECKOUT, execute, until

ACTORS = {"ada": Actor("ada"), "bob": Actor("bob"), "root": Actor("root", ["admin"])}


def identify(request):
    return ACTORS.get(request.headers.get("Authorization", "").removeprefix("Bearer "))


class User:
    """An actor's HTTP client."""

    def __init__(self, http, url, name):
        self._http, self.url, self.headers = http, url, {"Authorization": f"Bearer {name}"}
        self.opened = []

    def request(self, method, path, body=None, *, headers=(), **how):
        how["headers"] = {**self.headers, **dict(headers)}
        return self._http.request(method, self.url + path, json=body, **how)

    async def call(self, method, path, body=None, **how):
        async with self.request(method, path, body, **how) as response:
            return response.status, await response.json()

    async def ok(self, method, path, body=None):
        status, answer = await self.call(method, path, body)
        assert status == 200, answer
        return answer

    async def refusal(self, method, path, body=None, **how):
        status, answer = await self.call(method, path, body, **how)
        assert set(answer) == {"code", "message"}, answer
        return status, answer["code"]

    async def open(self, method, path, body=None, **how):
        response = await self.request(method, path, body, **how)
        self.opened.append(response)
        assert response.status == 200, await response.text()
        return Stream(response)

    async def send(self, message, **more):
        return await self.open("POST", "/chat", {"message": message, **more})

    async def decide(self, verb, stream, ask, **more):
        body = {"run_id": stream.run, "request_id": ask["request_id"], **more}
        return await self.call("POST", f"/tool-call/{verb}", body)


class Stream:
    def __init__(self, response):
        self.response, self.events = response, []
        self.run = response.headers.get("X-Agent-Run-Id")
        self.thread = response.headers.get("X-Agent-Thread-Id")

    async def until(self, kind):
        while block := await self.response.content.readuntil(b"\n\n"):
            if frame := re.fullmatch(rb"id: (\d+)\ndata: (.*)\n\n", block):
                self.events.append({"seq": int(frame[1]), **json.loads(frame[2])})
                if self.events[-1]["type"] == kind:
                    return self.events[-1]
        assert kind is None, f"The stream ended with no {kind}: {self.events[-2:]}"
        return None

    async def result(self):
        await self.until(None)
        assert self.events[-1]["type"] == "result"
        return self.events[-1]

    @property
    def text(self):
        return "".join(event["text"] for event in self.events if event["type"] == "text_delta")


class Service:
    def __init__(self, engine, server, http):
        self.engine, self.server, self.url = engine, server, f"http://127.0.0.1:{server.port}/agent"
        self.ada, self.bob, self.root, self.nobody = (User(http, self.url, n) for n in (*ACTORS, "nobody"))

    def close_streams(self):
        for user in self.ada, self.bob, self.root, self.nobody:
            for response in user.opened:
                response.close()


class OnAiohttp:
    """`application`, mounted under a prefix."""

    def __init__(self, port, *arguments, **options):
        app = web.Application()
        app.add_subapp("/agent", application(*arguments, **options))
        self._server = TestServer(app, port=port)

    async def start(self):
        await self._server.start_server()
        self.port = self._server.port

    async def stop(self):
        await self._server.close()

    def transports(self):
        return [each.transport for each in self._server.runner.server.connections if each.transport]


class OnUvicorn:
    """`asgi`, mounted under a prefix in FastAPI."""

    def __init__(self, port, *arguments, **options):
        self.app = FastAPI()
        self.app.mount("/agent", asgi(*arguments, **options))
        self._port = port or 0

    async def start(self):
        self._server = uvicorn.Server(uvicorn.Config(self.app, port=self._port, ws="none", log_config=None))
        self._serving = asyncio.create_task(self._server.serve())
        await until(lambda: self._server.started)
        self.port = self._server.servers[0].sockets[0].getsockname()[1]

    async def stop(self):
        self._server.should_exit = True
        await self._serving

    def transports(self):
        return [each.transport for each in self._server.server_state.connections]


SERVERS = {"aiohttp": OnAiohttp, "uvicorn": OnUvicorn}


@asynccontextmanager
async def serving(engine, actor=identify, port=None, on=OnAiohttp, **options):
    server = on(port, engine, actor, **options)
    await server.start()
    try:
        async with aiohttp.ClientSession(read_bufsize=1 << 22) as http:
            service = Service(engine, server, http)
            try:
                yield service
            finally:
                service.close_streams()
    finally:
        await server.stop()


async def drive(client, *cases):
    """What the real npm client ends up with, for each case: see `clients/drive.mjs`."""
    if not (CHECKOUT / ".tools/clients/node_modules").exists():
        pytest.fail("The npm clients are missing: `make test` fetches them.")
    script = Path(__file__).with_name("clients") / f"{client}.mjs"
    done = await execute("node", script, input=json.dumps(cases).encode())
    assert done.status == 0, done.err[-3000:]
    return json.loads(done.out)


async def chat(client, user, *prompts, **choices):
    url = f"{user.url}/{client.replace('_', '-')}"
    [outcome] = await drive(client, {"url": url, "headers": user.headers, "prompts": prompts, **choices})
    assert outcome["warnings"] == []
    return outcome
