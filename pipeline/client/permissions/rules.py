"""One vocabulary of permissions for both versions. Of the rules that match a call, the last wins."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Literal, get_args

from attrs import field, frozen

from opencode_rx.errors import OptionError

Effect = Literal["allow", "ask", "deny"]

GROUPS = ("shell", "read", "write", "web", "delegation")
NAMES = (*GROUPS, "skill", "question", "todo", "external_directory", "*")
CUSTOM = "tool:"  # goes before the name of a plugin's tool, which we cannot tell from a slip of the pen
_NATIVE = {
    "bash": "shell",
    **dict.fromkeys(("grep", "glob", "list"), "read"),
    **dict.fromkeys(("edit", "patch", "apply_patch"), "write"),
    **dict.fromkeys(("webfetch", "websearch"), "web"),
    **dict.fromkeys(("task", "subagent"), "delegation"),
    "todowrite": "todo",
}


def is_mcp(name: str) -> bool:
    return "_" in name and name not in NAMES and name not in _NATIVE and not name.startswith(CUSTOM)


def tool_name(name: object) -> str:
    """`name`, if it is in the vocabulary: one of `NAMES`, `<MCP server>_<tool>`, or `tool:<name>`."""
    if isinstance(name, str) and (
        name in NAMES or is_mcp(name) or name.removeprefix(CUSTOM) not in ("", name)
    ):
        return name
    near = [_NATIVE[str(name)]] if str(name) in _NATIVE else get_close_matches(str(name), NAMES, 1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise OptionError(
        f"{name!r} names no tool.{hint} Use {', '.join(NAMES)}, <MCP server>_<tool> or {CUSTOM}<name>."
    )


@frozen
class Rule:
    """`pattern` matches the command, path, URL, subagent or skill. In it, `*` is any text."""

    tool: str = field(converter=tool_name)
    effect: Effect
    pattern: str = "*"

    def __attrs_post_init__(self) -> None:
        if self.effect not in get_args(Effect):
            raise OptionError(f"The rule for {self.tool!r} must be allow, ask or deny, not {self.effect!r}.")
        if not isinstance(self.pattern, str) or not self.pattern:
            raise OptionError(f"The rule for {self.tool!r} needs text as its pattern, not {self.pattern!r}.")


Permissions = Mapping[str, Effect | Mapping[str, Effect]] | Iterable[Rule]


def rules(permissions: Permissions) -> tuple[Rule, ...]:
    """Reads `{"write": "deny", "shell": {"*": "ask", "git status": "allow"}}`, or a list of `Rule`."""
    if isinstance(permissions, Mapping):
        return tuple(
            Rule(tool, effect, pattern)
            for tool, given in permissions.items()
            for pattern, effect in (given.items() if isinstance(given, Mapping) else [("*", given)])
        )
    listed = tuple(permissions) if isinstance(permissions, Iterable) else (permissions,)
    if not all(isinstance(rule, Rule) for rule in listed):
        raise OptionError(
            f"permissions must be like {{'shell': 'ask'}} or a list of Rule, not {permissions!r}."
        )
    return listed


def group_of(action: str) -> str:
    """Our name for the action in a server's request for approval."""
    return _NATIVE.get(action, action)
