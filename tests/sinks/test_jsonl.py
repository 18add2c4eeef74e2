import io
from pathlib import Path

import pytest
import reactivex as rx

import opencode_rx as oc
from opencode_rx import sinks
from tests.stores.events import titles

EVENTS = titles("two\nlines", "🙂")
LINES = b"".join(oc.to_json(event) + b"\n" for event in EVENTS)


async def test_a_file_is_appended_to_and_a_cut_line_spoils_no_other(tmp_path):
    path = tmp_path / "events.jsonl"
    await oc.drain(rx.empty(), sinks.JsonLines(path))
    assert path.read_bytes() == b""
    path.write_bytes(b'{"cut')
    for _ in range(2):
        await oc.drain(rx.of(*EVENTS), sinks.JsonLines(path))
    assert path.read_bytes() == b'{"cut\n' + LINES * 2


async def test_an_open_file_gets_utf_8_and_stays_open():
    binary, text, narrow = io.BytesIO(), io.StringIO(), io.TextIOWrapper(io.BytesIO(), "ascii")
    await oc.drain(rx.of(*EVENTS), *map(sinks.JsonLines, (binary, text, narrow)))
    assert binary.getvalue() == text.getvalue().encode() == narrow.buffer.getvalue() == LINES


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
async def test_a_full_disk_is_reported():
    with pytest.raises(oc.SinkError, match="No space left"):
        await oc.drain(rx.of(*EVENTS), sinks.JsonLines("/dev/full"))
