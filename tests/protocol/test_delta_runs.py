import json

import pytest
from hypothesis import given, settings, strategies as st

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.events.deltas import merged
from opencode_rx.protocol.decode import StreamDecoder
from opencode_rx.protocol.delta_runs import SHORTEST_RUN, join_runs
from opencode_rx.testing import Step, Story
from tests.recorded import through

LONG = 3 * SHORTEST_RUN


def line(text, part="prt_1", separators=(",", ":"), **after):
    body = {"sessionID": "ses", "partID": part, "delta": text, **after}
    frame = {"id": "evt", "type": "message.part.delta", "properties": body}
    return b"data: %b\n" % json.dumps(frame, separators=separators).encode()


def events(stream, **how):
    return through(StreamDecoder("", **how).feed(stream), op.standard())


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_a_long_run_becomes_one_line_with_all_its_text(separators):
    texts = [f'{number} "}}}}\n\\' for number in range(LONG)]
    lines = [b"before\n", *(line(text, separators=separators) for text in texts), b"after\n"]
    assert join_runs(lines) == [b"before\n", line("".join(texts), separators=separators), b"after\n"]


def test_runs_of_two_parts_stay_apart():
    assert join_runs([line("a")] * LONG + [line("b", "prt_2")] * LONG) == [
        line("a" * LONG),
        line("b" * LONG, "prt_2"),
    ]


def test_a_run_is_found_after_a_stretch_of_interleaved_sessions():
    mixed = [line("a"), line("b", "prt_2")] * LONG
    assert join_runs(mixed + [line("c", "prt_3")] * 100) == [*mixed, line("c" * 100, "prt_3")]


@pytest.mark.parametrize(
    "lines",
    [
        [line("a")] * (SHORTEST_RUN - 1),
        [line("a"), line("b", "prt_2")] * LONG,
        [line("a", field="text"), line("a", field="other")] * LONG,
        [line("a")] * LONG + [line("a")[:-3] + b"\n"],
        [line("a")[:-4] + b"\n"] * LONG,
        [line("a")] * LONG + [line("\ud83d")],
    ],
    ids=[
        "short",
        "interleaved",
        "other fields after the text",
        "one cut short",
        "all cut short",
        "half an emoji",
    ],
)
def test_anything_else_is_left_alone(lines):
    assert join_runs(lines) == lines


@settings(max_examples=25)
@given(st.sampled_from([1, 2]), st.lists(st.text(min_size=1), min_size=LONG, max_size=2 * LONG))
def test_joining_changes_only_where_the_text_is_cut(major, words):
    stream = Story([[Step([*words, "."], reasoning=[*words, "."])]]).record(major).stream
    exact, joined = events(stream), events(stream, lean=True)
    assert merged(joined) == merged(exact)
    assert sum(isinstance(event, oc.Delta) for event in joined) < len(words)
