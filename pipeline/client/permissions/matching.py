"""Rules as a server holds them, and the reasoning about them that both versions share.

A server reads an agent's rules and then the session's, and the last that matches wins.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import dropwhile
from typing import NamedTuple

from attrs import frozen

from opencode_rx.client.permissions.rules import CUSTOM, Rule
from opencode_rx.errors import OptionError


class Grant(NamedTuple):
    """A rule in one version's own words."""

    action: str
    resource: str
    effect: str


Grants = Sequence[Grant]
Actions = Mapping[str, tuple[str, ...]]  # for each of our names. Patterns apply to the first alone.
Notice = tuple[str, str]  # a warning's kind and message
Ruling = tuple[list[Grant], list[Notice]]

# It matches no tool. The rules before it are the session's own, and those after it are one run's.
MARK = Grant("opencode-rx", "*", "allow")


@frozen
class Agent:
    name: str
    grants: Grants
    subagent: bool  # whether the model is offered it for delegation
    model: str | None = None


def matches(pattern: str, text: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def overlap(one: str, other: str) -> bool:
    return matches(one, other) or matches(other, one)


def denials(actions: Iterable[str]) -> list[Grant]:
    return [Grant(action, "*", "deny") for action in actions]


def native(names: Iterable[str], actions: Actions) -> list[str]:
    return [action for name in names for action in actions.get(name, [name.removeprefix(CUSTOM)])]


def translate(rules: Iterable[Rule], actions: Actions, paths: Callable[[str], Iterable[str]]) -> list[Grant]:
    """`paths` gives the ways in which the server may spell a pattern of paths."""
    grants = []
    for rule in rules:
        named = native([rule.tool], actions)
        if rule.pattern == "*":
            grants += [Grant(action, "*", rule.effect) for action in named]
        else:
            resources = paths(rule.pattern) if is_path(rule) else [rule.pattern]
            grants += [Grant(named[0], resource, rule.effect) for resource in resources]
    return grants


def is_path(rule: Rule) -> bool:
    return rule.tool in ("read", "write") and not rule.pattern.startswith("*")


def absolute(pattern: str, directory: str) -> str:
    path = posixpath.normpath(posixpath.join(directory, posixpath.expanduser(pattern)))
    path += "/*" if pattern.endswith("/") else ""
    fixed = re.split(r"[*?]", path)[0]
    if directory.startswith(fixed):  # a server matches relative paths, which such a pattern would miss
        raise OptionError(f"The pattern {pattern!r} takes in the whole directory. Write '*' for that.")
    return path


def deciding(grants: Grants, action: str) -> list[Grant]:
    """The rules that can decide a call of `action`: those that no later one overrides in full."""
    found: list[Grant] = []
    for grant in grants:
        if matches(grant.action, action):
            found = [*([] if grant.resource == "*" else found), grant._replace(action=action)]
        elif matches(action, grant.action):
            found.append(grant)
    return found


def may(grants: Grants, action: str, *effects: str) -> bool:
    """Whether some call of `action` can meet one of `effects`."""
    return any(grant.effect in effects for grant in deciding(grants, action))


def sparing_denials(grants: Grants, base: Grants) -> list[Grant]:
    """`grants`, where asking about all of a tool does not open what `base` denies."""
    result = []
    for grant in grants:
        result.append(grant)
        if grant.effect == "ask" and grant.resource == "*":
            denied = dropwhile(lambda old: old.effect != "deny", deciding(base, grant.action))
            result += [old if old.effect == "deny" else old._replace(effect="ask") for old in denied]
    return result


def fence(shut: Sequence[str], kept: Iterable[str], grants: Grants) -> list[Grant]:
    """Denies `shut`, but for `kept`. These go on under `grants`: a plain allow would widen them."""
    caught = [action for action in kept if any(overlap(action, other) for other in shut)]
    return denials(shut) + [grant for action in caught for grant in deciding(grants, action)]


def withhold(action: str, unsafe: Sequence[Agent], agents: Sequence[Agent]) -> list[Grant]:
    """Denies delegation to `unsafe`, and takes the tool away if that leaves nobody."""
    if all(agent in unsafe for agent in agents if agent.subagent):
        return denials([action])
    return [Grant(action, agent.name, "deny") for agent in unsafe]


def own(held: Grants) -> list[Grant]:
    """A session's rules without those of an earlier run."""
    return list(held[: held.index(MARK)] if MARK in held else held)
