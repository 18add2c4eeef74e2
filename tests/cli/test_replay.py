import json
import os
import signal

import pytest

from opencode_rx import stores
from tests.programs import CHECKOUT, COMMAND, ended, execute, started

RECORDINGS = CHECKOUT / "tests/recordings"
TOOLS = RECORDINGS / "2.2.5/tools/stream.sse"


@pytest.mark.parametrize("version", ["1.19.5", "2.2.5"])
async def test_session_keeps_one_tree_and_no_event_names_the_file(version):
    folder = RECORDINGS / version / "two-sessions"
    session = json.loads((folder / "truth.json").read_text())["session"]
    whole = await execute(COMMAND, "replay", folder / "stream.sse", "--json")
    one = await execute(COMMAND, "replay", folder / "stream.sse", "--json", "--session", session)
    assert one.events == [event for event in whole.events if event["root_session_id"] == session]
    assert 0 < len(one.events) < len(whole.events)
    assert {event["origin"] for event in whole.events} == {"recording"}


async def test_standard_input_with_a_bom_and_crlf_gives_the_same_events():
    saved = b"\xef\xbb\xbf" + TOOLS.read_bytes().replace(b"\n", b"\r\n")
    piped = await execute(COMMAND, "replay", "-", "--json", input=saved)
    assert piped == await execute(COMMAND, "replay", TOOLS, "--json")
    assert piped.events[-1]["type"] == "result"


async def test_a_failed_turn_is_told_in_plain_text_and_the_replay_succeeds():
    done = await execute(COMMAND, "replay", RECORDINGS / "1.19.5/provider-error/stream.sse")
    assert (done.status, done.err) == (0, "")
    assert "✗ failed" in done.out and "\x1b" not in done.out


async def test_an_ascii_locale_gets_stand_ins_and_no_crash():
    done = await execute(COMMAND, "replay", TOOLS, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert done.status == 0 and "? completed" in done.out


async def test_store_receives_the_turn(tmp_path):
    url = f"sqlite:///{tmp_path}/events.db"
    await execute(COMMAND, "replay", TOOLS, "--store", url, "--stream", "team")
    async with stores.open(url) as store:
        assert [entry.event.type async for entry in store.read("team")][-1] == "result"


async def test_a_missing_file_is_named():
    done = await execute(COMMAND, "replay", "nowhere.sse")
    assert done.status == 1 and "nowhere.sse" in done.err and done.err.count("\n") == 1


async def test_a_file_that_is_no_recording_is_refused():
    done = await execute(COMMAND, "replay", TOOLS.with_name("truth.json"), "--json")
    assert (done.status, done.out) == (1, "") and done.err.count("\n") == 1


async def test_a_session_that_the_recording_lacks_is_pointed_out():
    done = await execute(COMMAND, "replay", TOOLS, "--session", "ses_other")
    assert (done.status, done.out) == (0, "") and "ses_other" in done.err


@pytest.mark.parametrize("form", [(), ("--json",)])
async def test_a_reader_that_leaves_causes_no_noise(form):
    reading, writing = os.pipe()
    os.close(reading)
    async with started(COMMAND, "replay", TOOLS, *form, stdout=writing) as process:
        os.close(writing)
        assert (await ended(process)).err == ""


@pytest.mark.parametrize(("arguments", "status"), [("- <&-", 1), ('"$1" >&-', 0)])
async def test_a_closed_standard_stream_causes_no_traceback(arguments, status):
    done = await execute("sh", "-c", f'"$0" replay {arguments}', COMMAND, TOOLS)
    assert (done.status, done.err.count("\n")) == (status, status)


@pytest.mark.slow
async def test_ctrl_c_ends_it_though_its_reader_has_stalled(sqlite_url):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    os.write(writing, bytes(1 << 20))  # as much as fits
    os.set_blocking(writing, True)
    command = COMMAND, "replay", TOOLS, "--json", "--store", sqlite_url, "--stream", "s"
    async with stores.open(sqlite_url) as store, started(*command, stdout=writing) as process:
        await anext(store.follow("s"))
        process.send_signal(signal.SIGINT)
        done = await ended(process)
    os.close(reading)
    os.close(writing)
    assert done.status == 130 and "before it had written everything" in done.err
