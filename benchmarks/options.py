"""What options add to a run and to a launch on the real servers, and what a price costs."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import opencode_rx as oc
from opencode_rx import testing

MODULES = Path(__file__).parent.parent / ".tools/opencode/node_modules"
BINARIES = {"1.x": "opencode-*/bin/opencode", "2.x": "@opencode/cli-*/bin/opencode"}
RUNS, CALLS = 15, 20_000
CASES: dict[str, dict[str, Any]] = {
    "no options": {},
    "a model, an agent, rules, a file and limits": {
        "model": "small",
        "agent": "build",
        "read_only": True,
        "permissions": {"read": {"secrets/*": "deny"}},
        "files": [b"Some notes."],
        "timeout": 60,
        "max_cost_usd": 1,
    },
}


async def until_prompt(server: oc.Server, options: dict[str, Any]) -> float:
    """Returns the milliseconds from the call of `run` until it sends the prompt."""
    times = [time.perf_counter()]

    async def note() -> None:
        times.append(time.perf_counter())

    result = await server.run("Hello", title="t", guard=note, **options)
    assert (result.status, result.output) == ("completed", "This is a scripted reply."), result
    return (times[1] - times[0]) * 1000


async def preparing(version: str) -> list[tuple[str, str, str]]:
    async with testing.scripted_server(next(MODULES.glob(BINARIES[version]))) as opencode:
        return [
            (f"before the prompt, {version}, {case}", f"{statistics.median(times):.1f} ms", "")
            for case, options in CASES.items()
            for times in [[await until_prompt(opencode.server, options) for _ in range(RUNS)]]
        ]


async def first_result(binary: Path, **options: Any) -> float:
    """Returns the seconds from the call of `launch`, on a fresh home, until a first turn has its result."""
    with TemporaryDirectory() as home:
        async with testing.ScriptedModel() as model:
            start = time.perf_counter()
            env = testing.offline(home)
            async with oc.launch(home, binary=binary, config=model.config, env=env, **options) as server:
                result = await server.run("Hello", title="t")
                seconds = time.perf_counter() - start
    assert result.status == "completed", result
    assert model.requests[0].body.get("top_p") == options.get("top_p")
    return seconds


async def launching(version: str) -> tuple[str, str, str]:
    binary = next(MODULES.glob(BINARIES[version]))
    plain = await first_result(binary)
    ruled = await first_result(binary, top_p=0.5, permissions={"shell": "ask"})
    what = f"launch to first result, {version}, with rules and sampling"
    return what, f"{ruled:.1f} s, {ruled / plain:.2f} times a plain launch", "one start"


def pricing(price: oc.Prices) -> str:
    call = oc.UsageEvent(oc.Scope(), None, "", "step", "anthropic/claude-sonnet-4-5", oc.Usage(1000, 0, 0, 0))
    assert price(call).usage.cost_usd == 0.003
    start = time.perf_counter()
    for _ in range(CALLS):
        price(call)
    return f"{(time.perf_counter() - start) / CALLS * 1e6:.1f} µs"


def rows() -> Iterator[tuple[str, str, str]]:
    for version in BINARIES:
        yield from asyncio.run(preparing(version))
        yield asyncio.run(launching(version))
    yield "pricing a call from a table", pricing(oc.Prices({"claude-sonnet-4-5": oc.Rate(3, 15)})), ""
    yield "pricing a call from genai-prices", pricing(oc.Prices()), ""
