"""From a run to a turn on OpenCode: the host's hooks, the session, the options and the prompt."""

import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

from attrs import evolve

from opencode_rx.client.api.ids import new_prompt_id
from opencode_rx.client.api.plan import RefusedError
from opencode_rx.client.options import Options
from opencode_rx.client.permissions.rules import Rule, rules
from opencode_rx.client.run.run import Run
from opencode_rx.client.server import Server
from opencode_rx.engine.approvals.track import Asks
from opencode_rx.engine.cluster.owner import Owner
from opencode_rx.engine.cluster.worker import log
from opencode_rx.engine.context import Setup
from opencode_rx.engine.host import ASK_FIRST, Place, Turn
from opencode_rx.engine.state import thread as queue
from opencode_rx.engine.state.tables import digest
from opencode_rx.engine.tools.registry import SERVER
from opencode_rx.engine.turn import briefing
from opencode_rx.engine.turn.journal import Journal
from opencode_rx.engine.types import Actor
from opencode_rx.errors import OptionError
from opencode_rx.storage.sessions import Binding

T = TypeVar("T")


async def _hook(name: str, call: Awaitable[T]) -> T:
    """A run's log goes to clients, so it names the hook but does not quote the exception."""
    try:
        return await call
    except Exception:
        log.exception("Host.%s failed.", name)
        message = f"The application's `{name}` hook failed. Its log has the cause."
        raise RefusedError("host_error", message) from None


