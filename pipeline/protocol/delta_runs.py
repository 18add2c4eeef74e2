"""Joins a run of one part's deltas into one frame, before any of them is decoded.

A reader that has fallen behind finds many deltas of the same part in one read. Their lines differ only in the
frame's id and time, which come first, and in the text:

    data: {"id":"evt_1","type":"message.part.delta","properties":{"partID":"prt_1","delta":"Hello "}}
    data: {"id":"evt_2","type":"message.part.delta","properties":{"partID":"prt_1","delta":"world"}}
                               '-------------------------- head ---------------------------'     tail

So one comparison of bytes tells that a line continues the run, at a tenth of the cost of decoding and mapping
it. Lines of any other form are left as they are.
"""

import re
from itertools import groupby
from operator import itemgetter

import msgspec

SHORTEST_RUN = 8  # we look for a run only at every so many lines, so that looking costs next to nothing
_LONGEST_RUN = 512

_TYPE_WITHIN = 200  # bytes from the start of a line
_TEXT_BEGINS = re.compile(rb'"delta": ?"')
_TEXT = re.compile(rb'(?:[^"\\\n]+|\\.)*+')  # up to the closing quote
_decode_string = msgspec.json.Decoder(str).decode


def join_runs(lines: list[bytes]) -> list[bytes]:
    """Takes the lines of frames, each with its newline, and puts one line in place of each long run."""
    joined: list[bytes] = []
    done = 0  # how many of `lines` are accounted for in `joined`
    probe, stride = SHORTEST_RUN - 1, SHORTEST_RUN
    while probe < len(lines):
        head = _head_of(lines[probe])
        if head and lines[probe - 1][head] == lines[probe][head]:
            stride = SHORTEST_RUN
            start, run = _run_around(lines, probe, head, earliest=done)
            if len(run) >= SHORTEST_RUN:
                joined += lines[done:start]
                joined += _join(run, text_at=head.stop)
                done = start + len(run)
                probe = done - 1
        elif head:  # sessions that write at the same time leave no runs, so we look less and less often
            stride *= 2
        probe += stride
    return joined + lines[done:] if done else lines


def _head_of(line: bytes) -> slice | None:
    """Returns where a delta's head is in its line, or None if the line is not a delta."""
    type_ends = line.find(b'.delta"', 0, _TYPE_WITHIN)
    text = _TEXT_BEGINS.search(line, type_ends) if type_ends > 0 else None
    return slice(line.rfind(b'"', 0, type_ends), text.end()) if text else None


def _run_around(lines: list[bytes], index: int, head: slice, earliest: int) -> tuple[int, list[bytes]]:
    """Returns the adjacent lines that have the same head as the line at `index`, and where they start."""
    start, wanted = index, lines[index][head]
    while start > earliest and lines[start - 1][head] == wanted:
        start -= 1
    _, run = next(groupby(lines[start : start + _LONGEST_RUN], itemgetter(head)))
    return start, list(run)


def _join(run: list[bytes], text_at: int) -> list[bytes]:
    """Returns one line with all the text of a run. If that is not safe, returns the run as it is."""
    first = run[0]
    tail = _TEXT.sub(b"", first[text_at:], count=1)
    if not tail.startswith(b'"'):
        return run
    text = b"".join(map(itemgetter(slice(text_at, None)), run)).replace(tail, b"")
    try:
        _decode_string(b'"%b"' % text)
    except ValueError:  # a line with another tail has left its newline behind, or there is half an emoji
        return run
    return [first[:text_at] + text + tail]
