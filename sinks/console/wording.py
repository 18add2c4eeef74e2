"""The words that the console prints for each event. The transcript then makes them safe for a terminal."""

import json
from collections.abc import Iterator
from typing import Any, assert_never

from opencode_rx.events import types as ev
from opencode_rx.events.content import FileChange
from opencode_rx.events.usage import Usage

Phrase = tuple[str, str, str]  # a mark, its text, and a rich style for the mark

_BRIEF = 120  # the most characters of a text that is shortened to one line
_FILES = 20  # the most changed files that are listed
_SUBJECTS = ("command", "pattern", "filePath", "path", "url", "query", "code")
_HAVE_OWN_EVENTS = {"task", "subagent", "todowrite", "question", "skill"}
_TODOS = {"completed": ("☑", "green"), "in_progress": ("▸", "yellow"), "cancelled": ("☒", "dim")}


def phrases(event: ev.Event) -> Iterator[Phrase]:
    """Yields the lines for an event, apart from streamed text and the tree of subagents."""
    match event:
        case ev.UserMessage():
            yield from _user_message(event)
        case ev.ToolUse():
            if event.tool_name not in _HAVE_OWN_EVENTS:
                subject = brief(event.target) if event.target else _subject(event.input)
                yield "●", f"{event.tool_name} {subject}", "cyan"
        case ev.ToolResult():
            if event.is_error or event.tool_name not in _HAVE_OWN_EVENTS:
                yield from _tool_result(event)
        case ev.Custom():
            data = (
                "" if event.data is None else brief(json.dumps(event.data, ensure_ascii=False, default=repr))
            )
            yield "◆", f"{event.name} {data}".rstrip(), "blue"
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
            yield from _changes(event.changes or ())
            why = brief(event.error.message) if event.error else None
            yield outcome(event.status, spend(event.usage), _duration(event.duration_ms), why)
        case ev.TextDelta() | ev.Thinking() | ev.ToolOutput():
            pass  # the transcript streams these
        case ev.SubagentLinked() | ev.SubagentStarted() | ev.SubagentCompleted():
            pass  # the transcript draws these as a tree
        case ev.TurnStarted() | ev.StepStarted() | ev.ToolInputStarted() | ev.AssistantMessage():
            pass
        case ev.UsageEvent() | ev.Title() | ev.UnknownEvent():
            pass
        case _:
            assert_never(event)


def outcome(status: str, *details: str | None) -> Phrase:
    """Returns the line that says how a turn or a subagent ended."""
    mark, style = ("✓", "bold green") if status == "completed" else ("✗", "bold red")
    return mark, joined(status, *details), style


def spend(usage: Usage) -> str:
    """Puts tokens and cost into words. A cost that is unknown is never shown as zero."""
    if usage.cost_usd is None:
        return joined(f"{usage.tokens:,} tokens" if usage.tokens else None, "cost unknown")
    cost = f"${usage.cost_usd:,.4f}"
    return joined(f"{usage.tokens:,} tokens", cost if usage.complete else f"at least {cost}")


def joined(*parts: str | None) -> str:
    """Joins the parts that are not empty."""
    return " · ".join(filter(None, parts))


def brief(text: str) -> str:
    """Returns the start of `text`, on one line."""
    head = " ".join(text[: 4 * _BRIEF].split())
    return head if len(head) <= _BRIEF and len(text) <= 4 * _BRIEF else head[:_BRIEF] + "…"


def _duration(milliseconds: int | None) -> str | None:
    """Puts a duration into words, if it is long enough to be worth a mention."""
    if milliseconds is None or milliseconds < 1000:
        return None
    if milliseconds < 60_000:
        return f"{milliseconds / 1000:.1f} s"
    minutes, seconds = divmod(milliseconds // 1000, 60)
    return f"{minutes} min {seconds} s"


def _user_message(event: ev.UserMessage) -> Iterator[Phrase]:
    """A person's own words are printed whole. A subagent's brief and OpenCode's own notes get one line."""
    if event.synthetic or event.session_id != event.root_session_id:
        yield ">", brief(event.text), "dim"
    else:
        yield ">", event.text.strip(), "bold"
    if event.files:
        yield " ", brief("with " + ", ".join(event.files)), "dim"


def _changes(changes: tuple[FileChange, ...]) -> Iterator[Phrase]:
    for change in changes[:_FILES]:
        lines = None if change.additions is None else f"+{change.additions} -{change.deletions or 0}"
        yield "  ±", joined(brief(change.path), change.status, lines), "yellow"
    if len(changes) > _FILES:
        yield "  ±", f"and {len(changes) - _FILES:,} more files", "yellow"


def _subject(input: dict[str, Any]) -> str:
    """Returns the argument that best says what a call is about, or else all of them."""
    for key in _SUBJECTS:
        if isinstance(input.get(key), str):
            return brief(input[key])
    return brief(json.dumps(input, ensure_ascii=False)) if input else ""


def _tool_result(event: ev.ToolResult) -> Iterator[Phrase]:
    for call in event.calls:
        yield "  ✗" if call.is_error else "  ●", f"{call.tool_name} {_subject(call.input)}", "dim"
    output = event.output.strip()
    more = output.count("\n")
    said = brief(output.partition("\n")[0]) or "no output"
    if more:
        said += " (+1 line)" if more == 1 else f" (+{more:,} lines)"
    name = f"{event.tool_name} (exit {event.exit_code})" if event.exit_code else event.tool_name
    text = joined(f"{name}: {said}", _duration(event.duration_ms))
    if event.is_error or event.exit_code:
        yield "  ✗", text, "red"
    else:
        yield "  ↳", text, "dim"


def _ask(event: ev.Ask | ev.Settled) -> Iterator[Phrase]:
    match event:
        case ev.ApprovalRequested():
            yield "?", f"{event.action} needs approval: {', '.join(event.resources)}", "bold magenta"
            yield from _changes(event.changes or ())
        case ev.UserInputRequest():
            for question in event.questions:
                options = " / ".join(option.label for option in question.options)
                yield "?", question.text + (f" ({options})" if options else ""), "bold magenta"
        case ev.ApprovalSettled():
            yield "  ↳", joined(event.decision, event.decided_by, event.reason), "magenta"
        case ev.UserInputSettled():
            answers = (", ".join(a) if isinstance(a, list) else str(a) for a in event.answers.values())
            yield "  ↳", joined(event.decision, event.decided_by, *answers), "magenta"
