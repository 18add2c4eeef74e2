"""The parent of a launched server: a script that ends the server's whole tree when its owner goes.

OpenCode puts each shell command in a process group of its own, so no one signal reaches them all, and an
owner that is killed cleans up nothing. But its end of our standard input closes, whatever the cause.
The first line of that input says what to run; the next byte, or the end of the input, says to stop.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

STOP, KILL = b"s", b"k"
GRACE = 3  # seconds between SIGTERM and SIGKILL
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    """Runs the server until it ends or our owner says to stop, and exits with the server's status."""
    if sys.platform == "linux":  # orphans become our children, not those of init
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    over, order, status = threading.Event(), b"", 0
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    try:
        server = subprocess.Popen(**json.loads(sys.stdin.buffer.readline()), stdin=subprocess.DEVNULL)
    except (OSError, ValueError) as error:
        sys.exit(str(error))

    def listen() -> None:
        nonlocal order
        order = sys.stdin.buffer.read(1)
        over.set()

    def reap() -> None:
        nonlocal status
        with suppress(ChildProcessError):
            ended, how = os.wait()
            while ended != server.pid:  # an orphan that became ours
                ended, how = os.wait()
            status = os.waitstatus_to_exitcode(how)
        over.set()

    for job in (listen, reap):
        threading.Thread(target=job, daemon=True).start()
    over.wait()
    _end_descendants(signal.SIGKILL if order == KILL else signal.SIGTERM)
    os._exit(status if status >= 0 else 128 - status)  # a normal exit would wait for `listen`'s lock


def _end_descendants(first: signal.Signals) -> None:
    """Sends `first` to all our descendants, and SIGKILL to those that outlive it."""
    alive: list[psutil.Process] = []
    for how in (first, signal.SIGKILL, signal.SIGKILL):  # a process may fork while it is being ended
        alive = [*alive, *psutil.Process().children(recursive=True)]
        for process in alive:
            with suppress(psutil.Error):
                process.send_signal(how)
        _, alive = psutil.wait_procs(alive, GRACE)


if __name__ == "__main__":
    main()
