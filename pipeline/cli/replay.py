import sys
from collections import deque

import click
from reactivex.operators import do_action

from opencode_rx import Event, from_file, operators as op
from opencode_rx.cli.output import json_option, output, until_interrupted
from opencode_rx.cli.storing import store_options, store_sinks
from opencode_rx.rx.drain import drain
from opencode_rx.terminal import one_line


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--session", metavar="ID", help="Only this session and its subagents.")
@json_option
@store_options
def replay(file: str, session: str | None, as_json: bool, store: str | None, stream: str | None) -> None:
    """Play FILE, a recording of the event stream of OpenCode 1.x or 2.x. `-` is standard input."""
    frames = from_file(sys.stdin.buffer if file == "-" else file, origin="recording")
    events = (frames.pipe(op.for_session(session)) if session else frames).pipe(op.standard())
    seen: deque[Event] = deque(maxlen=1)

    async def play() -> None:
        async with store_sinks(store, stream) as more:
            await drain(events.pipe(do_action(seen.append)), output(as_json), *more)

    until_interrupted(play())
    if not seen:
        click.echo(one_line(f"The recording has no events{f' of {session}' if session else ''}."), err=True)
