"""What a command writes to standard output."""

import click

from opencode_rx import sinks
from opencode_rx.sink import Sink

json_option = click.option("--json", "as_json", is_flag=True, help="One event a line, and nothing else.")


def output(as_json: bool) -> Sink:
    return sinks.JsonLines() if as_json else sinks.Console()
