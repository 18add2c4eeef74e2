"""A whole session as data, and its recording in either version."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from typing import Any, Literal

from attrs import Factory, field, frozen

from opencode_rx.testing.fake.player import FakeStage, Player, Script
from opencode_rx.testing.fake.server import sse
from opencode_rx.testing.fake.voice import FakeWire, Json, Verdict
from opencode_rx.testing.truth import Truth

Choice = Literal["yes", "no", "stop"]  # "no" gives a reason where it can, so the model goes on
_TICKS_BETWEEN_REPLIES = 7

# How long the user takes, in seconds.
_TO_REPLY = (2.0, 30.0)
_TO_PROMPT_AGAIN = (10.0, 600.0)


@frozen
class Recording:
    """What a server of version `major` would send, and what really happened."""

    major: int
    session_id: str
    story: "Story"
    frames: list[Json] = field(repr=False)
    truth: Truth = field(repr=False)

    @property
    def stream(self) -> bytes:
        """The frames as the bytes of an event stream."""
        return b"".join(map(sse, self.frames))

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """Hypothesis would print every frame of a failing example."""
        printer.pretty(self.story)
        printer.text(f".record({self.major})")


@frozen
class Story:
    """A session in neither version: a script for each turn. A subagent's prompt is its marker in `children`.

    Example:
        Story([[Step("Hi", tools.shell("echo hi")), "Done"]]).record(2)
    """

    turns: Sequence[Script]
    children: Mapping[str, Script] = Factory(dict)
    choices: Sequence[Choice] = ("yes",)  # the user's replies, over and over
    aborts: Mapping[int, int] = Factory(dict)  # the tick at which a turn is aborted, by its index
    seed: int = 0  # decides the ids, and how parallel work interleaves
    start: int = 1_800_000_000_000  # when the session is made, in milliseconds since 1970

    def record(self, major: int) -> Recording:
        """Plays the story as OpenCode of that major version would."""
        with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
            return thread.submit(asyncio.run, self._play(major)).result()

    async def _play(self, major: int) -> Recording:
        frames: list[Json] = []
        choices = cycle(self.choices)
        wire: FakeWire = FakeWire(
            frames.append, lambda: self.start + wire.elapsed + len(frames) // 2, self.seed
        )
        stage = FakeStage(major, wire, approvals=True)
        stage.scripts.update(self.children)
        root = stage.create()
        for index, script in enumerate(self.turns):
            stage.unscripted = script
            await _attend(root, choices, self.aborts.get(index))
            wire.take(_TO_PROMPT_AGAIN)
        truth = Truth({id: player.account for id, player in stage.players.items()})
        return Recording(major, root.voice.id, self, frames, truth)


async def _attend(root: Player, choices: Iterator[Choice], abort_at: int | None) -> None:
    """Plays the user for one turn."""
    turn, ticks = root.prompt("Please go ahead."), count(1)
    while not turn.done():
        await asyncio.sleep(0)
        tick = next(ticks)
        if tick == abort_at:
            root.abort()
        elif tick % _TICKS_BETWEEN_REPLIES == 0 and root.stage.asks:
            root.stage.wire.take(_TO_REPLY)
            _reply(root.stage, next(choices))
    await asyncio.sleep(0)  # for the cancelled tasks to close their accounts


def _reply(stage: FakeStage, choice: Choice) -> None:
    player, call = next(reversed(stage.asks.values()))
    answers = [[question["options"][0]["label"]] for question in call.questions or ()]
    # The versions agree on a refusal with a reason only for a session's sole approval.
    sole = not call.questions and sum(asker is player for asker, _ in stage.asks.values()) == 1
    stage.reply(
        call.ask_id, Verdict(choice == "yes", "Not that." if choice == "no" and sole else None, answers)
    )
