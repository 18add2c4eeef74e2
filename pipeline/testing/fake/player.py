"""Plays scripts as OpenCode would, in either version's voice, and keeps the account of what it did."""

import asyncio
import re
from collections import deque
from collections.abc import Coroutine, Sequence
from itertools import count
from random import Random
from typing import Any, TypeVar

from opencode_rx.errors import OptionError
from opencode_rx.events.content import Status
from opencode_rx.testing.fake.voice import FakeWire, Kind, PlayedCall, Verdict, Voice
from opencode_rx.testing.fake.voice1 import Voice1
from opencode_rx.testing.fake.voice2 import Voice2
from opencode_rx.testing.provider import bill
from opencode_rx.testing.steps import Stall, Step, Tokens
from opencode_rx.testing.tools import ToolCall
from opencode_rx.testing.truth import Account, Used

T = TypeVar("T")
Script = Sequence[str | Step]

FULL = 192_000  # a step with this much input is followed by a compaction
_RETRIES = 5
_MARKER = re.compile(r"\[\[[\w.-]+\]\]")
_VOICES: dict[int, type[Voice]] = {1: Voice1, 2: Voice2}

# How long things take on a real server, in seconds. A recording's clock shows it, but nothing waits.
_FIRST_TOKEN = (0.3, 4.0)
_CHUNK = (0.01, 0.2)
_TOOL = (0.02, 8.0)
_BACKOFF = (1.0, 5.0)


class FakeStage:
    """The sessions of one imitated server. The seed decides how parallel work interleaves."""

    def __init__(self, major: int, wire: FakeWire, *, approvals: bool) -> None:
        if major not in _VOICES:
            raise OptionError(f"OpenCode's major version is 1 or 2, not {major!r}.")
        self.voice, self.wire, self.approvals = _VOICES[major], wire, approvals
        self.scripts: dict[str, Script] = {}
        self.unscripted: Script = ["This is a scripted reply."]
        self.players: dict[str, Player] = {}
        self.asks: dict[str | None, tuple[Player, PlayedCall]] = {}
        self._random = Random(wire.seed)

    def create(self, title: str | None = None) -> "Player":
        """Makes a root session."""
        player = Player(self, None, title, "build")
        player.voice.created()
        return player

    def script_for(self, prompt: str) -> Script:
        """Returns the script of the last known marker in `prompt`, or else the one for any prompt."""
        markers = [marker for marker in _MARKER.findall(prompt) if marker in self.scripts]
        return self.scripts[markers[-1]] if markers else self.unscripted

    def reply(self, ask_id: str | None, verdict: Verdict) -> bool:
        """Answers an ask, and returns False if it is not open.

        A plain rejection also rejects the session's other approvals, as on the real servers.
        """
        if ask_id not in self.asks:
            return False
        player, call = self.asks[ask_id]
        alike = [c for p, c in self.asks.values() if p is player and not c.questions and c is not call]
        for each in [call, *alike] if verdict.stops and not call.questions else [call]:
            player.settle(each, verdict)
        return True

    async def beat(self, seconds: tuple[float, float]) -> None:
        """Lets the other sessions go on for a moment, which on a real server would last that long."""
        self.wire.take(seconds)
        for _ in range(self._random.choice((1, 1, 2, 4))):
            await asyncio.sleep(0)


