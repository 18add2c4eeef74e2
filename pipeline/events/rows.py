"""The rows of the two reports, sessions and spend, and the queries that select them.

A store, a server and OpenCode's own database all answer with these rows. Times are milliseconds
since 1970.
"""

import re
from collections.abc import Iterable
from datetime import datetime, tzinfo
from typing import Any, Literal, get_args

from attrs import Attribute, field, frozen

from opencode_rx.errors import OptionError
from opencode_rx.events.content import Status
from opencode_rx.events.usage import Usage

SessionStatus = Literal["idle", "running", "waiting", Status]
SessionSort = Literal["last", "started", "cost", "title", "project", "origin", "status"]
SpendGroup = Literal["day", "model", "project", "origin", "session", "subagent"]

_LONGEST_PAGE = 10_000
_LARGEST = 2**62
_SPECIAL = re.compile(r"[\x00-\x1f%/]")
_CONTROLS = re.compile(r"[\x00-\x1f]")


@frozen
class SessionRow:
    """A root session in a list. Its `usage` covers its subagents too.

    `project` is the session's directory. `status` is `waiting` while an ask is open, `running` during
    a turn, and otherwise that of the last result. `logs` says where a store has the session's events:
    each stream's name, with the cursor to read after.
    """

    id: str
    title: str | None
    project: str | None
    origin: str
    started: int | None
    last: int | None
    status: SessionStatus
    usage: Usage
    logs: tuple[tuple[str, int], ...] = ()


@frozen
class SessionPage:
    """One page of sessions. Pass `next` as `after` to get the next page; it is None on the last."""

    rows: list[SessionRow]
    next: str | None = None


@frozen
class SpendRow:
    """The model calls of one group, such as `{"day": "2027-01-04"}`. A value that is unknown is None."""

    group: dict[str, str | None]
    calls: int
    usage: Usage


def _require(holds: bool, name: str, expected: str, value: object) -> None:
    if not holds:
        raise OptionError(f"`{name}` is {expected}, not {value!r:.60}.")


def _time(_: object, option: "Attribute[Any]", value: object) -> None:
    holds = value is None or (type(value) is int and abs(value) <= 2**53)
    _require(holds, option.name, "a whole number of milliseconds since 1970", value)


def _text(_: object, option: "Attribute[Any]", value: object) -> None:
    holds = value is None or (isinstance(value, str) and value.encode(errors="replace").decode() == value)
    _require(holds, option.name, "valid text", value)


def _one_of(name: str, value: object, choices: Any) -> None:
    _require(value in get_args(choices), name, f"one of {', '.join(get_args(choices))}", value)


def escaped(name: str) -> str:
    """Returns a name as part of a key, with its slashes and control characters percent-encoded."""
    if name.isidentifier():  # as every id of OpenCode's is
        return name
    return _SPECIAL.sub(lambda found: f"%{ord(found[0]):02X}", name)


def sortable_number(number: int | None) -> str:
    """Returns text that sorts as the number does. None comes first."""
    if number is None:
        return "0" * 16
    if abs(number) > _LARGEST:
        number = max(-_LARGEST, min(number, _LARGEST))
    return f"{number + 2**63:x}"  # always 16 digits


def sortable_text(text: str | None) -> str:
    """Returns text that sorts as `text` does in any letter case, with an end mark so that more can follow."""
    start = (text or "")[:200].casefold()
    return (start if start.isprintable() else _CONTROLS.sub(" ", start)) + "\x1f"


def position(row: SessionRow, sort: SessionSort) -> str:
    """Returns text that sorts as the row does. Ties go by the last activity, and then by the id."""
    tie = sortable_number(row.last) + escaped(row.id)
    if sort == "last":
        return tie
    if sort == "started":
        return sortable_number(row.started) + escaped(row.id)
    if sort == "cost":
        cost = row.usage.cost_usd
        return sortable_number(None if cost is None else round(min(cost, 1e9) * 1e9)) + tie
    return sortable_text(getattr(row, sort)) + tie


