"""The checks before a prompt. What a server cannot honour is an `OptionError` here, and is never ignored."""

import asyncio
from collections.abc import Sequence

from attrs import evolve

from opencode_rx.client import checks
from opencode_rx.client.api.base import Client
from opencode_rx.client.api.plan import Held, Plan, RefusedError
from opencode_rx.client.budget import Share
from opencode_rx.client.inputs import files, models
from opencode_rx.client.inputs.commands import Definition
from opencode_rx.client.inputs.files import LoadedFile
from opencode_rx.client.inputs.models import ListedModel
from opencode_rx.client.launch_options import Settings
from opencode_rx.client.options import Options
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import MARK, Grant, Grants, ListedAgent, Notice, Ruling
from opencode_rx.client.run import compile_rules
from opencode_rx.client.run.functions import FunctionServer
from opencode_rx.client.run.mcp_servers import Registry
from opencode_rx.errors import OptionError
from opencode_rx.events.content import Scope
from opencode_rx.events.prices import Prices
from opencode_rx.events.types import UsageEvent
from opencode_rx.events.usage import Usage


class Planner:
    """Plans the runs in one directory of one server. `settings` are those that it was launched with."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self.registry = Registry(client.catalog)
        self._client = client
        self._settings = settings
        # Only those that were asked for, since the whole list is hundreds of kilobytes.
        self._models: dict[tuple[str, str | None], ListedModel] = {}
        self._listing = asyncio.Lock()

    async def plan(self, session: str | None, options: Options, functions: FunctionServer | None) -> Plan:
        """Checks `options` against the server. It changes nothing there, and asks only what it must."""
        _check_budget(options)
        options = self._with_defaults(options)
        if functions:
            options = functions.named_in(options)
        held = await self._client.prompts.held(session) if session else Held(new=True)
        attachments = await asyncio.to_thread(files.load, options.files) if options.files else []
        command = await self._command(options.command) if options.command else None
        needs_model = bool(attachments or options.effort or options.limits_cost or self._settings.sampling)
        needs_agents = bool(options.agent or options.ruled or command or needs_model)
        agents = await self._client.catalog.agents() if needs_agents else []

        delegate = None  # the agent that a command runs in as a subagent
        if command:
            options, delegate = _with_command(options, command, agents, held)
        agent = options.agent or held.agent
        if options.agent:
            _find_agent(agent, agents)

        model = await self._model(options.model, options.provider) if options.model else None
        if needs_model:
            used = model or await self._implied_model(held, _find_agent(agent, agents))
            if used:
                self._check_model(used, options, attachments)
            if options.effort:  # the servers take a variant only together with its model
                model = _with_effort(used, options.effort)

        hidden = self.registry.private_tools(but=functions.name if functions else None)
        grants, notices = await self._rules(options, matching.own(held.grants), agent, agents, hidden)
        if command:
            self._check_command(options, command, delegate, [*_find_agent(agent, agents).grants, *grants])
        name = model.name if model else None
        return Plan(options, held, agent, name, grants, attachments, notices, command, delegate)

    async def arrange(self, session: str, plan: Plan) -> None:
        """Gives the session what `plan` says. It starts no work."""
        await self._client.prompts.arrange(session, plan)
        if list(plan.grants) != list(plan.held.grants):
            await self._client.rules.replace(session, plan.held.grants, plan.grants)
            held = await self._client.prompts.held(session)
            if list(held.grants) != list(plan.grants):
                raise OptionError(
                    "The server did not take this run's permissions. It may be too old for them."
                )

    def _with_defaults(self, options: Options) -> Options:
        settings = self._settings
        if settings.model and not options.model:
            options = evolve(options, model=settings.model, provider=settings.provider)
        return evolve(options, permissions=settings.permissions + options.permissions)

    async def _rules(
        self,
        options: Options,
        own: list[Grant],
        agent: str | None,
        agents: list[ListedAgent],
        hidden: list[str],
    ) -> Ruling:
        """Returns all the rules for the session: its `own`, the run's, and denials of the `hidden` tools."""
        grants: list[Grant] = []
        notices: list[Notice] = []
        if options.ruled:
            base = [*_find_agent(agent, agents).grants, *own]
            grants, notices = await compile_rules.compose(self._client, options, base, agents)
        grants += compile_rules.hide(self.registry.servers, options) + matching.denials(hidden)
        return ([*own, MARK, *grants] if grants else own), notices

    async def _command(self, name: str) -> Definition:
        listed = {command.name: command for command in await self._client.commands.listed()}
        if name not in listed:
            hint = checks.suggestion(name, listed) or f" It has {', '.join(list(listed)[:20])}."
            raise OptionError(f"The server has no command {name!r:.80}.{hint}")
        return await self._client.commands.definition(name)

    def _check_command(
        self, options: Options, command: Definition, delegate: str | None, rules: Grants
    ) -> None:
        """Refuses a command that would do what `rules` restrict, since OpenCode does not put it to them."""
        [shell], [delegation] = (self._client.rules.actions[name] for name in ("shell", "delegation"))
        if command.may_run_shell and matching.may(rules, shell, "ask", "deny"):
            has = "may have" if command.template is None else "has"
            raise OptionError(
                f"The command {options.command} {has} inline shell, which OpenCode would run without "
                "regard to the rules. It cannot be used while the shell is restricted."
            )
        if delegate and options.ruled and matching.effect_on(rules, delegation, delegate) == "deny":
            raise OptionError(f"The command {options.command} delegates to {delegate}, which is denied.")

    async def _model(self, name: str, provider: str | None = None) -> ListedModel:
        async with self._listing:
            if (name, provider) not in self._models:
                listed = await self._client.catalog.models()
                self._models[name, provider] = models.resolve(name, provider, listed)
        return self._models[name, provider]

    async def _implied_model(self, held: Held, agent: ListedAgent) -> ListedModel | None:
        """Returns the model that the server would use for a run that names none."""
        name = agent.model or held.model or await self._client.catalog.default_model()
        return await self._model(name) if name else None

    def _check_model(self, model: ListedModel, options: Options, attachments: Sequence[LoadedFile]) -> None:
        for file in attachments:
            if file.kind not in ("text", *model.reads):
                raise OptionError(f"{model.name} takes no {file.kind}, so it cannot be given {file.name}.")
        if self._settings.temperature is not None and not model.tunable:
            raise OptionError(f"{model.name} takes no temperature, by the server's list of models.")
        if options.limits_cost and not model.priced:
            call = UsageEvent(Scope(), None, "", "step", model.name, Usage(1000, 1000, 0, 0, 0))
            if (options.price or Prices())(call).usage.cost_usd is None:
                limit = "max_cost_usd" if options.max_cost_usd else "A budget in dollars"
                raise OptionError(
                    f"{limit} needs a price for {model.name}. Give one with price=Prices(...), "
                    "or install opencode-rx[prices] if the model is a public one."
                )


