import asyncio

import opencode_rx as oc
from opencode_rx.engine.turn import live_output


def output(text):
    return oc.ToolOutput(oc.Scope(), 0, "call", "shell", text)


async def test_the_first_output_passes_at_once_the_newest_after_a_pause_and_none_after_the_result(
    monkeypatch,
):
    monkeypatch.setattr(live_output, "SHORTEST_PAUSE", 0)
    passed, result = asyncio.Queue(), oc.ToolResult(oc.Scope(), 0, "call", "shell", "all", False)
    thinner = live_output.LiveOutput(passed.put_nowait)
    for text in "1", "12", "x" * 5000 + "123":
        thinner.put(output(text))

    assert (passed.get_nowait(), passed.empty()) == (output("1"), True)
    assert await passed.get() == output("x" * 1997 + "123")
    thinner.put(output("1234"))
    thinner.put(result)
    assert (passed.get_nowait(), passed.empty()) == (result, True)