class Player:
    """One session. It can be aborted wherever it awaits, so between awaits its frames are whole."""

    def __init__(self, stage: FakeStage, parent: Voice | None, title: str | None, agent: str) -> None:
        self.stage, self.account = stage, Account()
        self.voice = stage.voice(stage.wire, parent, title, agent)
        self.turn: asyncio.Future[Status] | None = None  # None while idle
        self._inbox: deque[tuple[str, str]] = deque()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._answer = ""
        stage.players[self.voice.id] = self

    def prompt(self, text: str, id: str | None = None) -> asyncio.Future[Status]:
        """Starts a turn, or joins the one under way, and returns its future status."""
        id = id or self.stage.wire.id("msg")
        self.voice.prompted(id, text)
        if not self.voice.parent:
            self.account.prompts.append(text)
        self._inbox.append((id, text))
        if not self.turn:
            self.turn = asyncio.get_running_loop().create_future()
            self.voice.began()
            self._spawn(self._work())
        return self.turn

    def abort(self) -> bool:
        """Aborts the turn and its subagents. Returns False if there is no turn."""
        if not self.turn:
            return False
        calls = list(self.voice.running.values())

        def abort_children() -> None:
            for call in calls:
                if call.child:
                    self.stage.players[call.child.id].abort()

        self._spend("step", self.voice.aborted(abort_children))
        for call in calls:
            self.account.tools[call.id] = Used(call.name, call.input, None)
            if self.stage.asks.pop(call.ask_id, None):
                self.account.asks[call.id] = "cancelled"
        self._end("aborted")
        return True

    def kill(self) -> None:
        """Stops the work without a frame, and leaves the session fit for another prompt."""
        for task in self._tasks:
            task.cancel()
        self.turn = None
        self._inbox.clear()
        self.voice.running.clear()

    def settle(self, call: PlayedCall, verdict: Verdict) -> None:
        """Gives a call the user's reply to its ask."""
        assert call.verdict
        del self.stage.asks[call.ask_id]
        self.voice.settled(call, verdict)
        call.verdict.set_result(verdict)
        decisions = ("skipped", "answered") if call.questions else ("rejected", "approved")
        self.account.asks[call.id] = decisions[verdict.yes]

    def _spawn(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _end(self, status: Status) -> None:
        assert self.turn
        self.account.statuses.append(status)
        self.turn.set_result(status)
        self.kill()

    def _spend(self, purpose: str, tokens: Tokens | None) -> None:
        if tokens:
            self.account.spend(purpose, bill("priced", tokens))

    async def _work(self) -> None:
        status: Status = "completed"
        while self._inbox and status == "completed":
            id, text = self._inbox.popleft()
            self.voice.delivered(id)
            if not self.voice.title:
                self._spend("title", self.voice.titled(Tokens(500, 5)))
            status = await self._play(self.stage.script_for(text))
        if status != "failed":
            self.voice.ended(status)
        self._end(status)

    async def _play(self, script: Script) -> Status:
        for line in [*script, "This is a scripted reply."]:
            step = Step(line) if isinstance(line, str) else line
            self.voice.step()
            await self.stage.beat(_FIRST_TOKEN)
            if not await self._generate(step):
                return "failed"
            declined = any(await asyncio.gather(*map(self._spawn, map(self._run, self._start(step)))))
            self.voice.stepped(declined)
            self._spend("step", step.usage)
            if declined or not step.tools:
                break
            if step.usage and step.usage.input >= FULL:
                self.voice.compacted(["What happened ", "so far."], Tokens(2000, 100))
                self._spend("compaction", Tokens(2000, 100))
        return "declined" if declined else "completed"

    async def _generate(self, step: Step) -> bool:
        """Calls the model until it finishes. False if the provider's refusal stands."""
        for attempt in count(1):
            refusal = step.fail
            if refusal and (refusal.times is None or attempt <= refusal.times):
                if attempt > _RETRIES or not (refusal.status == 429 or refusal.status >= 500):
                    self.voice.refused(refusal)
                    self._answer = refusal.message
                    return False
                self.voice.retried(attempt, refusal)
            elif await self._say("reasoning", step, attempt) and await self._say("text", step, attempt):
                break
            else:
                self.voice.dropped(attempt)
            await self.stage.beat(_BACKOFF)
        return True

    async def _say(self, kind: Kind, step: Step, attempt: int) -> bool:
        """Streams the step's text or reasoning. Returns False if the provider's connection drops."""
        said: list[str] = []
        try:
            for chunk in getattr(step, kind):
                if isinstance(chunk, str):
                    self.voice.said(kind, chunk)
                    said.append(chunk)
                    await (asyncio.sleep(step.delay) if step.delay else self.stage.beat(_CHUNK))
                elif isinstance(chunk, Stall):
                    await chunk.hold()
                elif attempt <= chunk.times:
                    return False
        finally:
            self._answer = "".join(said)
            if kind == "text":
                self.account.text += self._answer
            else:
                self.account.thinking += self._answer
        return True

    def _start(self, step: Step) -> list[PlayedCall]:
        calls = [self._call(tool) for tool in step.tools]
        self.voice.streamed(calls, step.usage)
        for call in calls:
            self.voice.running[call.id] = call
            if call.verdict:
                self.stage.asks[call.ask_id] = self, call
            elif call.child:
                self.stage.players[call.child.id].prompt(call.input["prompt"])
            elif call.todos is not None:
                self.account.todos = [(todo["content"], todo["status"]) for todo in call.todos]
                self._finish(call, "")
        return [call for call in calls if call.id in self.voice.running]

    def _call(self, tool: ToolCall) -> PlayedCall:
        call = PlayedCall(self.stage.wire.id("call"), *tool.on(self.voice.major))
        name, input = tool.v2
        if name == "subagent":
            child = Player(self.stage, self.voice, input["description"], input["agent"])
            call.child, child.account.task_id = child.voice, call.id
        elif name == "question" or (name == "shell" and self.stage.approvals):
            call.verdict = asyncio.get_running_loop().create_future()
        return call

    async def _run(self, call: PlayedCall) -> bool:
        """Plays a call, and returns whether the user stopped the turn.

        The tools are stand-ins: a shell echoes, no file can be read, and the rest say `ok`.
        """
        verdict = await asyncio.shield(call.verdict) if call.verdict else Verdict(yes=True)
        child = self.stage.players[call.child.id] if call.child else None
        if child and child.turn:
            await asyncio.shield(child.turn)
        await self.stage.beat(_TOOL)
        if not verdict.yes:
            self._fail(call, verdict)
        elif child:
            end = self._finish if child.account.statuses == ["completed"] else self._fail
            end(call, child._answer)
        elif call.name == "read":
            self._fail(call, "File not found")
        else:
            command = call.input.get("command", "")
            self._finish(call, command[5:] + "\n" if command.startswith("echo ") else "ok")
        return verdict.stops

    def _finish(self, call: PlayedCall, output: str) -> None:
        self.account.tools[call.id] = Used(call.name, call.input, self.voice.returned(call, output))
        del self.voice.running[call.id]

    def _fail(self, call: PlayedCall, cause: Verdict | str) -> None:
        self.voice.raised(call, cause)
        self.account.tools[call.id] = Used(call.name, call.input, None)
        del self.voice.running[call.id]
