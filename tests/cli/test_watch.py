import json
import signal

from aiohttp.test_utils import unused_port

from opencode_rx.testing import Stall, Step
from tests.programs import COMMAND, ended, execute, started


async def next_of(kind, process):
    while (event := json.loads(await process.stdout.readline()))["type"] != kind:
        pass
    return event


async def test_it_follows_another_clients_turns_once_until_ctrl_c(opencode, password):
    url = opencode.process.url
    async with started(COMMAND, "watch", url, url + "/", "--json") as process:
        assert url.encode() in await process.stderr.readline()
        for said in ("One", "Two"):
            await opencode.server.run(opencode.model.script(said))
            assert (await next_of("result", process))["output"] == said
        process.send_signal(signal.SIGINT)
        done = await ended(process)
    assert (done.status, done.err) == (130, "")


async def test_session_joins_a_turn_in_progress_and_leaves_out_the_others(opencode, password):
    run = opencode.server.run(opencode.model.script(Step(["Early ", stall := Stall(), "late"])))
    await stall.reached()
    async with started(
        COMMAND, "watch", opencode.process.url, "--json", "--session", run.session_id
    ) as process:
        await next_of("turn_started", process)
        await opencode.server.run(opencode.model.script("Other"))
        stall.release()
        assert (await next_of("result", process))["output"] == "Early late"


async def test_an_unknown_session_is_an_error_and_not_silence(opencode, password):
    done = await execute(COMMAND, "watch", opencode.process.url, "--session", "ses_unknown")
    assert done.status == 1 and "no session ses_unknown" in done.err


async def test_a_server_that_is_down_is_named():
    done = await execute(COMMAND, "watch", url := f"http://127.0.0.1:{unused_port()}")
    assert done.status == 1 and url in done.err and done.err.count("\n") == 1
