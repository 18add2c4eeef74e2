import re

import aiohttp

from tests.programs import CHECKOUT, COMMAND, execute, started


async def sessions_of(*arguments, **how):
    """Starts the command, and returns what its page lists, having checked that this takes the token."""
    async with started(COMMAND, "view", "--port", "0", *arguments, **how) as process:
        url, token = re.fullmatch(
            r"Open (\S+)#token=(\S+)\n", (await process.stdout.readline()).decode()
        ).groups()
        async with aiohttp.ClientSession() as http:
            async with http.get(f"{url}sessions") as refused:
                assert refused.status == 401
            async with http.get(f"{url}sessions", headers={"Authorization": f"Bearer {token}"}) as response:
                return (await response.json())["sessions"]


async def test_it_shows_a_store(sqlite_url):
    await execute(
        COMMAND, "replay", CHECKOUT / "tests/recordings/2.2.5/tools/stream.sse", "--store", sqlite_url
    )
    assert [session["status"] for session in await sessions_of("--store", sqlite_url)] == ["completed"]


async def test_it_shows_this_machines_history_with_no_opencode_running(user, tmp_path):
    model, env = user
    done = await execute(COMMAND, "run", "--title", "Greeting", model.script("Hello"), env=env, cwd=tmp_path)
    assert done.status == 0, done.err
    [session] = await sessions_of(env=env)
    assert (session["title"], session["project"], session["status"]) == (
        "Greeting",
        str(tmp_path),
        "completed",
    )


async def test_a_store_that_is_not_there_is_an_error_and_is_not_made(sqlite_url, tmp_path):
    done = await execute(COMMAND, "view", "--store", sqlite_url)
    assert (done.status, len(done.err.splitlines()), list(tmp_path.iterdir())) == (1, 1, [])