class Opening:
    def __init__(self, setup: Setup, owner: Owner, turn: Turn, journal: Journal, asks: Asks) -> None:
        self._setup, self._host, self._owner, self._turn = setup, setup.host, owner, turn
        self._journal, self._asks = journal, asks
        self.timeout: float | None = None  # the run's, once it is planned
        self.held = ExitStack()  # until the turn is over

    async def plan(self) -> Callable[[], Run]:
        """Returns the call that starts the turn, or joins it if an earlier owner did."""
        turn, active = self._turn, self._owner.active
        place = await _hook("place", self._host.place(turn.actor))
        if directory := await _hook("directory", self._host.directory(turn)):
            place = evolve(place, server=place.server.within(directory))
        turn.server = place.server
        await self._choose_session(place)
        options = await self._options(place)
        self.timeout = options.get("timeout")
        options |= {"on_approval": self._asks.on_approval, "on_question": self._asks.on_question}
        stored = active.prompt_id if turn.session_id else None
        if active.wake:
            assert turn.session_id and stored
            return partial(place.server.attach, turn.session_id, after=stored, skip=active.wake, **options)
        text, prompt_id = await self._prompt(options), stored or new_prompt_id()

        def start() -> Run:
            # Either guard fences off a process that paused, whose prompt 1.x would run a second time.
            guard = self._owner.confirm if stored else lambda: self._commit(place, run, prompt_id)
            run: Run = place.server.run(
                text, session=turn.session_id, prompt_id=prompt_id, guard=guard, **options
            )
            return run

        return start

    async def _choose_session(self, place: Place) -> None:
        """Leaves `turn.session_id` None if the turn needs a new one."""
        turn, active, session = self._turn, self._owner.active, self._owner.thread.session
        turn.session_id = (
            session.session_id if session and session == _binding(session.session_id, place) else None
        )
        if not turn.session_id:
            if active.prompt_id and (self._journal.begun or active.wake):
                raise RefusedError("server_gone", "The turn's OpenCode server was replaced.")
        elif not active.prompt_id:
            wanted = await _hook("reuse", self._host.reuse(turn))
            if not (wanted and await place.server.session(turn.session_id).exists()):
                turn.session_id = None
            elif self._owner.thread.adrift and turn.session_id in await place.server.busy():
                await place.server.session(
                    turn.session_id
                ).abort()  # our prompt would wait behind it for ever
        turn.new_session = turn.session_id is None

    async def _commit(self, place: Place, run: Run, prompt_id: str) -> None:
        """The last step before the prompt is sent. From here on, another owner looks for it first."""
        assert run.session_id
        turn, session = self._turn, _binding(run.session_id, place)
        turn.session_id = session.session_id
        if turn.new_session:
            await _hook("prepare", self._host.prepare(turn))
        await _hook("before_prompt", self._host.before_prompt(turn))
        await self._owner.change(partial(queue.commit, session=session, prompt_id=prompt_id))

    async def _options(self, place: Place) -> dict[str, Any]:
        turn, tools = self._turn, self._setup.tools
        options: dict[str, Any] = {**await _hook("options", self._host.options(turn))}
        # A title saves the title call, whose cost 1.x never reports and 2.x may report after the turn.
        options["title"] = options.get("title", self._owner.thread.title) if turn.new_session else None
        options["permissions"] = [*_baseline(place.server), *rules(options.get("permissions") or ())]
        options["agent"] = turn.agent.name or options.get("agent")
        if lists := [each for each in (options.get("tools"), turn.agent.tools) if each is not None]:
            options["tools"] = [tools.known_as(name) if tools else name for name in _common(lists)]
        if tools:
            await self._reserve(place)
            roles = Actor(turn.actor.id, await _hook("roles", self._host.roles(turn.actor))).roles
            options["permissions"] += tools.rules(turn.agent, roles)
            ours = self.held.enter_context(tools.registration(turn.actor.id, place.key))
            options["mcp"] = {**(options.get("mcp") or {}), SERVER: ours}
        return options

    async def _reserve(self, place: Place) -> None:
        """OpenCode keeps one token a directory: another actor's turns there would call with ours."""
        server = place.server
        if not server.names_mcp_caller:
            raise OptionError(
                f"Application tools need OpenCode 2.x: {server.version} does not say whose a call is."
            )
        actor_id, directory = self._turn.actor.id, posixpath.normpath(server.directory or ".")
        if await self._setup.records.directories.create(actor_id, place.key, digest(directory)) != actor_id:
            raise OptionError("With application tools, each actor needs their own `Host.directory`.")

    async def _prompt(self, options: dict[str, Any]) -> str:
        """Returns the text, and adds to `options` what goes with it."""
        host, turn, thread = self._host, self._turn, self._owner.thread
        instructions = await _hook("instructions", host.instructions(turn))
        options["system"] = "\n\n".join(
            filter(None, [options.get("system"), turn.agent.system, instructions])
        )
        text, files = await _hook("prompt", host.prompt(turn))
        resumes, told = self._owner.active.resumes, thread.told and not turn.new_session
        if not told:
            so_far = await briefing.conversation(self._turns(text))
            options["context"] = [so_far, *Options.of(context=options.get("context")).context]
        if not (resumes and told):
            options["files"] = [*(options.get("files") or ()), *files]
        if resumes:
            lost = await self._setup.records.asks.under(turn.run_id)
            return briefing.resumption(ask for ask in lost if ask.event["request_id"] in resumes)
        return text

    async def _turns(self, text: str) -> AsyncIterator[tuple[str | None, str]]:
        if self._owner.active.resumes:
            yield text, self._journal.reply
        async for run in self._setup.records.backwards(self._owner.thread.history[:-1]):
            yield run.message, run.reply


def _baseline(server: Server) -> tuple[Rule, ...]:
    """A run's rules follow those of `launch`, which must still win. On 1.x a repeat can cost subagents."""
    launched = server.permissions
    return () if set(ASK_FIRST) <= set(launched) else (*ASK_FIRST, *launched)


def _common(lists: list[Iterable[str]]) -> list[str]:
    """The tools that every list allows."""
    named = [set(each) for each in lists]
    return sorted(name for name in set().union(*named) if all({name, "*"} & each for each in named))


def _binding(session_id: str, place: Place) -> Binding:
    return Binding(session_id, place.key, place.boot_id, place.server.directory)
