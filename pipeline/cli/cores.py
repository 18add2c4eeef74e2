"""Spreads a command's work on this machine's history over its cores, with a process for each.

It forks, since a new interpreter would take as long to start as a report takes to make. That is safe only
on Linux, in a process with one thread and no open database. Anywhere else the work is done in one piece.
"""

import gc
import os
import pickle
import select
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import BinaryIO, NoReturn, TypeVar

from opencode_rx.errors import Error
from opencode_rx.sources.trees import Share

T = TypeVar("T")

_MOST = 4  # each process repeats some of the work, such as listing the sessions
_THREAD_WAIT = 1.0  # seconds


def on_each_core(work: Callable[[Share], T]) -> list[T]:
    """Returns what `work` gives for each share of the sessions, or raises the error of one that failed."""
    for thread in threading.enumerate():
        if thread is not threading.current_thread():  # those of a store that was just closed are ending
            thread.join(_THREAD_WAIT)
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    count = min(len(os.sched_getaffinity(0)), _MOST) if can_fork else 1
    gc.freeze()  # or a collection would make each process copy the memory that they share
    with ExitStack() as children:
        answers = [_fork(work, Share(index, count), children) for index in range(1, count)]
        return [work(Share(0, count)), *map(_result, answers)]


def _fork(work: Callable[[Share], object], share: Share, children: ExitStack) -> BinaryIO:
    """Starts a process that lives until `children` is closed, and returns the pipe that it answers on."""
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(reading)
        _answer(work, share, writing)
    os.close(writing)
    children.callback(_wait_for, pid)
    return children.enter_context(open(reading, "rb"))


def _wait_for(pid: int) -> None:
    with suppress(ChildProcessError):  # it has ended, and whoever started us had SIGCHLD ignored
        os.waitpid(pid, 0)


def _answer(work: Callable[[Share], object], share: Share, pipe: int) -> NoReturn:
    """Sends the result or the error, and leaves without running any of the parent's clean-up."""
    try:
        threading.Thread(target=_exit_when_unread, args=[os.dup(pipe)], daemon=True).start()
        try:
            outcome = work(share)
        except Exception as error:
            outcome = _portable(error)
        with open(pipe, "wb") as answer:
            pickle.dump(outcome, answer)
    finally:
        os._exit(0)


def _portable(error: Exception) -> Exception:
    """Returns a stand-in that can be pickled, as many errors cannot. Only a bug needs its traceback."""
    if isinstance(error, Error | OSError):
        return Error(str(error))
    from traceback import format_exception  # slow to import

    return RuntimeError(f"A share of the work failed.\n{''.join(format_exception(error))}")


def _exit_when_unread(pipe: int) -> NoReturn:
    """Ends this process when the parent has closed its end of the pipe, as it does even if it is killed."""
    closing = select.poll()
    closing.register(pipe, select.POLLERR)
    closing.poll()
    os._exit(0)


def _result(answer: BinaryIO) -> T:  # type: ignore[type-var]
    try:
        outcome: T | Exception = pickle.load(answer)
    except (EOFError, pickle.UnpicklingError):
        raise Error("A process that did a share of the work was killed.") from None
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
