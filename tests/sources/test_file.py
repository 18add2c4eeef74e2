import asyncio
import io
import os

import pytest
from reactivex import operators as rxop

import opencode_rx as oc
from tests import recorded

PATH = recorded.ROOT / "2.2.5/text/stream.sse"


def read(source):
    return oc.from_file(source).pipe(rxop.to_list()).run()


async def test_it_reads_the_same_with_and_without_an_event_loop():
    frames = recorded.frames("2.2.5/text", origin=str(PATH))
    assert read(PATH) == [frame async for frame in oc.iterate(oc.from_file(PATH))] == frames


async def test_a_pipe_gives_its_frames_as_they_come():
    out, into = os.pipe()
    with open(out, "rb") as source, open(into, "wb", buffering=0) as sink:
        frames = oc.iterate(oc.from_file(source))
        sink.write(b'data: {"type":"server.connected","data":{}}\n\n')
        assert (await asyncio.wait_for(anext(frames), 10)).type == "server.connected"
        sink.close()
        assert [frame async for frame in frames] == []


def test_a_recording_may_begin_with_a_huge_frame():
    huge = b'data: {"type":"novel","data":{"x":"%b"}}\n\n' % (b"x" * 2**22)
    assert [frame.type for frame in read(io.BytesIO(huge))] == ["novel"]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(oc.FormatError, match=r"gone\.sse: No such file"):
        read(tmp_path / "gone.sse")


def test_a_file_opened_as_text_is_refused():
    with PATH.open() as file, pytest.raises(oc.OptionError, match="binary mode"):
        read(file)