def _check_budget(options: Options) -> None:
    failure = Share(options.budget).failure() if options.budget else None
    if failure:
        raise RefusedError(failure.kind, failure.message, "aborted")


def _with_command(
    options: Options, command: Definition, agents: Sequence[ListedAgent], held: Held
) -> tuple[Options, str | None]:
    """Returns `options` with the agent and model that `command` names, and the subagent that it runs in."""
    agent = _find_agent(command.agent or options.agent or held.agent, agents)
    if command.subagent or (command.subagent is None and command.agent and not agent.primary):
        return options, agent.name
    model = command.model or (agent.model if command.agent else None)
    if model:
        options = evolve(options, model=model, provider=None)
    return evolve(options, agent=command.agent or options.agent), None


def _with_effort(model: ListedModel | None, effort: str) -> ListedModel:
    if model is None:
        raise OptionError("effort needs a model, and the server has no default.")
    if effort not in model.efforts:
        has = ", ".join(model.efforts) or "none"
        raise OptionError(f"{model.name} has no effort {effort!r:.80}. It has {has}.")
    return model


def _find_agent(name: str | None, agents: Sequence[ListedAgent]) -> ListedAgent:
    """Returns the agent of that name, or the default one."""
    for agent in agents:
        if name in (None, agent.name):
            return agent
    raise OptionError(
        f"The server has no agent {name!r}. It has {', '.join(agent.name for agent in agents)}."
    )
