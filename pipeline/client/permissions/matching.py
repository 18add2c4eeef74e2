"""Rules as a server holds them, and the reasoning about them that both versions share.

A server reads an agent's rules and then the session's, and the last one that matches a call decides it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import dropwhile
from typing import NamedTuple

from attrs import frozen

from opencode_rx.client.permissions.locations import ProjectFolder
from opencode_rx.client.permissions.rules import CUSTOM, Rule


class Grant(NamedTuple):
    """A rule in one version's own words."""

    action: str
    resource: str
    effect: str


class Notice(NamedTuple):
    """A warning for the run to give when it starts."""

    kind: str
    message: str


Grants = Sequence[Grant]
Actions = Mapping[str, tuple[str, ...]]  # the server's actions for each of our tool names
Ruling = tuple[list[Grant], list[Notice]]

OUTSIDE = "external_directory"  # the action for reaching a folder outside the project

# This matches no tool. On a session, the rules before it are the session's own, and those after it a run's.
MARK = Grant("opencode-rx", "*", "allow")


@frozen
class ListedAgent:
    """One of the server's agents."""

    name: str
    grants: Grants
    subagent: bool  # whether the model is offered it for delegation
    model: str | None = None
    primary: bool = True  # whether a person can talk to it


def matches(pattern: str, text: str) -> bool:
    """Tells whether `text` fits `pattern`, in which `*` is any text and `?` any character."""
    return fnmatchcase(text, pattern.replace("[", "[[]"))


def overlap(one: str, other: str) -> bool:
    """Tells whether one of two patterns takes in the other."""
    return matches(one, other) or matches(other, one)


def denials(actions: Iterable[str]) -> list[Grant]:
    """Returns the rules that deny `actions` altogether."""
    return [Grant(action, "*", "deny") for action in actions]


def native(names: Iterable[str], actions: Actions) -> list[str]:
    """Returns the server's actions for our tool names."""
    return [action for name in names for action in actions.get(name, [name.removeprefix(CUSTOM)])]


def translate(
    rules: Iterable[Rule], actions: Actions, location: ProjectFolder | None, spell: Callable[[str], list[str]]
) -> list[Grant]:
    """Returns `rules` in the server's words. A pattern applies to the first of its tool's actions.

    Rules about paths need `location`. `spell` gives the forms in which the server may match an absolute path.
    """
    grants = []
    for rule in rules:
        named = native([rule.tool], actions)
        if rule.pattern == "*":
            grants += [Grant(action, "*", rule.effect) for action in named]
            continue
        resources = [rule.pattern]
        if location and is_path(rule):
            if rule.tool == OUTSIDE:
                resources = location.spellings(rule.pattern)
            else:
                resources = [form for path in location.files(rule.pattern) for form in spell(path)]
        grants += [Grant(named[0], resource, rule.effect) for resource in dict.fromkeys(resources)]
    return grants


def is_path(rule: Rule) -> bool:
    """Tells whether the rule's pattern names a place, as `docs/*` does and `*.env` does not."""
    return rule.tool in ("read", "write", OUTSIDE) and not rule.pattern.startswith("*")


def deciding(grants: Grants, action: str) -> list[Grant]:
    """Returns the rules that can decide a call of `action`: those that no later one overrides in full."""
    found: list[Grant] = []
    for grant in grants:
        if matches(grant.action, action):
            if grant.resource == "*":
                found.clear()
            found.append(grant._replace(action=action))
        elif matches(action, grant.action):
            found.append(grant)
    return found


def effect_on(grants: Grants, action: str, resource: str) -> str:
    """Returns what `grants` say about one call. Like the server, it asks if they say nothing."""
    for grant in reversed(grants):
        if matches(grant.action, action) and matches(grant.resource, resource):
            return grant.effect
    return "ask"


def may(grants: Grants, action: str, *effects: str) -> bool:
    """Tells whether some call of `action` can meet one of `effects`."""
    return any(grant.effect in effects for grant in deciding(grants, action))


def sparing_denials(grants: Grants, base: Grants) -> list[Grant]:
    """Returns `grants`, such that asking about all of a tool does not open what `base` denies."""
    result = []
    for grant in grants:
        result.append(grant)
        if grant.effect == "ask" and grant.resource == "*":
            denied = dropwhile(lambda old: old.effect != "deny", deciding(base, grant.action))
            result += [old if old.effect == "deny" else old._replace(effect="ask") for old in denied]
    return result


def deny_except(shut: Sequence[str], kept: Iterable[str], grants: Grants) -> list[Grant]:
    """Returns rules that deny `shut`, except for `kept`.

    The kept actions get their rules in `grants` again, since a plain allow would widen them.
    """
    caught = [action for action in kept if any(overlap(action, other) for other in shut)]
    return denials(shut) + [grant for action in caught for grant in deciding(grants, action)]


def withhold(action: str, unsafe: Sequence[ListedAgent], agents: Sequence[ListedAgent]) -> list[Grant]:
    """Returns rules that deny delegation to `unsafe`, and take the tool away if that leaves nobody."""
    if all(agent in unsafe for agent in agents if agent.subagent):
        return denials([action])
    return [Grant(action, agent.name, "deny") for agent in unsafe]


def own(held: Grants) -> list[Grant]:
    """Returns a session's rules without those of an earlier run."""
    return list(held[: held.index(MARK)] if MARK in held else held)
