"""Operators that pick events from a stream, or sort them into groups."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar, overload

import reactivex
from reactivex import GroupedObservable, Observable, Subject, operators as rx

from opencode_rx.events.types import BaseEvent, Event, Result, SubagentCompleted
from opencode_rx.rx.stage import Operator

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")

OPEN_GROUPS = 20_000  # how many sessions `by_session` keeps a group open for


@overload
def of_type(a: type[A], /) -> Operator[Any, A]: ...
@overload
def of_type(a: type[A], b: type[B], /) -> Operator[Any, A | B]: ...
@overload
def of_type(a: type[A], b: type[B], c: type[C], /) -> Operator[Any, A | B | C]: ...
@overload
def of_type(a: type[A], b: type[B], c: type[C], d: type[D], /) -> Operator[Any, A | B | C | D]: ...
@overload
def of_type(*kinds: type | str) -> Operator[Any, Any]: ...
def of_type(*kinds: type | str) -> Operator[Any, Any]:
    """Keeps the events or frames that are of one of these classes, or have one of these `type` names.

    Example:
        run.events.pipe(op.of_type(oc.ToolUse, oc.ToolResult))
    """
    classes = tuple(kind for kind in kinds if not isinstance(kind, str))
    names = {kind for kind in kinds if isinstance(kind, str)}
    return rx.filter(lambda item: isinstance(item, classes) or getattr(item, "type", None) in names)


def until_result() -> Callable[[Observable[T]], Observable[T]]:
    """Passes events on up to and including the first `result`, and then completes."""
    return rx.take_while(lambda event: not isinstance(event, Result), inclusive=True)


def root_only() -> Callable[[Observable[T]], Observable[T]]:
    """Leaves out what subagents produce. Their start and end belong to the root session, and stay."""
    return rx.filter(
        lambda event: not isinstance(event, BaseEvent) or event.session_id == event.root_session_id
    )


def by_subagent() -> Operator[Event, GroupedObservable[str | None, Event]]:
    """Groups events by their `subagent_task_id`, which is None for the root session.

    A subagent's group ends with its `subagent_completed`.
    """

    def key(event: Event) -> str | None:
        if isinstance(event, SubagentCompleted):
            return event.task_id
        return getattr(event, "subagent_task_id", None)

    return rx.group_by_until(key, None, lambda group: group.pipe(of_type(SubagentCompleted)))


def by_session() -> Operator[Event, GroupedObservable[str | None, Event]]:
    """Groups events by their `root_session_id`, so that a group has all turns and subagents of a session.

    Warnings about the whole stream have the key None. To keep a collector's memory flat, the group that has
    been silent longest completes once 20,000 are open. If its session speaks again, it gets a new group.

    Example:
        events.pipe(op.by_session(), rx.flat_map(lambda group: group.pipe(my_operator())))
    """

    def apply(source: Observable[Event]) -> Observable[GroupedObservable[str | None, Event]]:
        return reactivex.defer(lambda _: source.pipe(_session_groups()))

    return apply


def _session_groups() -> Operator[Event, GroupedObservable[str | None, Event]]:
    """Returns the operator for one subscription of `by_session`."""
    closers: OrderedDict[str | None, Subject[None]] = OrderedDict()  # the longest silent comes first

    def key(event: Event) -> str | None:
        session_id: str | None = getattr(event, "root_session_id", None)
        if session_id in closers:
            closers.move_to_end(session_id)
            return session_id
        if len(closers) == OPEN_GROUPS:
            closers.popitem(last=False)[1].on_next(None)
        closers[session_id] = Subject()
        return session_id

    return rx.group_by_until(key, None, lambda group: closers[group.key])
