"""What happened in a tree of sessions, in a form that can be compared."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Self

from attrs import Factory, define, evolve, frozen

from opencode_rx.events import types as e
from opencode_rx.events.content import Status
from opencode_rx.events.usage import Usage


@frozen
class Used:
    """A finished tool call. `output` is None if it failed."""

    name: str
    input: dict[str, Any]
    output: str | None


@define
class Account:
    """All that one session did, over all its turns."""

    task_id: str | None = None  # of the call that ran it, if it is a subagent
    prompts: list[str] = Factory(list)  # what a person typed
    text: str = ""
    thinking: str = ""
    tools: dict[str, Used] = Factory(dict)
    asks: dict[str | None, str] = Factory(dict)  # the decision, by tool call
    todos: list[tuple[str, str]] | None = None
    spent: dict[str, Usage] = Factory(dict)  # by purpose
    statuses: list[Status] = Factory(list)

    def spend(self, purpose: str, usage: Usage) -> None:
        """Adds a model call. The cost is rounded, so that the order of the calls makes no difference."""
        if not usage.tokens:
            return
        total = self.spent[purpose] + usage if purpose in self.spent else usage
        self.spent[purpose] = evolve(total, cost_usd=total.cost_usd and round(total.cost_usd, 9))


@frozen
class Truth:
    """What happened in some sessions: an account of each, by id. Equal truths tell the same story."""

    sessions: dict[str, Account]

    @classmethod
    def of(cls, events: Iterable[e.Event]) -> Self:
        """Sums up what `events` say happened."""
        sessions: dict[str, Account] = defaultdict(Account)
        uses: dict[str, e.ToolUse] = {}
        asks: dict[str, str | None] = {}
        for event in events:
            if event.session_id is None:
                continue
            account = sessions[event.session_id]
            match event:
                case e.UserMessage() if not event.synthetic:
                    account.prompts.append(event.text)
                case e.TextDelta():
                    account.text += event.text
                case e.Thinking():
                    account.thinking += event.text
                case e.ToolUse():
                    uses[event.tool_use_id] = event
                case e.ToolResult():
                    use, output = uses[event.tool_use_id], None if event.is_error else event.output
                    account.tools[use.tool_use_id] = Used(use.tool_name, use.input, output)
                case e.ApprovalRequested() | e.UserInputRequest():
                    asks[event.request_id] = event.tool_use_id
                    account.asks[event.tool_use_id] = "open"
                case e.ApprovalSettled() | e.UserInputSettled():
                    account.asks[asks[event.request_id]] = event.decision
                case e.TodoListUpdated():
                    account.todos = [(item.content, item.status) for item in event.items]
                case e.UsageEvent():
                    account.spend(event.purpose, event.usage)
                case e.SubagentCompleted():
                    child = sessions[event.child_session_id]
                    child.task_id = event.task_id
                    child.statuses.append(event.status)
                case e.Result():
                    account.statuses.append(event.status)
        return cls(dict(sessions))
