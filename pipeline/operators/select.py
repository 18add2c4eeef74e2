"""Ways to pick from a stream of events."""

from typing import Any, TypeVar, overload

from reactivex import GroupedObservable, operators as rx

from opencode_rx.events.types import BaseEvent, Event, Result, SubagentCompleted
from opencode_rx.rx.stage import Operator

T = TypeVar("T")


@overload
def of_type(*kinds: type[T]) -> Operator[Any, T]: ...
@overload
def of_type(*kinds: type | str) -> Operator[Any, Any]: ...
def of_type(*kinds: type | str) -> Operator[Any, Any]:
    """The events or frames of these classes, or with these `type` names."""
    classes = tuple(kind for kind in kinds if not isinstance(kind, str))
    names = {kind for kind in kinds if isinstance(kind, str)}
    return rx.filter(lambda item: isinstance(item, classes) or getattr(item, "type", None) in names)


def until_result() -> Operator[T, T]:
    """Completes after the first `result`."""
    return rx.take_while(lambda event: not isinstance(event, Result), inclusive=True)


def root_only() -> Operator[T, T]:
    """Leaves out what subagents produce. Their start and end belong to the root, and stay."""
    return rx.filter(
        lambda event: not isinstance(event, BaseEvent) or event.session_id == event.root_session_id
    )


def by_subagent() -> Operator[Event, GroupedObservable[str | None, Event]]:
    """A group for each `subagent_task_id`, ending with its `subagent_completed`. The root's key is None."""

    def key(event: Event) -> str | None:
        return (
            event.task_id
            if isinstance(event, SubagentCompleted)
            else getattr(event, "subagent_task_id", None)
        )

    return rx.group_by_until(key, None, lambda group: group.pipe(of_type(SubagentCompleted)))
