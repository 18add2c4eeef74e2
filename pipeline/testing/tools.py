"""Tool calls for a script. Each takes the name and arguments that the calling OpenCode version expects."""

from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

from attrs import frozen

Form = tuple[str, dict[str, Any]]  # a tool's name and input


@frozen
class ToolCall:
    v1: Form
    v2: Form

    def on(self, major: int) -> Form:
        return self.v1 if major == 1 else self.v2


def call(name: str, /, **input: Any) -> ToolCall:
    """Any tool, exactly as given."""
    return ToolCall((name, input), (name, input))


def shell(command: str) -> ToolCall:
    return ToolCall(("bash", {"command": command}), ("shell", {"command": command}))


def read(path: str | PathLike[str]) -> ToolCall:
    return _on_file("read", path)


def write(path: str | PathLike[str], content: str) -> ToolCall:
    return _on_file("write", path, content=content)


def edit(path: str | PathLike[str], old: str, new: str) -> ToolCall:
    return _on_file("edit", path, oldString=old, newString=new)


def subagent(
    prompt: str,
    *,
    agent: str = "general",
    description: str = "Scripted job",
    resume: str | None = None,
    background: bool = False,
) -> ToolCall:
    """`prompt` names the child's script. `resume` is the id of an earlier child's session."""
    both = {"description": description, "prompt": prompt, **({"background": True} if background else {})}
    return ToolCall(
        ("task", {**both, "subagent_type": agent, **({"task_id": resume} if resume else {})}),
        ("subagent", {**both, "agent": agent, **({"sessionID": resume} if resume else {})}),
    )


def question(text: str, *options: str, header: str = "Question", multiple: bool = False) -> ToolCall:
    choices = [{"label": option, "description": ""} for option in options]
    asked = {"question": text, "header": header, "options": choices, "multiple": multiple}
    return call("question", questions=[asked])


def form(*questions: ToolCall) -> ToolCall:
    """Several of `question` in one call."""
    return call("question", questions=[asked for each in questions for asked in each.v1[1]["questions"]])


def todos(statuses: Mapping[str, str]) -> ToolCall:
    """The whole list: each item's text, and `pending`, `in_progress`, `completed` or `cancelled`."""
    items = [{"content": text, "status": status, "priority": "medium"} for text, status in statuses.items()]
    return call("todowrite", todos=items)


def skill(name: str) -> ToolCall:
    return ToolCall(("skill", {"name": name}), ("skill", {"id": name}))


def _on_file(name: str, path: str | PathLike[str], **more: str) -> ToolCall:
    return ToolCall((name, {"filePath": fspath(path), **more}), (name, {"path": fspath(path), **more}))
