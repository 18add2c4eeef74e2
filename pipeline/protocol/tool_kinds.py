"""One vocabulary for tools, whose names and arguments differ between the versions of OpenCode."""

import re
from collections.abc import Mapping

_KINDS = {
    **dict.fromkeys(("bash", "shell"), "shell"),
    **dict.fromkeys(("read", "grep", "glob", "list"), "read"),
    **dict.fromkeys(("write", "edit", "multiedit", "patch", "apply_patch"), "write"),
    **dict.fromkeys(("webfetch", "websearch"), "web"),
    **dict.fromkeys(("task", "subagent"), "delegation"),
    **dict.fromkeys(("todowrite", "todoread"), "todo"),
    "skill": "skill",
    "question": "question",
}

# The arguments that say what a call of each kind is about. The first one that the call has is its target.
_TARGETS = {
    "shell": ("command",),
    "read": ("filePath", "path", "pattern"),
    "write": ("filePath", "path"),
    "web": ("url", "query"),
    "delegation": ("subagent_type", "agent"),
    "skill": ("name", "id"),
}
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)", re.MULTILINE)


def kind_of(tool_name: str) -> str:
    """Returns the permission name that covers a tool, or else `mcp` or `other`.

    OpenCode names the tools of an MCP server `<server>_<tool>`, and marks them in no other way.
    """
    if tool_name in _KINDS:
        return _KINDS[tool_name]
    return "mcp" if "_" in tool_name else "other"


def target_of(kind: str, input: Mapping[str, object]) -> str | None:
    """Returns the command, path, URL, agent or skill that a call is about. For a patch, its first file."""
    for argument in _TARGETS.get(kind, ()):
        value = input.get(argument)
        if isinstance(value, str):
            return value
    patch = input.get("patchText")
    if kind == "write" and isinstance(patch, str):
        found = _PATCHED_FILE.search(patch)
        return found[1].strip() if found else None
    return None
