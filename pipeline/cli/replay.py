"""`opencode-rx replay`: plays a file, or a session of this machine."""

import sys
from collections import deque

import click
from reactivex import Observable
from reactivex.operators import do_action

import opencode_rx as oc
from opencode_rx import Event, Frame, operators as op
from opencode_rx.cli.output import json_option, output, until_interrupted
from opencode_rx.cli.storing import store_options, store_sinks
from opencode_rx.sinks.drain import drain
from opencode_rx.terminal import one_line


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--session", metavar="ID", help="Only this session and its subagents.")
@json_option
@store_options
def replay(
    file: str | None, session: str | None, as_json: bool, store: str | None, stream: str | None
) -> None:
    """Play FILE, or with only --session, that session from OpenCode's history on this machine.

    FILE is a recording of the event stream, or the output of `opencode export`, of `opencode run
    --format json` or of our own --json. `-` is standard input.
    """
    events = _frames(file, session).pipe(op.standard())
    seen: deque[Event] = deque(maxlen=1)

    async def play() -> None:
        async with store_sinks(store, stream) as more:
            await drain(events.pipe(do_action(seen.append)), output(as_json), *more)

    until_interrupted(play())
    if not seen:
        subject = "The history" if file is None else "The recording"
        click.echo(one_line(f"{subject} has no events{f' of {session}' if session else ''}."), err=True)


def _frames(file: str | None, session: str | None) -> Observable[Frame]:
    if file is None:
        if not session:
            raise click.UsageError("Give a FILE, or --session with an id that `opencode-rx sessions` lists.")
        return oc.from_history(session=session)
    frames = oc.from_file(sys.stdin.buffer if file == "-" else file, origin="recording")
    return frames.pipe(op.for_session(session)) if session else frames
