"""Each test is a program of its own, since a process with threads, such as this one, does not fork."""

import signal
import sys

import pytest

from tests.programs import execute

pytestmark = pytest.mark.slow

PROGRAM = """
import os
import signal

from opencode_rx.cli.cores import on_each_core
from opencode_rx.errors import SinkError

os.sched_getaffinity = lambda _: range(3)

def fail():
    raise SinkError([(print, OSError("Full"))])  # which cannot be unpickled

{before}
results = on_each_core(lambda share: {work})
print(sorted(results))
"""


async def on_three_cores(work, before=""):
    return await execute(sys.executable, "-c", PROGRAM.format(work=work, before=before))


async def test_each_share_is_worked_once_and_what_follows_runs_once():
    assert (await on_three_cores("tuple(share)")).out == "[(0, 3), (1, 3), (2, 3)]\n"


async def test_the_error_of_any_share_is_raised_and_stops_the_others():
    done = await on_three_cores("[int, fail, signal.pause][share.number]()")
    assert done.status == 1 and done.err.endswith("\nopencode_rx.errors.Error: The sink print failed: Full\n")


async def test_a_bug_in_a_share_keeps_its_traceback():
    done = await on_three_cores("1 / (share.number - 2)")
    assert done.status == 1 and "in <lambda>\n" in done.err and "ZeroDivisionError" in done.err


async def test_it_works_for_a_caller_that_ignores_the_end_of_its_children():
    done = await on_three_cores("share.number", "signal.signal(signal.SIGCHLD, signal.SIG_IGN)")
    assert (done.status, done.out) == (0, "[0, 1, 2]\n")


async def test_a_share_that_is_killed_is_an_error_and_not_a_smaller_sum():
    done = await on_three_cores("share.number and os.kill(os.getpid(), signal.SIGKILL)")
    assert (done.status, done.out) == (1, "") and "was killed" in done.err


async def test_no_share_outlives_a_command_that_is_killed():
    done = await on_three_cores("signal.pause() if share.number else os.kill(os.getpid(), signal.SIGKILL)")
    assert done.status == -signal.SIGKILL  # and its output has ended, which any of them would keep open
