"""The checks before a prompt. What a server cannot honour is an `OptionError` here, not a silent no-op."""

import asyncio
from collections.abc import Sequence

from attrs import evolve

from opencode_rx.client.api.base import Client
from opencode_rx.client.api.plan import Held, Plan
from opencode_rx.client.inputs import files, models
from opencode_rx.client.inputs.files import Attachment
from opencode_rx.client.inputs.models import Model
from opencode_rx.client.launch_options import Settings
from opencode_rx.client.options import Options
from opencode_rx.client.permissions import matching
from opencode_rx.client.permissions.matching import MARK, Agent, Grant, Ruling
from opencode_rx.client.run import compile_rules
from opencode_rx.client.run.mcp_servers import Registry
from opencode_rx.errors import OptionError
from opencode_rx.events.content import Scope
from opencode_rx.events.prices import Prices
from opencode_rx.events.types import UsageEvent
from opencode_rx.events.usage import Usage


class Planner:
    """For one directory of one server. `settings` are those that it was launched with."""

    def __init__(self, client: Client, settings: Settings) -> None:
        self.catalog = client.catalog
        self.registry = Registry(self.catalog)
        self._client, self._settings = client, settings
        self._models: dict[tuple[str, str | None], Model] = {}  # the whole list is hundreds of kilobytes
        self._listing = asyncio.Lock()

    async def plan(self, session: str | None, options: Options) -> Plan:
        """Changes nothing on the server, and asks it only what `options` make necessary."""
        options = self._with_defaults(options)
        held = await self._held(session) if session else Held(new=True)
        attachments = await asyncio.to_thread(files.load, options.files) if options.files else []
        demanding = bool(attachments or options.max_cost_usd or self._settings.sampling)
        agents = await self.catalog.agents() if options.agent or options.ruled or demanding else []
        agent = options.agent or held.agent
        if options.agent:
            _agent(agent, agents)
        model = await self._model(options.model, options.provider) if options.model else None
        if demanding and (used := model or await self._implied(held, _agent(agent, agents))):
            self._check(used, options, attachments)
        grants, notices = await self._rules(options, matching.own(held.grants), agent, agents)
        return Plan(options, held, agent, model.name if model else None, grants, attachments, notices)

    async def arrange(self, session: str, plan: Plan) -> None:
        await self._client.prompts.arrange(session, plan)
        if list(plan.grants) != list(plan.held.grants):
            await self._client.rules.replace(session, plan.held.grants, plan.grants)
            if list((await self._held(session)).grants) != list(plan.grants):
                raise OptionError(
                    "The server did not take this run's permissions. It may be too old for them."
                )

    async def _held(self, session: str) -> Held:
        return await self._client.prompts.held(session)

    async def _rules(
        self, options: Options, own: list[Grant], agent: str | None, agents: list[Agent]
    ) -> Ruling:
        ruling: Ruling = [], []
        if options.ruled:
            ruling = await compile_rules.compose(
                self._client, options, [*_agent(agent, agents).grants, *own], agents
            )
        grants = ruling[0] + compile_rules.hide(self.registry.servers, options)
        return [*own, MARK, *grants] if grants else own, ruling[1]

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

    async def _implied(self, held: Held, agent: Agent) -> Model | None:
        name = agent.model or held.model or await self.catalog.default_model()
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


def _agent(name: str | None, agents: Sequence[Agent]) -> Agent:
    for agent in agents:
        if name in (None, agent.name):
            return agent
    raise OptionError(
        f"The server has no agent {name!r}. It has {', '.join(agent.name for agent in agents)}."
    )
