import os
import re

from tests.programs import COMMAND, execute


async def test_with_no_terminal_it_shows_everything_asks_nothing_and_leaves_nothing(binary, tmp_path):
    env = {**os.environ, "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    done = await execute(COMMAND, "demo", "--binary", binary, cwd=tmp_path, env=env)
    assert (done.status, done.err) == (0, "")
    for shown in (
        "├─ ✓ Read the code completed",
        "├─ ✓ Run the check completed",
        "? What shall",
        "todos 3/3",
    ):
        assert shown in done.out
    assert "3 items at 4 come to 7" in done.out and "3 items at 4 come to 12" in done.out
    # The duration is shown only from one second on, which a fast machine does not reach.
    assert re.search(r"\n✓ completed · [\d,]+ tokens · \$0\.\d+( · [\d.]+ s)?\n$", done.out)
    assert done.out.count("> The check fails.") == 1
    assert "[[" not in done.out  # a script's marker
    assert list(tmp_path.iterdir()) == []


async def test_at_a_terminal_the_answer_decides_what_happens(binary, terminal):
    async with terminal.running("demo", "--binary", binary) as process:
        await terminal.expect("Enter skips")
        terminal.type("2")
        await terminal.expect("I changed nothing.")
        assert await process.wait() == 0
