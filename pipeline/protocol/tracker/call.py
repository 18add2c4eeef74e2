"""One tool call, and the child session that it may run."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from opencode_rx.events.content import Block, InnerCall, ToolResultBlock, ToolUseBlock
from opencode_rx.events.types import SkillInvoked, SubagentLinked, ToolInputStarted, ToolResult, ToolUse
from opencode_rx.protocol.dialect import text, todos

if TYPE_CHECKING:
    from opencode_rx.protocol.tracker.session import Session
    from opencode_rx.protocol.tracker.step import Step

# `refused` is a no with a message, after which the model goes on; `declined` is a plain no.
Outcome = Literal["ok", "failed", "aborted", "refused", "declined"]


class Task(NamedTuple):
    """What a delegating call asks for."""

    agent: str | None
    description: str | None
    prompt: str | None
    resumes: str | None
    background: bool


class Call:
    __slots__ = ("_step", "blocks", "child", "done", "id", "input", "message_id", "name", "session", "task")

    def __init__(self, step: "Step", id: str, name: str) -> None:
        self._step = step
        self.session, self.message_id = step.session, step.id
        self.id = id
        self.name = name
        self.input: dict[str, Any] | None = None
        self.task: Task | None = None
        self.child: Session | None = None
        self.done = False
        self.blocks: list[Block] = []
        self.session.emit(ToolInputStarted, id, name)

    def use(self, input: dict[str, Any], task: Task | None = None, name: str | None = None) -> None:
        if self.input is None:
            self.input, self.task, self.name = input, task, name or self.name
            self.blocks.append(ToolUseBlock(self.id, self.name, input))
            self.session.emit(ToolUse, self.id, self.name, input)

    def link(self, child_id: str | None) -> None:
        task, session = self.task, self.session
        if child_id and task and not self.child and not self.done:
            child = session.sessions.get(child_id)
            child.describe(session.id, None)
            if child.parent is session:
                self.child = child
                session.emit(SubagentLinked, self.id, child_id, task.agent, task.description, task.background)
                child.assign(self.id)
                if task.background:
                    self.detach()

    def detach(self) -> None:
        """The child runs on in the background, and the parent's turn does not wait for it."""
        if self.child:
            self.session.background[self.child] = self.id

    def look_for_child(self) -> None:
        """For when the link was never sent, or fell into a gap. Only a match with no rival counts."""
        if self.task and not self.child:
            found = [child for child in self.session.unlinked if self._fits(child)]
            if len(found) == 1 and sum(call._fits(found[0]) for call in self.session.calls.values()) == 1:
                self.link(found[0].id)

    def _fits(self, child: "Session") -> bool:
        task = self.task
        if not task or self.child:
            return False
        if task.resumes == child.id:
            return True
        titled = not child.title or child.title.startswith(task.description or "")
        return titled and bool(task.prompt) and f"\n{child.prompt}".endswith(f"\n{task.prompt}")

    def finish(
        self,
        outcome: Outcome,
        output: str,
        metadata: dict[str, Any] | None = None,
        calls: tuple[InnerCall, ...] = (),
    ) -> None:
        if self.done:
            return
        session, metadata, failed = self.session, metadata or {}, outcome != "ok"
        self.use({})
        self.look_for_child()
        self.done = True
        session.calls.pop(self.id, None)
        if failed and self.child:
            session.background.pop(self.child, None)
        if self.child and self.child not in session.background:
            self.child.wind_up()
        if outcome == "declined" and session.turn:
            session.turn.refused = True
        session.asks.infer(self.id, outcome, metadata)
        code = metadata.get("exit")
        self.blocks.append(ToolResultBlock(self.id, output, failed))
        if not failed:
            self._effects(metadata)
        session.emit(
            ToolResult, self.id, self.name, output, failed, code if type(code) is int else None, calls
        )

    def _effects(self, metadata: dict[str, Any]) -> None:
        if self.name == "skill":
            self.session.emit(SkillInvoked, text(self.input, "name") or text(self.input, "id") or "", self.id)
        elif self.name == "todowrite":
            items = todos(metadata.get("todos"))
            if items is not None and items not in self._step.todos:  # 1.x has announced it, but for a gap
                self._step.todos.clear()  # so that a later call's list is announced again, after this one
                self.session.plan(items)
