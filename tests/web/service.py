"""The service under test, and the clients that use it."""

import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from opencode_rx.engine import Actor
from opencode_rx.web import application
from tests.programs import CHECKOUT, execute

ACTORS = {"ada": Actor("ada"), "bob": Actor("bob"), "root": Actor("root", ["admin"])}


def identify(request):
    return ACTORS.get(request.headers.get("Authorization", "").removeprefix("Bearer "))


class User:
    """An actor's HTTP client."""

    def __init__(self, http, url, name):
        self._http, self.url, self.headers = http, url, {"Authorization": f"Bearer {name}"}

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
        self.engine, self.server, self.url = engine, server, str(server.make_url("/agent"))
        self.ada, self.bob, self.root, self.nobody = (User(http, self.url, n) for n in (*ACTORS, "nobody"))


@asynccontextmanager
async def serving(engine, actor=identify, port=None, **options):
    app = web.Application()
    app.add_subapp("/agent", application(engine, actor, **options))
    async with TestServer(app, port=port) as server, aiohttp.ClientSession(read_bufsize=1 << 22) as http:
        yield Service(engine, server, http)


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
