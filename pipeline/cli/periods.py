"""The values of `--since` and `--until`: an age such as `30d`, a date, a time or `all`.

Each becomes milliseconds since 1970. Dates, and times that name no zone, are in UTC, like the days
that `usage` reports.
"""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

import click

from opencode_rx.events.times import to_millis

_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_FORMS = "an age (30d, 12h), a date (2026-03-01), a time (2026-03-01T09:00Z) or `all`"
_DAY = 86_400_000


def _option_type(*, ends_period: bool) -> Callable[[str], int]:
    def when(text: str) -> int:  # `--help` shows this name
        try:
            return _millis(text.strip(), ends_period)
        except (ValueError, OverflowError):
            raise click.BadParameter(f"{text!r} is not {_FORMS}.") from None

    return when


def _millis(text: str, ends_period: bool) -> int:
    if text.lower() == "all":
        return to_millis(date.max) if ends_period else 0
    age = _AGE.fullmatch(text)
    if age:
        return to_millis(datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])}))
    if len(text) <= len("YYYY-MM-DD"):  # a period includes the whole of its last day
        return to_millis(date.fromisoformat(text)) + (_DAY if ends_period else 0)
    time = datetime.fromisoformat(text)
    return to_millis(time.replace(tzinfo=time.tzinfo or UTC))


SINCE = _option_type(ends_period=False)
UNTIL = _option_type(ends_period=True)
