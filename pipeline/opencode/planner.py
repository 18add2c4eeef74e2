"""The checks before a prompt. What a server cannot honour is an `OptionError` here, not a silent no-op."""

import asyncio
from collections.abc import Collection, Iterable, Sequence

from attrs import evolve

from opencode_rx.errors import OptionError
from opencode_rx.events import UsageEvent
from opencode_rx.opencode import models, policy
from opencode_rx.opencode.files import Attachment
from opencode_rx.opencode.http import Http
from opencode_rx.opencode.models import Model
from opencode_rx.opencode.options import Options
from opencode_rx.opencode.permissions import Rule, is_mcp
from opencode_rx.opencode.plan import Held, Parts, Plan
from opencode_rx.opencode.policy import MARK, Agent, Grant, Grants, Notice
from opencode_rx.opencode.registry import Registry
from opencode_rx.opencode.settings import Settings
from opencode_rx.prices import Prices
from opencode_rx.usage import Usage
from opencode_rx.values import Scope

READ_ONLY = ("read", "delegation", "skill", "question", "todo")


class Planner:
    """For one directory of one server. `settings` are those that it was launched with."""

    def __init__(self, http: Http, parts: Parts, settings: Settings) -> None:
        self.catalog = parts.catalog(http)
        self.registry = Registry(self.catalog)
        self._http, self._parts, self._settings = http, parts, settings
        self._models: dict[tuple[str, str | None], Model] = {}  # the whole list is hundreds of kilobytes
        self._listing = asyncio.Lock()

    async def plan(self, session: str | None, options: Options) -> Plan:
        """Changes nothing on the server, and asks it only what `options` make necessary."""
        options = self._with_defaults(options)
        held = await self._parts.prompts.held(self._http, session) if session else Held(new=True)
        attachments = [await asyncio.to_thread(file.load) for file in options.files]
        demanding = bool(attachments or options.max_cost_usd or self._settings.sampling)
        ruled = options.permissions or options.read_only or options.tools is not None
        name = options.agent or held.agent
        agents = await self.catalog.agents() if options.agent or ruled or demanding else []
        agent = _agent(name, agents) if agents else None
        model = await self._model(options.model, options.provider) if options.model else None
        if demanding and (used := model or await self._implied(held, agent)):
            self._check(used, options, attachments)
        own = policy.own(held.grants)
        grants, notices = (
            await self._rules(options, [*agent.grants, *own], agents) if agent and ruled else ([], [])
        )
        grants += self._hidden(options)
        grants = [*own, MARK, *grants] if grants else own
        return Plan(options, held, name, model.name if model else None, grants, attachments, notices)

    async def arrange(self, session: str, plan: Plan) -> None:
        await self._parts.prompts.arrange(self._http, session, plan)
        if list(plan.grants) != list(plan.held.grants):
            await self._parts.rules.replace(self._http, session, plan.held.grants, plan.grants)

    def _with_defaults(self, options: Options) -> Options:
        settings = self._settings
        if settings.model and not options.model:
            options = evolve(options, model=settings.model, provider=settings.provider)
        return evolve(options, permissions=settings.permissions + options.permissions)

    async def _model(self, name: str, provider: str | None = None) -> Model:
        async with self._listing:
            if (name, provider) not in self._models:
                self._models[name, provider] = models.resolve(name, provider, await self.catalog.models())
        return self._models[name, provider]

    async def _implied(self, held: Held, agent: Agent | None) -> Model | None:
        name = (agent and agent.model) or held.model or await self.catalog.default_model()
        return await self._model(name) if name else None

    def _check(self, model: Model, options: Options, attachments: Sequence[Attachment]) -> None:
        for file in attachments:
            if file.kind not in ("text", *model.reads):
                raise OptionError(f"{model.name} takes no {file.kind}, so it cannot be given {file.name}.")
        if self._settings.temperature is not None and not model.tunable:
            raise OptionError(f"{model.name} takes no temperature, by the server's list of models.")
        if options.max_cost_usd and not model.priced:
            call = UsageEvent(Scope(), None, "", "step", model.name, Usage(1000, 1000, 0, 0, 0))
            if (options.price or Prices())(call).usage.cost_usd is None:
                raise OptionError(
                    f"max_cost_usd needs a price for {model.name}. Give one with price=Prices(...), "
                    "or install opencode-rx[prices] if the model is a public one."
                )

    async def _rules(
        self, options: Options, base: Grants, agents: Sequence[Agent]
    ) -> tuple[list[Grant], list[Notice]]:
        http, rules = self._http, self._parts.rules
        tools = READ_ONLY if options.read_only and options.tools is None else options.tools
        kept = None if tools is None else policy.native(tools, rules.ACTIONS)
        grants: Grants = [
            grant
            for grant in await rules.translate(http, options.permissions)
            if kept is None or any(policy.overlap(grant.action, k) for k in (*kept, "external_directory"))
        ]
        notices: list[Notice] = []
        if any(grant.effect == "ask" for grant in grants):
            grants, notices = await rules.keep_asks(http, grants, agents)
        if kept is not None:
            fence, more = await rules.only(http, kept, [*base, *grants], agents)
            grants, notices = [*grants, *fence], notices + more
        if options.read_only:  # whatever else `tools` may have named
            grants = [*grants, *policy.denials(policy.native(["shell", "write"], rules.ACTIONS))]
        if tools is not None and not {"delegation", "*"}.intersection(tools):
            notices = [notice for notice in notices if notice[0] != "delegation_denied"]
        return list(grants), notices + self._bypass(options, [*base, *grants]) + await self._idle(options)

    def _bypass(self, options: Options, grants: Grants) -> list[Notice]:
        [shell] = self._parts.rules.ACTIONS["shell"]
        shut = [tool for tool in ("read", "write") if Rule(tool, "deny") in options.permissions]
        if shut and Grant(shell, "*", "allow") in policy.deciding(grants, shell):
            return [("shell_open", f"The model can still {' and '.join(shut)} files, through the shell.")]
        return []

    async def _idle(self, options: Options) -> list[Notice]:
        """Names that match no tool. A rule may be meant for another server, so it is no error."""
        named = {
            name
            for name in (*(rule.tool for rule in options.permissions), *(options.tools or ()))
            if is_mcp(name)
        }
        if _unowned(named, options.mcp) and (
            names := _unowned(named, [*options.mcp, *await self.catalog.mcp()])
        ):
            return [("unknown_tool", f"No MCP server here has a tool named like {', '.join(names)}.")]
        return []

    def _hidden(self, options: Options) -> list[Grant]:
        """The MCP servers of our other runs, with their credentials, are not for this one."""
        others = (f"{name}_*" for name in self.registry.servers if name not in options.mcp)
        return policy.denials(_unowned(others, options.mcp))


def _unowned(tools: Iterable[str], servers: Collection[str]) -> list[str]:
    return sorted(tool for tool in tools if not any(policy.overlap(tool, f"{name}_*") for name in servers))


def _agent(name: str | None, agents: Sequence[Agent]) -> Agent:
    for agent in agents:
        if name in (None, agent.name):
            return agent
    raise OptionError(
        f"The server has no agent {name!r}. It has {', '.join(agent.name for agent in agents)}."
    )
