"""One turn at the command line: its output, its asks, and Ctrl-C."""

import asyncio
import signal
from typing import Any

from opencode_rx.cli.asking import Asker, attended
from opencode_rx.client.server import Server
from opencode_rx.sinks.base import Sink
from opencode_rx.sinks.drain import drain


async def play(server: Server, prompt: str, output: Sink, *more: Sink, **options: Any) -> int:
    """Runs one turn into the sinks, and returns the exit status.

    A first signal aborts the turn, which then ends with its result as usual. A second has its default effect.
    """
    if attended():
        output = asker = Asker(output)
        options |= {"on_approval": asker.approve, "on_question": asker.answer}
    run = server.run(prompt, **options)
    loop = asyncio.get_running_loop()
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under `nohup`
        signals.append(signal.SIGHUP)
    aborts: dict[int, asyncio.Task[None]] = {}

    def release() -> None:
        for number in signals:
            loop.remove_signal_handler(number)

    def interrupt(number: int) -> None:
        release()
        aborts[number] = loop.create_task(run.abort())

    for number in signals:
        loop.add_signal_handler(number, interrupt, number)
    try:
        await drain(run.events, output, *more)
    except Exception:
        await run.abort()  # no one would see the rest, or answer its asks
        raise
    finally:
        release()
    for caught, aborting in aborts.items():
        await aborting
        return 128 + caught
    return int((await run).status != "completed")
