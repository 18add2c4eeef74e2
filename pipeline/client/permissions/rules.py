"""One vocabulary of permissions for both versions. Of the rules that match a call, the last wins."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Literal, get_args

from attrs import field, frozen
from attrs.validators import in_, instance_of, min_len

from opencode_rx.client.checks import required
from opencode_rx.errors import OptionError

Effect = Literal["allow", "ask", "deny"]
"""What a rule does with the calls that it matches."""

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
    """Tells whether `name` has the form of an MCP tool's, `<server>_<tool>`."""
    return "_" in name and name not in NAMES and name not in _NATIVE and not name.startswith(CUSTOM)


def tool_name(name: object) -> str:
    """Returns `name` if it is in the vocabulary: one of `NAMES`, an MCP tool's, or `tool:<name>`."""
    if isinstance(name, str):
        custom = name.startswith(CUSTOM) and name != CUSTOM
        if name in NAMES or is_mcp(name) or custom:
            return name
    near = [_NATIVE[str(name)]] if str(name) in _NATIVE else get_close_matches(str(name), NAMES, 1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise OptionError(
        f"{name!r} names no tool.{hint} Use {', '.join(NAMES)}, <MCP server>_<tool> or {CUSTOM}<name>."
    )


@frozen
class Rule:
    """Allows, denies or asks about the calls of a tool, as in `Rule("shell", "deny", "git push *")`.

    `pattern` matches the call's command, path, URL, subagent or skill. In it, `*` is any text.
    """

    tool: str = field(converter=tool_name)
    effect: Effect = required("A rule", "allow, ask or deny", in_(get_args(Effect)))  # noqa: RUF009
    pattern: str = required("A rule", "some text", instance_of(str), min_len(1), default="*")


# A type checker takes the values of such a dict for `Collection[str]`, which covers both an effect and a
# mapping of patterns to effects. Anything narrower would refuse rules that are kept in a variable.
Permissions = Mapping[str, Collection[str]] | Iterable[Rule]
"""Rules, as a list or as a mapping like `{"write": "deny", "shell": {"*": "ask", "ls": "allow"}}`."""


def as_rules(permissions: Permissions) -> tuple[Rule, ...]:
    """Checks the option `permissions`, and returns its rules in the order given."""
    if isinstance(permissions, Mapping):
        rules = []
        for tool, given in permissions.items():
            effects: Mapping[str, Any] = given if isinstance(given, Mapping) else {"*": given}
            rules += [Rule(tool, effect, pattern) for pattern, effect in effects.items()]
        return tuple(rules)
    listed = tuple(permissions) if isinstance(permissions, Iterable) else (permissions,)
    if not all(isinstance(rule, Rule) for rule in listed):
        raise OptionError(
            f"permissions must be like {{'shell': 'ask'}} or a list of Rule, not {permissions!r}."
        )
    return listed


def group_of(action: str) -> str:
    """Returns our name for a server's tool, or for the action in its request for approval."""
    return _NATIVE.get(action, action)
