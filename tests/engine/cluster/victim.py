"""An engine in a process of its own, to be killed or paused: `python -m tests.engine.cluster.victim`.

Its arguments are the store, the server and the directory. Each line of input is a message to send, or `go`.
A run waits for `go` in the hook that its id names.
"""

import asyncio
import json
import sys

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.engine import Actor, Engine, Host

LEASE = 2
go = asyncio.Event()


class Pausing(Host):
    async def pause(self, hook, turn):
        if turn.run_id == hook:
            print(hook, flush=True)
            await go.wait()

    async def prepare(self, turn):
        await self.pause("prepare", turn)

    async def instructions(self, turn):
        await self.pause("instructions", turn)

    async def before_settle(self, turn, result):
        await self.pause("before_settle", turn)

    async def on_settled(self, turn, result):
        await self.pause("on_settled", turn)


async def main(store_url, url, directory):
    async with (
        stores.open(store_url) as store,
        oc.connect(url, directory=directory) as server,
        Engine(store, Pausing(server), lease=LEASE) as engine,
    ):
        while line := await asyncio.to_thread(sys.stdin.readline):
            if line == "go\n":
                go.set()
            else:
                await engine.send(Actor("ada"), **json.loads(line))
                print("sent", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
