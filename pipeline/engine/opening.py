"""From a run to a turn on OpenCode: the host's hooks, the session, the options and the prompt."""

import posixpath
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from opencode_rx.engine import briefing, queue
from opencode_rx.engine.asks import Asks
from opencode_rx.engine.host import ASK_FIRST, Place, Turn
from opencode_rx.engine.journal import Journal
from opencode_rx.engine.owner import Owner
from opencode_rx.engine.records import ThreadRecord
from opencode_rx.engine.setup import Setup
from opencode_rx.engine.tables import digest
from opencode_rx.engine.tools import SERVER
from opencode_rx.engine.worker import log
from opencode_rx.errors import Error, OptionError
from opencode_rx.opencode.ids import new_prompt_id
from opencode_rx.opencode.options import Options
from opencode_rx.opencode.permissions import rules
from opencode_rx.opencode.run import Run
from opencode_rx.opencode.server import Server
from opencode_rx.sessions import Binding
from opencode_rx.values import Failure

T = TypeVar("T")


class Failed(Error):
    """The turn cannot start."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message, "init")


async def _hook(name: str, call: Awaitable[T]) -> T:
    """A run's log goes to clients, so it names the hook but does not quote the exception."""
    try:
        return await call
    except Exception:
        log.exception("Host.%s failed.", name)
        raise Failed(
            "host_error", f"The application's `{name}` hook failed. Its log has the cause."
        ) from None


class Opening:
    def __init__(self, setup: Setup, owner: Owner, turn: Turn, journal: Journal, asks: Asks) -> None:
        self._setup, self._owner, self._turn, self._journal, self._asks = setup, owner, turn, journal, asks
        self._host = setup.host

    async def plan(self) -> Callable[[], Run]:
        """Returns the call that starts the turn, or joins it if an earlier owner did."""
        host, turn, active = self._host, self._turn, self._owner.active
        place = await _hook("place", host.place(turn.actor))
        directory = await _hook("directory", host.directory(turn))
        server = place.server.within(directory) if directory else place.server
        session = self._owner.thread.session
        here = session if session and session == _binding(session.session_id, place, server) else None
        if active.prompt_id and not here and (self._journal.begun or active.wake):
            raise Failed("server_gone", "The turn's OpenCode server was replaced.")
        turn.server, turn.session_id = server, here.session_id if here else None
        options = await self._options(place, server)
        # A title saves the title call, whose cost 1.x never reports and 2.x may report after the turn.
        title = options.pop("title", self._owner.thread.title)
        if not (active.prompt_id and here):
            await self._begin(place, server, here, title)
        handlers: dict[str, Any] = {
            "on_approval": self._asks.on_approval,
            "on_question": self._asks.on_question,
        }
        prompt_id = self._owner.active.prompt_id
        assert turn.session_id and prompt_id
        if active.wake:
            return partial(
                server.attach,
                turn.session_id,
                after=prompt_id,
                skip=active.wake,
                price=options.get("price"),
                **handlers,
            )
        text = await self._prompt(options)
        return partial(
            server.run,
            text,
            session=turn.session_id,
            prompt_id=prompt_id,
            guard=self._owner.confirm,  # 1.x would run a prompt twice if a process that paused sent it too
            **handlers,
            **options,
        )

    async def _begin(self, place: Place, server: Server, here: Binding | None, title: str | None) -> None:
        """Settles on a session, and stores it with the id of the prompt to come."""
        host, turn = self._host, self._turn
        wanted = bool(here) and await _hook("reuse", host.reuse(turn))
        if not (here and wanted and await server.client.exists(here.session_id)):
            here = _binding(await server.client.create(Options.of(title=title)), place, server)
            turn.session_id, turn.new_session = here.session_id, True
            await _hook("prepare", host.prepare(turn))
        await _hook("before_prompt", host.before_prompt(turn))

        def journal(thread: ThreadRecord) -> ThreadRecord:
            assert thread.active
            return evolve(queue.bind(thread, here), active=evolve(thread.active, prompt_id=new_prompt_id()))

        await self._owner.change(journal)

    async def _options(self, place: Place, server: Server) -> dict[str, Any]:
        turn, tools = self._turn, self._setup.tools
        options: dict[str, Any] = {**await _hook("options", self._host.options(turn))}
        options["permissions"] = [*ASK_FIRST, *rules(options.get("permissions") or ())]
        options["agent"] = turn.agent.name or options.get("agent")
        if turn.agent.tools is not None:
            named = [f"{SERVER}_{n}" if tools and n in tools.named else n for n in turn.agent.tools]
            offered = options.get("tools")
            options["tools"] = named if offered is None else sorted(set(named).intersection(offered))
        if tools:
            await self._reserve(place, server)
            roles = tuple(await _hook("roles", self._host.roles(turn.actor)))
            options["permissions"] += tools.rules(turn.agent, roles)
            self._pass = tools.issue(turn.actor.id, place.key)  # kept for as long as the turn lasts
            options["mcp"] = {
                **(options.get("mcp") or {}),
                SERVER: self._pass.server,
            }
        return options

    async def _reserve(self, place: Place, server: Server) -> None:
        """OpenCode keeps one token a directory: another actor's turns there would call with ours."""
        if not server.client.names_mcp_caller:
            raise OptionError(
                f"Application tools need OpenCode 2.x: {server.version} does not say whose a call is."
            )
        actor_id, directory = self._turn.actor.id, posixpath.normpath(server.directory or ".")
        if await self._setup.records.directories.create(actor_id, place.key, digest(directory)) != actor_id:
            raise OptionError("With application tools, each actor needs their own `Host.directory`.")

    async def _prompt(self, options: dict[str, Any]) -> str:
        """Returns the text, and adds to `options` what goes with it."""
        host, turn, thread, records = self._host, self._turn, self._owner.thread, self._setup.records
        systems = (
            options.get("system"),
            turn.agent.system,
            await _hook("instructions", host.instructions(turn)),
        )
        options["system"] = "\n\n".join(filter(None, systems)) or None
        text, files = await _hook("prompt", host.prompt(turn))
        resumes = self._owner.active.resumes
        if not thread.told:
            turns = [(run.message, run.reply) for run in await records.load(thread.history[:-1])]
            told = briefing.conversation([*turns, (text, self._journal.reply)] if resumes else turns)
            options["context"] = [told or "", *Options.of(context=options.get("context")).context]
        if not (resumes and thread.told):
            options["files"] = [*(options.get("files") or ()), *files]
        if resumes:
            lost = await records.asks.under(turn.run_id)
            return briefing.resumption(ask for ask in lost if ask.event["request_id"] in resumes)
        return text


def _binding(session_id: str, place: Place, server: Server) -> Binding:
    return Binding(session_id, place.key, place.boot_id, server.directory)
