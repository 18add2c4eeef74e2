import base64
from asyncio import to_thread

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

from opencode_rx import File, OptionError
from opencode_rx.client.inputs.files import MAX_BYTES, load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_the_same_however_it_was_saved(encoding):
    url = load([File("héllo".encode(encoding))])[0].url
    assert url == "data:text/plain;base64," + base64.b64encode("héllo".encode()).decode()


@pytest.mark.parametrize(
    ("start", "mime"),
    [(b"\xff\xd8\xff\xe0", "image/jpeg"), (b"GIF89a", "image/gif"), (b"RIFF\n\0\0\0WEBP", "image/webp")],
)
def test_the_content_tells_the_type_and_not_the_name(start, mime):
    assert load([File(start, "a.txt")])[0].mime == mime


def test_a_huge_file_and_a_directory_are_refused(tmp_path):
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(100 * MAX_BYTES)
    with pytest.raises(OptionError, match="larger than 20 MiB"):
        load([File(tmp_path / "huge")])
    with pytest.raises(OptionError, match="no file"):
        load([File(tmp_path)])


@pytest.mark.parametrize("path", ["/missing.txt?sig=SECRET", "/cut.txt?sig=SECRET", "/a b.txt?sig=SECRET"])
async def test_a_failed_download_is_refused_without_its_query(path):
    async def cut(request):
        response = web.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    (app := web.Application()).router.add_get("/cut.txt", cut)
    async with Site(app) as site:
        with pytest.raises(OptionError, match=r"Cannot read the file .*\.txt") as caught:
            await to_thread(load, [File(f"http://127.0.0.1:{site.port}{path}")])
    assert "SECRET" not in str(caught.value)


def test_files_that_no_frame_would_hold_together_are_refused():
    with pytest.raises(OptionError, match="45 MiB in all"):
        load([File(b"a" * (16 << 20))] * 3)
