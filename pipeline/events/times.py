"""Points in time as users give them, converted to the milliseconds since 1970 that events carry."""

from datetime import UTC, date, datetime, timedelta

from opencode_rx.errors import OptionError

Moment = datetime | date | timedelta | int
"""A datetime, the start of a date in UTC, a timedelta before now, or milliseconds since 1970."""

_EPOCH = datetime.fromtimestamp(0, UTC)


def to_millis(moment: Moment) -> int:
    """Returns `moment` in milliseconds since 1970. A datetime with no zone is in this machine's."""
    millisecond = timedelta(milliseconds=1)
    match moment:
        case datetime():
            return (moment.astimezone(UTC) - _EPOCH) // millisecond
        case date():
            return (moment - _EPOCH.date()) // millisecond
        case timedelta():
            return to_millis(datetime.now(UTC)) - moment // millisecond
        case int() if not isinstance(moment, bool):
            return moment
    raise OptionError(
        f"A time is a datetime, a date, a timedelta before now, or whole milliseconds, not {moment!r:.60}."
    )
