import asyncio
import json
import os
import signal
from asyncio.subprocess import DEVNULL
from pathlib import Path

import pytest
from aiohttp.test_utils import unused_port

import opencode_rx as oc
from opencode_rx import stores
from opencode_rx.testing import FakeServer, Stall, Step, assert_invariants, tools
from tests.guarantees.support import record
from tests.programs import COMMAND, ended, execute, on_cores, started, until
from tests.recorded import text
from tests.sources.support import execute as execute_sql, restore, type_in_1x
from tests.stores.events import logged

pytestmark = pytest.mark.slow  # each test starts processes of its own

KEY = "ghp_" + "a1B2" * 9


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


async def test_it_ends_quietly_when_its_reader_has_left():
    async with FakeServer(2) as fake:
        near, far = os.pipe()
        os.close(near)
        async with started(COMMAND, "watch", fake.url, "--json", stdout=far) as process:
            os.close(far)
            await process.stderr.readline()
            fake.publish(*record(2, "Hello").frames)
            assert (await ended(process)).err == ""


async def test_a_password_in_a_url_is_neither_printed_nor_stored(tmp_path, sqlite_url):
    async with FakeServer(2, password="s3cret-w0rd") as fake:
        fake.publish(*record(2, "Hello").frames)
        url = fake.url.replace("//", "//opencode:s3cret-w0rd@")
        done = await execute(COMMAND, "watch", url, "--store", sqlite_url, "--since=all", "--once", "--json")
    assert (done.status, done.events[-1]["output"]) == (0, "Hello")
    everything = (done.out + done.err).encode() + b"".join(map(Path.read_bytes, tmp_path.iterdir()))
    assert b"s3cret-w0rd" not in everything


@pytest.mark.parametrize(("flags", "stored"), [((), "[redacted]"), (("--no-redact",), KEY)])
async def test_what_replay_stores_is_redacted_and_stored_once(tmp_path, sqlite_url, flags, stored):
    recording = record(2, Step([KEY[:9], KEY[9:]]))
    (tmp_path / "turn.sse").write_bytes(recording.stream)
    for _ in range(2):
        done = await execute(COMMAND, "replay", tmp_path / "turn.sse", "--store", sqlite_url, *flags)
        assert KEY in done.out
    async with stores.open(sqlite_url) as store:
        events = await logged(store, recording.session_id)
    assert_invariants(events)
    assert text(events) == stored


async def test_with_no_url_it_imports_this_machines_history_and_then_only_what_is_new(tmp_path, sqlite_url):
    path = restore("both", tmp_path)
    env = {**os.environ, "OPENCODE_DB": str(path)}
    command = COMMAND, "watch", "--store", sqlite_url, "--since=all", "--once", "--json", "--origin=ada"
    first, second = [await execute(*command, env=env) for _ in range(2)]
    assert (first.status, second.status, second.out) == (0, 0, "")
    async with stores.open(sqlite_url) as store:
        rows = (await store.sessions()).rows
        for row in rows:
            assert_invariants(await logged(store, row.id))
    assert {row.origin for row in rows} == {"ada"}
    assert {row.id: row.usage.tokens for row in rows} == {
        row.id: row.usage.tokens for row in oc.History(path).sessions()
    }


async def test_a_quiet_import_on_every_core_stores_the_same_and_leaves_one_bookmark(tmp_path):
    env = {**os.environ, "OPENCODE_DB": str(restore("both", tmp_path))}
    logs = []
    for name in ("quiet", "json"):
        command = (
            COMMAND,
            "watch",
            "--store",
            (url := f"sqlite:///{tmp_path}/{name}.db"),
            "--since=all",
            "--once",
        )
        assert (await execute(*command, f"--{name}", env=env)).status == 0
        assert (await execute(*command, "--json", env=env)).out == ""
        async with stores.open(url) as store:
            logs.append({stream: await logged(store, stream) for stream in await store.streams()})
    assert logs[0] == logs[1] != {}


async def test_an_import_on_several_cores_gives_the_warnings_of_every_share_and_its_news_once(tmp_path):
    path = restore("both", tmp_path)
    execute_sql(path, "UPDATE part SET data = '{' WHERE json_extract(data, '$.type') = 'step-start'")
    env = {**os.environ, "OPENCODE_DB": str(path)}
    told = []
    for count in (1, 3):
        options = "--store", f"sqlite:///{tmp_path}/{count}.db", "--since=all", "--once", "--quiet"
        lines = (await execute(*on_cores(count), "watch", *options, env=env)).err.splitlines()
        told.append(sorted(line for line in lines if not line.startswith("Read ")))  # a slow one's progress
    assert told[0] == told[1] and sum("Skipped a row" in line for line in told[0]) > 3


