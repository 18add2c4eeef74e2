from itertools import pairwise

import pytest
from hypothesis import given, strategies as st

from opencode_rx.protocol.sse import OVERSIZED, Parser


def parse(chunks, **options):
    parser = Parser(**options)
    return [event for chunk in chunks for event in parser.feed(chunk)]


def cut(data, places):
    edges = [0, *sorted(places), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b"data: a\n\ndata: b\n\n", [b"a", b"b"]),
        (b"data:a\n\ndata:  b\n\n", [b"a", b" b"]),
        (b"data: a\ndata\ndata: b\n\n", [b"a\n\nb"]),
        (b"data: a\r\ndata: b\r\n\r\ndata: c\r\r", [b"a\nb", b"c"]),
        (b": note\nid: 1\nevent: x\nretry: 5\ndata: a\n\n: note\n\n", [b"a"]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [b"a"]),
        (b"\n\n\ndata: a\n\n\n\n\ndata: b\n\n", [b"a", b"b"]),
        ("data: a\u2028b\x0b\x85\n\n".encode(), ["a\u2028b\x0b\x85".encode()]),
        (b"Data: a\ndata : b\n\ndata: cut short", []),
    ],
)
def test_the_rules_hold_whole_and_byte_by_byte(stream, events):
    assert parse([stream]) == parse(cut(stream, range(len(stream)))) == events


def by_the_standard(stream):
    events, data = [], None
    for line in stream.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True):
        name, _, value = line.rstrip(b"\r\n").partition(b":")
        if not line.strip(b"\r\n"):
            events, data = events + [data] * (data is not None), None
        elif name == b"data":
            data = (b"" if data is None else data + b"\n") + value.removeprefix(b" ")
    return events


PIECES = st.sampled_from([b"data: ", b"data", b":", b" ", b"x", b"\n", b"\n\n", b"\r", b"\xef\xbb\xbf"])


@given(st.lists(PIECES, max_size=40).map(b"".join), st.lists(st.integers(0, 100)))
def test_any_bytes_in_any_chunks_parse_as_the_standard_says(stream, places):
    assert parse(cut(stream, places)) == by_the_standard(stream)


@given(st.lists(st.integers(0, 300)), st.sampled_from([b"\n", b"\r\n"]))
def test_an_event_past_the_limit_is_skipped_and_its_neighbours_are_not(places, newline):
    stream = (b"data: %b\n\ndata: %b\n\ndata: c\n\n" % (b"a" * 50, b"b" * 200)).replace(b"\n", newline)
    assert parse(cut(stream, places), limit=50) == [b"a" * 50, OVERSIZED, b"c"]


def test_an_endless_event_is_refused_at_the_limit():
    assert parse([b"data: ", *[b"x" * 40] * 1000], limit=50) == [OVERSIZED]
