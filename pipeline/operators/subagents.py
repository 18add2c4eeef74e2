"""The start and the end of each subagent, and the task id on its events."""

from attrs import define, evolve

from opencode_rx.events.content import Scope, Status
from opencode_rx.events.types import (
    ApprovalRequested,
    ApprovalSettled,
    BaseEvent,
    Delta,
    Event,
    SubagentCompleted,
    SubagentLinked,
    SubagentStarted,
    ToolResult,
    TurnEnded,
    TurnStarted,
    UserInputRequest,
    UserInputSettled,
    WarningEvent,
)
from opencode_rx.rx.bounded import Recent
from opencode_rx.rx.stage import Handler, Operator, Routes, Stage, on, operator

HOLD_LIMIT = 50_000  # events, after which we stop waiting for links
Key = tuple[str, str | None]  # the origin and the session


def attribute_subagents() -> Operator[Event, Event]:
    """Brackets each subagent's events with `subagent_started` and `subagent_completed`.

    Some releases name the call that runs a child only after the child has spoken. Its events are then held
    until that is known, so that each has its `subagent_task_id`. Asks are never held, since the turn waits
    for their answers.
    """
    return operator(AttributeSubagents)


@define
class _Task:
    """A subagent that has started and not completed."""

    link: SubagentLinked
    succeeded: bool = False


class AttributeSubagents(Stage):
    def __init__(self, out: Routes) -> None:
        super().__init__(out)
        self._tasks: dict[Key, dict[str, _Task]] = {}  # open ones, by parent and task id
        self._parents: dict[Key, Key] = {}
        self._held: dict[Key, list[BaseEvent]] = {}  # a held child's descendants share its list
        self._count = 0  # of held events
        self._unclaimed: Recent[Key, None] = Recent(4096)  # children that we no longer wait for

    def route(self, kind: type) -> Handler:
        """Lets deltas bypass this stage while it holds nothing.

        The tracker asks for a route once for each part. If that part's deltas must be held, the start of its
        step is held already, so the answer stays right for as long as the part lasts.
        """
        if issubclass(kind, Delta) and not self._held:
            return self.out[kind]
        return super().route(kind)

    @on(BaseEvent)
    def _any(self, event: BaseEvent) -> None:
        scope = event.scope
        if scope.session_id == scope.root_session_id or not self._hold(event):
            self.out[type(event)](event)

    @on(ApprovalRequested, ApprovalSettled, UserInputRequest, UserInputSettled)
    def _ask(self, event: BaseEvent) -> None:
        self.emit(event)

    @on(TurnStarted)
    def _started(self, event: TurnStarted) -> None:
        if event.session_id == event.root_session_id:
            self.emit(event)

    @on(SubagentLinked)
    def _linked(self, link: SubagentLinked) -> None:
        parent, child = _key(link.scope), (link.origin, link.child_session_id)
        if self._hold(link):
            if parent in self._held:
                self._held.setdefault(child, self._held[parent])
            return
        self._tasks.setdefault(parent, {})[link.task_id] = _Task(link)
        self._parents[child] = parent
        self._unclaimed.pop(child, None)
        fields = link.task_id, link.child_session_id, link.agent, link.description, link.background
        self.emit(SubagentStarted(link.scope, link.time, *fields))
        self._release(child, link.task_id)

    @on(ToolResult)
    def _result(self, event: ToolResult) -> None:
        if not self._hold(event):
            task = self._tasks.get(_key(event.scope), {}).get(event.tool_use_id)
            if task:
                task.succeeded = not event.is_error
            self.emit(event)

    @on(TurnEnded)
    def _ended(self, event: TurnEnded) -> None:
        if self._hold(event):
            return
        key, is_root = _key(event.scope), event.session_id == event.root_session_id
        if is_root:
            self._give_up(key)
        for task in list(self._tasks.get(key, {}).values()):
            if task.link.task_id not in event.background:  # we saw no turn of its child
                stopped: Status = "aborted" if event.status == "aborted" else "failed"
                self._complete(task, event, "completed" if task.succeeded else stopped)
        if is_root:
            self.emit(event)
            return
        for task in list(self._tasks.get(self._parents.get(key, key), {}).values()):
            if task.link.child_session_id == event.session_id:
                self._complete(task, event, event.status)

    def _complete(self, task: _Task, cause: BaseEvent, status: Status) -> None:
        link, parent = task.link, _key(task.link.scope)
        self._parents.pop((link.origin, link.child_session_id), None)
        del self._tasks[parent][link.task_id]
        if not self._tasks[parent]:
            del self._tasks[parent]
        self.emit(SubagentCompleted(link.scope, cause.time, link.task_id, link.child_session_id, status))

    def _hold(self, event: BaseEvent) -> bool:
        """Keeps an event back if its session has no task id yet, and returns whether it did."""
        scope = event.scope
        if scope.session_id == scope.root_session_id or (scope.subagent_task_id and not self._held):
            return False
        key = _key(scope)
        if key not in self._held and (scope.subagent_task_id or key in self._unclaimed):
            return False
        self._held.setdefault(key, []).append(event)
        self._count += 1
        if self._count > HOLD_LIMIT:
            self._give_up()
        return True

    def _release(self, child: Key, task_id: str | None) -> None:
        """Sends on the events that were held for a child, with its task id."""
        events = self._held.pop(child, None)
        if not events:
            return
        self._held = {key: held for key, held in self._held.items() if held is not events}
        self._count -= len(events)
        scope = evolve(events[0].scope, subagent_task_id=task_id)
        for event in events:
            own = event.session_id == child[1] and not event.subagent_task_id
            self.route(type(event))(evolve(event, scope=scope) if own else event)

    def _give_up(self, root: Key | None = None) -> None:
        """Stops waiting for the links of the children under `root`, or of all, and warns of each."""
        for key, events in list(self._held.items()):
            first = events[0]
            if key in self._held and root in (None, (first.origin, first.root_session_id)):
                self._unclaimed.put(key, None)
                message = f"No tool call is known to have started session {key[1]}."
                self.emit(WarningEvent(first.scope, first.time, "unlinked_subagent", message))
                self._release(key, None)

    def close(self) -> None:
        self._give_up()
        for tasks in list(self._tasks.values()):
            for task in list(tasks.values()):
                self._complete(task, task.link, "failed")


def _key(scope: Scope) -> Key:
    return scope.origin, scope.session_id
