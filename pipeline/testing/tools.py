"""Tool calls for a script. Each takes the name and arguments that the calling OpenCode version expects."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any

from attrs import frozen

from opencode_rx.client.functions.shapes import to_json

NameAndInput = tuple[str, dict[str, Any]]


@frozen
class ToolCall:
    """A call for a `Step` to make, as each version of OpenCode wants it."""

    v1: NameAndInput
    v2: NameAndInput
    is_function: bool = False

    def on(self, major: int, offered: Iterable[str] = ()) -> NameAndInput:
        """Returns the call for that version. A function's full name is found among the `offered` tools."""
        name, input = self.v1 if major == 1 else self.v2
        if self.is_function:
            full_name = re.compile(rf"(app|fn-\d+)_{re.escape(name)}")
            name = next(filter(full_name.fullmatch, offered), f"fn_{name}")
        return name, input


def call(name: str, /, **input: Any) -> ToolCall:
    """Calls any tool, exactly as given."""
    return ToolCall((name, input), (name, input))


def function(name: str, /, **arguments: Any) -> ToolCall:
    """Calls one of a run's `functions`, or one of the engine's application tools."""
    given = name, to_json(arguments)
    return ToolCall(given, given, is_function=True)


def shell(command: str) -> ToolCall:
    """Runs a command line."""
    return ToolCall(("bash", {"command": command}), ("shell", {"command": command}))


def read(path: str | PathLike[str]) -> ToolCall:
    """Reads a file."""
    return _on_file("read", path)


def write(path: str | PathLike[str], content: str) -> ToolCall:
    """Writes a whole file."""
    return _on_file("write", path, content=content)


def edit(path: str | PathLike[str], old: str, new: str) -> ToolCall:
    """Replaces `old` with `new` in a file."""
    return _on_file("edit", path, oldString=old, newString=new)


def subagent(
    prompt: str,
    *,
    agent: str = "general",
    description: str = "Scripted job",
    resume: str | None = None,
    background: bool = False,
) -> ToolCall:
    """Starts a subagent, whose script `prompt` names. `resume` is the session id of an earlier subagent."""
    v1: dict[str, Any] = {"description": description, "prompt": prompt}
    if background:
        v1["background"] = True
    v2 = {**v1, "agent": agent}
    v1["subagent_type"] = agent
    if resume:
        v1["task_id"] = v2["sessionID"] = resume
    return ToolCall(("task", v1), ("subagent", v2))


def question(text: str, *options: str, header: str = "Question", multiple: bool = False) -> ToolCall:
    """Asks the user a question, with `options` to choose from."""
    choices = [{"label": option, "description": ""} for option in options]
    asked = {"question": text, "header": header, "options": choices, "multiple": multiple}
    return call("question", questions=[asked])


def form(*questions: ToolCall) -> ToolCall:
    """Asks several of `question` in one call."""
    return call("question", questions=[asked for each in questions for asked in each.v1[1]["questions"]])


def todos(statuses: Mapping[str, str]) -> ToolCall:
    """Sets the todo list: each item's text, and `pending`, `in_progress`, `completed` or `cancelled`."""
    items = [{"content": text, "status": status, "priority": "medium"} for text, status in statuses.items()]
    return call("todowrite", todos=items)


def skill(name: str) -> ToolCall:
    """Loads a skill."""
    return ToolCall(("skill", {"name": name}), ("skill", {"id": name}))


def _on_file(name: str, path: str | PathLike[str], **more: str) -> ToolCall:
    return ToolCall((name, {"filePath": fspath(path), **more}), (name, {"path": fspath(path), **more}))
