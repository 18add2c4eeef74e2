"""What functions and typed answers add to a run, on the real servers."""

import asyncio
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.options import BINARIES, MODULES
from opencode_rx import testing
from opencode_rx.testing import Step, tools

RUNS = 7


async def double(number: int) -> int:
    return 2 * number


async def milliseconds(opencode: testing.ScriptedServer, steps: list, expected: str, **options) -> float:
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        result = await opencode.server.run(opencode.model.script(*steps), title="t", **options)
        times.append(1000 * (time.perf_counter() - began))
        assert (result.status, result.output) == ("completed", expected), result
    return median(times)


async def measure(version: str) -> list[tuple[str, str, str]]:
    call = [Step("", tools.function("double", number=21)), lambda request: request.last]
    async with testing.scripted_server(next(MODULES.glob(BINARIES[version]))) as opencode:
        plain = await milliseconds(opencode, ["42"], "42")
        cases = {
            "a typed answer": await milliseconds(opencode, [Step(output=42)], "42", output_type=int),
            "a function on offer": await milliseconds(opencode, ["42"], "42", functions=[double]),
            "a function that it calls": await milliseconds(opencode, call, "42", functions=[double]),
        }
    return [
        (f"a run with {case}, {version}", f"{taken - plain:+.0f} ms on a plain run's {plain:.0f}", "")
        for case, taken in cases.items()
    ]


def rows() -> Iterator[tuple[str, str, str]]:
    for version in BINARIES:
        yield from asyncio.run(measure(version))
