import sys

from opencode_rx.cli import COMMANDS
from tests.programs import COMMAND, execute


async def test_help_lists_every_command_and_imports_no_heavy_package():
    ended = await execute(sys.executable, "-X", "importtime", COMMAND, "--help")
    assert all(f"\n  {name} " in ended.out for name in COMMANDS)
    imported = {line.rpartition("|")[2].strip() for line in ended.err.splitlines()}
    assert "click" in imported
    assert not imported & {"asyncio", "aiohttp", "attrs", "reactivex", "redis", "rich"}


async def test_an_unknown_command_is_a_usage_error():
    ended = await execute(COMMAND, "output")
    assert ended.status == 2 and "No such command" in ended.err


async def test_an_error_is_one_line_that_cannot_drive_the_terminal():
    ended = await execute(COMMAND, "run", "Hello", "--binary", "no\x1b[2J\nsuch")
    assert (ended.status, ended.out) == (1, "")
    assert ended.err.startswith("Error: no␛[2J such is not an executable") and ended.err.count("\n") == 1
