"""Hypothesis strategies: whole sessions with their truth, and what a network does to them."""

from itertools import pairwise
from random import Random

from attrs import evolve
from hypothesis import strategies as st

from opencode_rx.testing import tools
from opencode_rx.testing.fake.player import FULL, Script
from opencode_rx.testing.fake.server import sse
from opencode_rx.testing.fake.voice import Json
from opencode_rx.testing.steps import Chunk, Drop, Refusal, Step, Tokens
from opencode_rx.testing.story import Choice, Recording, Story
from opencode_rx.testing.tools import ToolCall

_AWKWARD = ("ha ", "\n\n", "\r\n", "data: x\n", "\u2028", "👩‍💻", "世界", '"', "\\", "\\ud83d", "\x00", " ")
_WORDS = st.sampled_from(_AWKWARD) | st.text(min_size=1, max_size=4)
_CHUNKS = st.lists(_WORDS, max_size=3) | st.just(["one ", "two ", "ha ", "ha ", "ha"])
_TOKENS = st.sampled_from(
    [Tokens(), Tokens(1200, 80, cache_read=800, reasoning=30), Tokens(7, 1), Tokens(FULL, 10), None]
)
_STATUSES = st.sampled_from(("pending", "in_progress", "completed", "cancelled"))
_QUESTIONS = st.builds(tools.question, _WORDS, st.just("Yes"), st.just("No"), multiple=st.booleans())
_TOOLS = st.one_of(
    _WORDS.map(lambda word: tools.shell(f"echo {word}")),
    st.builds(tools.read, st.just("missing.txt")),
    st.builds(tools.write, st.just("notes.txt"), _WORDS),
    st.builds(tools.todos, st.dictionaries(_WORDS, _STATUSES, max_size=3)),
    st.lists(_QUESTIONS, min_size=1, max_size=2).map(lambda questions: tools.form(*questions)),
)
_RETRIES = st.sampled_from([None] * 5 + [Refusal(429, times=1), Refusal(503, times=2)])
_CHOICES: st.SearchStrategy[Choice] = st.sampled_from(("yes", "yes", "yes", "no", "stop"))


def _one_in(n: int) -> st.SearchStrategy[bool]:
    return st.sampled_from([False] * (n - 1) + [True])


@st.composite
def stories(draw: st.DrawFn, *, depth: int = 2, drops: bool = True) -> Story:
    """Generates sessions with subagents to `depth`, tools, asks, retries, compaction, failures and aborts.

    With `drops`, the provider's connection may break in mid-text.
    """
    children: dict[str, Script] = {}

    def call(level: int) -> ToolCall:
        if level >= depth or not draw(_one_in(2 + 2 * level)):
            return draw(_TOOLS)
        played = script(level + 1)
        marker = f"[[child-{len(children)}]]"
        children[marker] = played
        return tools.subagent(marker)

    def step(*calls: ToolCall) -> Step:
        text: list[Chunk] = [*draw(_CHUNKS)]
        if drops and text and draw(_one_in(12)):
            text.insert(draw(st.integers(1, len(text))), Drop())
        thinking = draw(_CHUNKS) if draw(_one_in(3)) else []
        fail = Refusal() if draw(_one_in(15)) else draw(_RETRIES)
        return Step(text, *calls, reasoning=thinking, usage=draw(_TOKENS), fail=fail)

    def script(level: int) -> Script:
        widths = draw(st.lists(st.integers(1, 3), max_size=1 if level else 2))
        return [*(step(*(call(level) for _ in range(width))) for width in widths), step()]

    turns = [script(0) for _ in range(draw(st.integers(1, 2)))]
    aborts = {turn: draw(st.integers(1, 60)) for turn in range(len(turns)) if draw(_one_in(5))}
    choices = draw(st.lists(_CHOICES, min_size=1, max_size=4))
    return Story(turns, children, choices, aborts, seed=draw(st.integers(0, 1 << 16)))


def recordings(major: int | None = None, *, drops: bool = True) -> st.SearchStrategy[Recording]:
    """Generates stories as that version of OpenCode streams them, or with None as either does."""
    return st.builds(Story.record, stories(drops=drops), st.sampled_from([major] if major else [1, 2]))


@st.composite
def disturbed(draw: st.DrawFn, recording: Recording) -> list[bytes]:
    """Generates the recording's bytes in any chunks, mixed with repeats, comments and another session."""
    random = Random(draw(st.integers(0, 1 << 16)))
    lines = [line for frame in recording.frames for line in _stuttered(frame, random)]
    if draw(st.booleans()):
        stranger = evolve(draw(stories(depth=1)), seed=recording.story.seed + 1).record(recording.major)
        sources = [iter(lines)] * len(lines) + [map(sse, stranger.frames)] * len(stranger.frames)
        lines = [next(source) for source in random.sample(sources, len(sources))]
    stream = b"".join(lines)
    ends = random.sample(range(len(stream)), draw(st.integers(0, len(stream) // 20)))
    return [stream[start:end] for start, end in pairwise([0, *sorted(ends), len(stream)])]


def _stuttered(frame: Json, random: Random) -> list[bytes]:
    """Now and then repeats a frame, but never a delta: that would look like a model repeating itself."""
    again = not frame["type"].endswith("delta") and random.random() < 0.1
    return [sse(frame)] * (1 + again) + [b": heartbeat\n\n"] * (random.random() < 0.05)


@st.composite
def gaps(draw: st.DrawFn, frames: int) -> list[range]:
    """Generates stretches of a stream of that many frames to lose, for `FakeServer.replay`."""
    random, lost = Random(draw(st.integers(0, 1 << 16))), [range(0)]
    for start in sorted(random.sample(range(frames), min(frames, draw(st.integers(1, 8))))):
        if start >= lost[-1].stop:
            lost.append(range(start, min(start + random.choice((1, 1, 2, 5, 20, 100)), frames)))
    return lost[1:]
