"""The values of `--since` and `--until`."""

import re
from datetime import UTC, date, datetime, timedelta

import click

from opencode_rx.events.times import to_millis

_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAY = 86_400_000


class _When(click.ParamType):
    """Converts an age such as `30d`, a date, a time or `all` to milliseconds since 1970.

    Dates, and times that name no zone, are in UTC, like the days that `usage` reports.
    """

    name = "when"

    def __init__(self, *, ends_period: bool) -> None:
        self._ends_period = ends_period

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return self._millis(value.strip())
        except (ValueError, OverflowError):
            expected = "an age (30d, 12h), a date (2026-03-01), a time (2026-03-01T09:00Z) or `all`"
            self.fail(f"{value!r} is not {expected}.", param, ctx)

    def _millis(self, text: str) -> int:
        if text.lower() == "all":
            return to_millis(date.max) if self._ends_period else 0
        age = _AGE.fullmatch(text)
        if age:
            return to_millis(datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: float(age[1])}))
        if len(text) <= len("YYYY-MM-DD"):  # a period includes the whole of its last day
            return to_millis(date.fromisoformat(text)) + (_DAY if self._ends_period else 0)
        time = datetime.fromisoformat(text)
        return to_millis(time.replace(tzinfo=time.tzinfo or UTC))


SINCE = _When(ends_period=False)
UNTIL = _When(ends_period=True)