@frozen(kw_only=True)
class SessionQuery:
    """Which sessions to list, and in what order. The default is the 50 that were active last.

    `search` is words that must all occur, in any letter case, in the title, project, origin or id.
    `since` and `until` select by the last activity: from `since` up to, but not including, `until`.
    """

    sort: SessionSort = "last"
    descending: bool = True
    status: SessionStatus | None = None
    project: str | None = field(default=None, validator=_text)
    origin: str | None = field(default=None, validator=_text)
    search: str | None = field(default=None, validator=_text)
    since: int | None = field(default=None, validator=_time)
    until: int | None = field(default=None, validator=_time)
    limit: int = 50
    after: str | None = field(default=None, validator=_text)

    def __attrs_post_init__(self) -> None:
        _one_of("sort", self.sort, SessionSort)
        if self.status is not None:
            _one_of("status", self.status, SessionStatus)
        fits = type(self.limit) is int and 0 < self.limit <= _LONGEST_PAGE
        _require(fits, "limit", f"a whole number from 1 to {_LONGEST_PAGE:,}", self.limit)

    def matches(self, row: SessionRow) -> bool:
        """Tells whether the row passes every filter, and comes after the cursor."""
        exact = (self.status, row.status), (self.project, row.project), (self.origin, row.origin)
        if any(wanted not in (None, found) for wanted, found in exact):
            return False
        if not (_within(row.last, self.since, self.until) and self._is_ahead(row)):
            return False
        if not self.search:
            return True
        text = f"{row.title or ''} {row.project or ''} {row.origin} {row.id}".casefold()
        return all(word in text for word in self.search.casefold().split())

    def page(self, rows: Iterable[SessionRow]) -> SessionPage:
        """Filters and sorts `rows`, and returns the page that the query asks for."""
        found = {position(row, self.sort): row for row in rows if self.matches(row)}
        places = sorted(found, reverse=self.descending)
        shown = places[: self.limit]
        return SessionPage([found[place] for place in shown], shown[-1] if len(places) > self.limit else None)

    def _is_ahead(self, row: SessionRow) -> bool:
        if self.after is None:
            return True
        place = position(row, self.sort)
        return place < self.after if self.descending else place > self.after


def _groups(by: SpendGroup | Iterable[SpendGroup]) -> tuple[SpendGroup, ...]:
    _require(isinstance(by, Iterable), "by", "a list of names", by)
    groups: tuple[Any, ...] = (by,) if isinstance(by, str) else tuple(dict.fromkeys(by))
    for name in groups:
        _one_of("by", name, SpendGroup)
    return groups


@frozen(kw_only=True)
class SpendQuery:
    """Which model calls to sum, and how to group them. With `by=()`, all are one group.

    The period runs from `since` up to, but not including, `until`. Days are those of the time zone
    `zone`, which by default is this machine's.
    """

    by: tuple[SpendGroup, ...] = field(default=("day",), converter=_groups)
    since: int | None = field(default=None, validator=_time)
    until: int | None = field(default=None, validator=_time)
    zone: tzinfo | None = None

    def __attrs_post_init__(self) -> None:
        _require(isinstance(self.zone, tzinfo | None), "zone", "a `datetime.tzinfo`", self.zone)

    def covers(self, time: int | None) -> bool:
        """Tells whether a call at `time` is in the period. One with no time is only in an unbounded one."""
        return _within(time, self.since, self.until)

    def day(self, time: int | None) -> str | None:
        """Returns the date at `time` as YYYY-MM-DD, or None for a time that no calendar has."""
        if time is None:
            return None
        try:
            return datetime.fromtimestamp(time // 1000, self.zone).date().isoformat()
        except (OverflowError, ValueError, OSError):
            return None


def _within(time: int | None, since: int | None, until: int | None) -> bool:
    if time is None:
        return since is None and until is None
    return (since is None or since <= time) and (until is None or time < until)
