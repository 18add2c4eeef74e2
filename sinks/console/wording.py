"""What the console says for an event. Nothing here is yet safe for a terminal."""

import json
from collections.abc import Iterator
from typing import Any

from opencode_rx.events import types as ev
from opencode_rx.events.usage import Usage

Phrase = tuple[str, str, str]  # a mark, its text, and a rich style for the mark

_BRIEF = 120  # characters
_SUBJECTS = ("command", "pattern", "filePath", "path", "url", "query", "code")
_HAVE_OWN_EVENTS = {"task", "subagent", "todowrite", "question", "skill"}
_TODOS = {"completed": ("☑", "green"), "in_progress": ("▸", "yellow"), "cancelled": ("☒", "dim")}


def phrases(event: ev.Event) -> Iterator[Phrase]:
    match event:
        case ev.ToolUse(tool_name=name) if name not in _HAVE_OWN_EVENTS:
            yield "●", f"{name} {_subject(event.input)}", "cyan"
        case ev.ToolResult(tool_name=name) if event.is_error or name not in _HAVE_OWN_EVENTS:
            yield from _tool_result(event)
        case ev.TodoListUpdated(items=items):
            yield "●", f"todos {sum(item.status == 'completed' for item in items)}/{len(items)}", "cyan"
            for item in items:
                mark, style = _TODOS.get(item.status, ("☐", "dim"))
                yield f"  {mark}", item.content, style
        case ev.SkillInvoked():
            yield "●", f"skill {event.name}", "cyan"
        case ev.Ui():
            yield "●", f"{event.component} {_subject(event.props)}", "cyan"
        case ev.ApprovalRequested() | ev.UserInputRequest() | ev.ApprovalSettled() | ev.UserInputSettled():
            yield from _ask(event)
        case ev.RunStarted():
            yield "", joined(f"OpenCode {event.version}", event.model), "dim"
        case ev.Compaction():
            yield "", "The context was compacted.", "dim"
        case ev.Retry():
            yield "↻", f"retry {event.attempt}: {event.message}", "yellow"
        case ev.WarningEvent():
            yield "!", f"warning: {event.message}", "yellow"
        case ev.ErrorEvent():
            yield "✗", f"error: {event.message}", "red"
        case ev.TurnEnded():
            yield outcome(event.status)
        case ev.Result():
            yield outcome(
                event.status, spend(event.usage), brief(event.error.message) if event.error else None
            )


def outcome(status: str, *details: str | None) -> Phrase:
    mark, style = ("✓", "bold green") if status == "completed" else ("✗", "bold red")
    return mark, joined(status, *details), style


def spend(usage: Usage) -> str:
    """Unknown is never shown as zero."""
    if usage.cost_usd is None:
        return joined(f"{usage.tokens:,} tokens" if usage.tokens else None, "cost unknown")
    return f"{usage.tokens:,} tokens · {'' if usage.complete else 'at least '}${usage.cost_usd:,.4f}"


def joined(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def brief(text: str) -> str:
    """The start of `text`, on one line."""
    head = " ".join(text[: 4 * _BRIEF].split())
    return head if len(head) <= _BRIEF and len(text) <= 4 * _BRIEF else head[:_BRIEF] + "…"


def _subject(input: dict[str, Any]) -> str:
    named = next((input[key] for key in _SUBJECTS if isinstance(input.get(key), str)), None)
    return brief(named or json.dumps(input, ensure_ascii=False)) if input else ""


def _tool_result(event: ev.ToolResult) -> Iterator[Phrase]:
    for call in event.calls:
        yield "  ✗" if call.is_error else "  ●", f"{call.tool_name} {_subject(call.input)}", "dim"
    output = event.output.strip()
    more = output.count("\n")
    said = brief(output.partition("\n")[0]) + (f" (+{more:,} line{'s' * (more > 1)})" if more else "")
    name = f"{event.tool_name} (exit {event.exit_code})" if event.exit_code else event.tool_name
    failed = event.is_error or event.exit_code
    yield "  ✗" if failed else "  ↳", f"{name}: {said or 'no output'}", "red" if failed else "dim"


def _ask(event: ev.Ask | ev.Settled) -> Iterator[Phrase]:
    match event:
        case ev.ApprovalRequested():
            yield "?", f"{event.action} needs approval: {', '.join(event.resources)}", "bold magenta"
        case ev.UserInputRequest():
            for question in event.questions:
                options = " / ".join(option.label for option in question.options)
                yield "?", question.text + (f" ({options})" if options else ""), "bold magenta"
        case ev.ApprovalSettled():
            yield "  ↳", joined(event.decision, event.decided_by, event.reason), "magenta"
        case ev.UserInputSettled():
            answers = (", ".join(a) if isinstance(a, list) else str(a) for a in event.answers.values())
            yield "  ↳", joined(event.decision, event.decided_by, *answers), "magenta"