async def test_a_second_database_on_one_machine_is_imported_too(tmp_path, sqlite_url):
    command = COMMAND, "watch", "--store", sqlite_url, "--since=all", "--once", "--json"
    printed = []
    for user in ("ada", "bob"):
        (tmp_path / user).mkdir()
        env = {**os.environ, "OPENCODE_DB": str(restore("both", tmp_path / user))}
        printed.append((await execute(*command, env=env)).out)
    assert printed[0] == printed[1] != ""


async def test_with_no_url_and_no_opencode_it_says_so(tmp_path):
    done = await execute(COMMAND, "watch", env={"HOME": str(tmp_path)})
    assert done.status == 1 and "opencode.db" in done.err and "Traceback" not in done.err


async def test_with_no_url_it_follows_the_database_of_a_real_opencode(user, sqlite_url):
    model, env = user
    assert (await execute(COMMAND, "run", model.script("Before"), env=env, cwd=env["HOME"])).status == 0
    async with started(COMMAND, "watch", "--json", "--store", sqlite_url, env=env) as process:
        assert b"database" in await process.stderr.readline()
        await execute(COMMAND, "run", model.script("During"), env=env, cwd=env["HOME"])
        assert (await next_of("result", process))["output"] == "During"


@pytest.mark.parametrize("major", [2])
async def test_with_no_url_it_follows_the_background_service_and_then_the_database(user, binary, sqlite_url):
    model, env = user
    how = {"env": env, "cwd": env["HOME"]}
    file = Path(env["HOME"], ".local/state/opencode/service.json")
    serve = binary, "serve", "--service", "--hostname", "127.0.0.1", "--port", str(unused_port())
    async with started(*serve, stdout=DEVNULL, stderr=DEVNULL, **how) as service:
        await until(lambda: file.exists() and file.stat().st_size)
        about = json.loads(file.read_text())
        async with started(COMMAND, "watch", "--json", "--store", sqlite_url, **how) as process:
            while b"Watching OpenCode 2" not in await process.stderr.readline():
                pass
            async with oc.connect(about["url"], password=about["password"], directory=env["HOME"]) as server:
                await server.run(model.script("Served"))
            assert (await next_of("result", process))["output"] == "Served"
            service.kill()
            await service.wait()
            async with asyncio.timeout(60):
                while b"database" not in await process.stderr.readline():
                    pass


async def test_beside_the_service_it_follows_a_1x_terminal_but_not_what_the_service_has_copied(tmp_path):
    path = restore("both", tmp_path)
    async with FakeServer(2) as service:
        (path.parent / "service.json").write_text(json.dumps({"url": service.url, "pid": os.getpid()}))
        env = {**os.environ, "XDG_DATA_HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
        async with started(COMMAND, "watch", "--json", "--since=all", env=env) as process:
            news = [await process.stderr.readline() for _ in range(2)]
            assert b"1.x terminals" in b"".join(news)
            type_in_1x(path, "ses_typed")
            assert (await next_of("result", process))["session_id"] == "ses_typed"
            service.publish(*record(2, "Served").frames)
            assert (await next_of("result", process))["output"] == "Served"
        async with started(COMMAND, "watch", "--json", "--since=all", "--session=ses_typed", env=env) as one:
            assert (await next_of("result", one))["session_id"] == "ses_typed"


async def test_importing_the_database_adds_nothing_to_what_a_run_has_stored(user, sqlite_url):
    model, env = user
    work = tools.shell("echo hi"), tools.subagent(model.script("Child")), tools.todos({"a": "pending"})
    prompt = model.script(Step("One ", *work, reasoning="Hm"), "two")
    ran = await execute(COMMAND, "run", prompt, "--json", "--store", sqlite_url, env=env, cwd=env["HOME"])
    session = ran.events[-1]["session_id"]
    async with stores.open(sqlite_url) as store:
        before = await logged(store, session)
        done = await execute(
            COMMAND, "watch", "--since=all", "--once", "--json", "--store", sqlite_url, env=env
        )
        assert text(before) == "One Childtwo" and done.events[-1]["output"] == "two"
        assert await logged(store, session) == before
