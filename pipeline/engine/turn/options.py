"""The options of a run: the host's own, with what the engine and the message add to them."""

from collections.abc import Iterable

from opencode_rx.client.options import Options, RunOptions
from opencode_rx.client.permissions.rules import Rule
from opencode_rx.client.server import Server
from opencode_rx.engine.app_tools import AppTools
from opencode_rx.engine.host import ASK_FIRST, reusable
from opencode_rx.engine.state.records import Active, RunRecord

_A_TRACE = 1e-9  # dollars: a limit must be above 0


def combined(given: RunOptions, run: RunRecord, server: Server, tools: AppTools | None) -> RunOptions:
    """Returns the host's options with the engine's rules before its own, and the run's choices over them."""
    options = reusable(given)
    options["agent"] = run.agent.name or options.get("agent")
    options["command"] = run.command or options.get("command")
    options["effort"] = run.effort or options.get("effort")
    if run.output_schema is not None:
        options["output_type"] = run.output_schema
    lists = [each for each in (options.get("tools"), run.agent.tools) if each is not None]
    if lists:
        options["tools"] = [tools.full_name(name) if tools else name for name in _common(lists)]
    options["permissions"] = [*_first_rules(server), *Options.of(**options).permissions]
    return options


def for_this_prompt(options: RunOptions, active: Active) -> RunOptions:
    """Returns the options without what only a run's first prompt has, and with what is left of its limits."""
    left = options.copy()
    if active.resumes or active.wake:
        left["command"] = None
    if active.wake:
        left["output_type"] = None
    steps, tokens, cost = options.get("max_steps"), options.get("max_tokens"), options.get("max_cost_usd")
    if steps:
        left["max_steps"] = max(steps - active.steps, 1)
    if tokens:
        left["max_tokens"] = max(tokens - active.spent.tokens, 1)
    if cost:
        left["max_cost_usd"] = max(cost - (active.spent.cost_usd or 0), _A_TRACE)
    return left


def _first_rules(server: Server) -> tuple[Rule, ...]:
    """A run's rules come after those of `launch` and would win, so those are repeated after `ASK_FIRST`."""
    if set(ASK_FIRST) <= set(server.permissions):
        return ()
    return *ASK_FIRST, *server.permissions


def _common(lists: list[Iterable[str]]) -> list[str]:
    """Returns the tools that every list allows."""
    named = [set(each) for each in lists]
    return sorted(name for name in set().union(*named) if all({name, "*"} & each for each in named))
