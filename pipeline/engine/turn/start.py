"""From a run to a turn on OpenCode: the host's hooks, the session, the options and the prompt."""

import asyncio
import logging
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

from attrs import evolve

from opencode_rx.client.api.ids import new_prompt_id
from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.inputs.mcp import RemoteMcp
from opencode_rx.client.options import Options, RunOptions
from opencode_rx.client.permissions.rules import as_rules
from opencode_rx.client.run.run import Run
from opencode_rx.engine.app_tools import SERVER, AppTools
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.host import Place, Turn
from opencode_rx.engine.services import Services
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import RunRecord
from opencode_rx.engine.state.tables import digest
from opencode_rx.engine.turn import briefing, wake_ups
from opencode_rx.engine.turn.asks import RunAsks
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.engine.turn.options import combined, for_this_prompt
from opencode_rx.engine.types import names
from opencode_rx.errors import OptionError, StoreError
from opencode_rx.storage.sessions import Binding

T = TypeVar("T")

log = logging.getLogger("opencode_rx.engine")


class Starter:
    """Starts the turn of one prompt, or joins it if an earlier owner has started it."""

    def __init__(
        self, services: Services, owner: Owner, run: RunRecord, turn: Turn, journal: Journal, asks: RunAsks
    ) -> None:
        self.timeout: float | None = None  # the run's time limit, once it is prepared
        self.held = ExitStack()  # what must last until the turn is over
        # Why the prompt was not sent, if that is no reason for the run to fail.
        self.setback: StoreError | wake_ups.OvertakenError | None = None
        self._services = services
        self._host = services.host
        self._owner = owner
        self._run = run
        self._turn = turn
        self._journal = journal
        self._asks = asks

    async def prepare(self) -> Callable[[], Run]:
        """Calls the hooks, and returns the function that starts the turn. Until then nothing is sent."""
        turn, active = self._turn, self._owner.active
        place = await self._place()
        turn.server = server = place.server
        turn.session_id = await self._session(place)
        turn.new_session = turn.session_id is None
        options = await self._options(place)
        self.timeout = options.get("timeout")
        on_approval, on_question = self._asks.on_approval, self._asks.on_question
        stored_id = active.prompt_id if turn.session_id else None
        if active.wake:
            assert turn.session_id and stored_id
            return partial(
                server.attach,
                turn.session_id,
                after=stored_id,
                skip=active.skip,
                on_approval=on_approval,
                on_question=on_question,
                **options,
            )
        text, prompt_id = await self._prompt(options), stored_id or new_prompt_id()

        def start() -> Run:
            async def guard() -> None:
                """Fences off a process that only paused, whose prompt 1.x would run a second time."""
                try:
                    await (self._owner.confirm() if stored_id else self._commit(place, run, prompt_id))
                except (StoreError, wake_ups.OvertakenError) as error:
                    self.setback = error
                if self.setback:
                    raise RefusedError("not_sent", str(self.setback))

            run = server.run(
                text,
                session=turn.session_id,
                prompt_id=prompt_id,
                guard=guard,
                on_approval=on_approval,
                on_question=on_question,
                **options,
            )
            return run

        return start

    async def watch_for_wake_up(self) -> None:
        """Raises `OvertakenError` if a postponed wake-up begins before the prompt is sent. Never returns."""
        turn = self._turn
        if not (self._owner.active.postponed and turn.server and turn.session_id):
            await asyncio.Future()
            return
        await wake_ups.watch(turn.server.session(turn.session_id), self._owner)
        self.setback = wake_ups.OvertakenError()
        raise self.setback

    async def _place(self) -> Place:
        place = await _hook("place", self._host.place(self._turn.actor))
        directory = await _hook("directory", self._host.directory(self._turn))
        return evolve(place, server=place.server.within(directory)) if directory else place

    async def _session(self, place: Place) -> str | None:
        """Returns the id of the thread's session, or None if the turn needs a new one."""
        active, thread = self._owner.active, self._owner.thread
        if not thread.session or thread.session != _binding(thread.session.session_id, place):
            self._turn.session_id = None
            if active.prompt_id and (self._journal.begun or active.wake):
                raise RefusedError("server_gone", "The turn's OpenCode server was replaced.")
            await self._leave_session()
            return None
        session = place.server.session(thread.session.session_id)
        if active.prompt_id:
            return session.id
        if not (await _hook("reuse", self._host.reuse(self._turn)) and await session.exists()):
            await self._leave_session()
            return None
        if thread.adrift and await session.busy():
            await session.abort()  # our prompt would wait behind that turn for ever
        return session.id

    async def _leave_session(self) -> None:
        """Stops the shells that run on in the thread's session, since nobody would follow what they wake."""
        session, wake_up = self._owner.thread.session, self._owner.active.postponed
        if session and wake_up:
            server = await self._services.server_of(self._turn.actor, session)
            if server:
                await server.attach(session.session_id, after=wake_up.prompt_id, skip=wake_up.skip).abort()

    async def _commit(self, place: Place, run: Run, prompt_id: str) -> None:
        """Stores the prompt's id just before it is sent. From here on, another owner looks for it first."""
        assert run.session_id
        turn = self._turn
        turn.session_id = run.session_id
        if turn.new_session:
            await _hook("prepare", self._host.prepare(turn))
        await _hook("before_prompt", self._host.before_prompt(turn))
        postponed = self._owner.active.postponed
        if postponed and await wake_ups.has_begun(place.server.session(run.session_id), postponed):
            raise wake_ups.OvertakenError
        session = _binding(run.session_id, place)
        await self._owner.change(partial(transitions.commit, session=session, prompt_id=prompt_id))

    async def _options(self, place: Place) -> RunOptions:
        turn, tools = self._turn, self._services.tools
        given = await _hook("options", self._host.options(turn))
        options = for_this_prompt(combined(given, self._run, place.server, tools), self._owner.active)
        # A title saves the title call, whose cost 1.x never reports and 2.x may report after the turn.
        options["title"] = options.get("title", self._owner.thread.title) if turn.new_session else None
        if tools:
            await self._add_tools(options, tools, place)
        return options

    async def _add_tools(self, options: RunOptions, tools: AppTools, place: Place) -> None:
        turn, server = self._turn, place.server
        if not (server.names_mcp_caller or await server.has_plugin()):
            raise OptionError(
                f"On OpenCode {server.version}, application tools need our plugin, to say whose a call is. "
                "Run `opencode-rx install-plugin` on the server's machine, and restart it."
            )
        # OpenCode keeps one token for a directory, so another actor's turns there would call with ours.
        directory = digest(posixpath.normpath(server.directory or "."))
        first_actor = await self._services.records.directories.create(turn.actor.id, place.key, directory)
        if first_actor != turn.actor.id:
            raise OptionError("With application tools, each actor needs their own `Host.directory`.")
        roles = names(await _hook("roles", self._host.roles(turn.actor)))
        others = as_rules(options.get("permissions") or ())
        options["permissions"] = [*others, *tools.rules(turn.agent, roles, [*server.permissions, *others])]
        token = self.held.enter_context(tools.token(turn.actor.id, place.key))
        ours = RemoteMcp(self._services.tools_url, {"Authorization": f"Bearer {token}"})
        options["mcp"] = {**(options.get("mcp") or {}), SERVER: ours}

    async def _prompt(self, options: RunOptions) -> str:
        """Returns the text of the prompt, and adds to `options` what goes with it."""
        turn, resumes = self._turn, self._owner.active.resumes
        instructions = await _hook("instructions", self._host.instructions(turn))
        system = options.get("system"), turn.agent.system, instructions
        options["system"] = "\n\n".join(filter(None, system))
        text, files = await _hook("prompt", self._host.prompt(turn))
        checked = Options.of(context=options.get("context"), files=options.get("files"))
        told = self._owner.thread.told and not turn.new_session
        if not told:
            options["context"] = [await briefing.conversation(self._earlier_turns(text)), *checked.context]
        if not (resumes and told):
            options["files"] = [*checked.files, *files]
        if not resumes:
            return text
        asks = await self._services.records.asks.under(self._run.key)
        return briefing.resumption(ask for ask in asks if ask.event.request_id in resumes)

    async def _earlier_turns(self, text: str) -> AsyncIterator[tuple[str | None, str]]:
        """Yields each message and its reply, the last first. After a restart, that includes our own."""
        if self._owner.active.resumes:
            yield text, self._journal.reply
        thread = self._owner.thread
        async for run in self._services.records.backwards(thread.actor_id, thread.history[:-1]):
            yield run.text, run.reply


async def _hook(name: str, call: Awaitable[T]) -> T:
    """Awaits a hook. If it raises, the run's failure names it, and only our log has the exception."""
    try:
        return await call
    except Exception:
        log.exception("Host.%s failed.", name)
        message = f"The application's `{name}` hook failed. Its log has the cause."
        raise RefusedError("host_error", message) from None


def _binding(session_id: str, place: Place) -> Binding:
    return Binding(session_id, place.key, place.boot_id, place.server.directory)
