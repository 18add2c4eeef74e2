"""Images and files that go with a prompt. We read them, so the server may be on another machine."""

import base64
import codecs
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from attrs import field, frozen
from attrs.validators import instance_of, optional

from opencode_rx.client.checks import required
from opencode_rx.errors import OptionError

MAX_BYTES = 20 << 20
MAX_TOTAL = 45 << 20  # 60 MiB in base64
_URL = re.compile(r"(https?://|file://|data:)", re.IGNORECASE)
_SIGNATURES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}


@frozen
class LoadedFile:
    """A file that has been read, in the form in which a server takes it."""

    name: str
    mime: str
    url: str = field(repr=False)  # a data URL

    @property
    def kind(self) -> str:
        """`text`, `image` or `pdf`."""
        return self.mime.removeprefix("application/").partition("/")[0]


@frozen
class File:
    """A file to send with a prompt. `source` is the content as bytes, a path on this machine, or a URL."""

    source: bytes | str | os.PathLike[str] = field(repr=False)
    name: str | None = required("A file", "text", optional(instance_of(str)), default=None)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.source, bytes | str | os.PathLike):
            raise OptionError(f"A file is a path, a URL or bytes, not {type(self.source).__name__}.")

    @property
    def label(self) -> str:
        """A name that is safe to show. It leaves out a URL's query, which may hold a signature."""
        source = self.source
        if isinstance(source, bytes) or str(source)[:5].lower() == "data:":
            source = ""
        elif isinstance(source, str) and _URL.match(source):
            address = unquote(re.split("[?#]", source)[0])
            source = "/".join(address.split("/")[3:])
        return self.name or Path(source).name or "attachment"


Files = Iterable[File | bytes | str | os.PathLike[str]]
"""The files of a run: each a `File`, or what would be its source."""


def load(files: Iterable[File]) -> list[LoadedFile]:
    """Reads `files`. Their total is limited, since a server echoes a prompt in one frame of its stream."""
    loaded, size = [], 0
    for file in files:
        loaded.append(_load(file))
        size += len(loaded[-1].url) * 3 // 4
        if size > MAX_TOTAL:
            raise OptionError(f"The files are larger than {MAX_TOTAL >> 20} MiB in all.")
    return loaded


def as_files(given: Files) -> tuple[File, ...]:
    """Checks the option `files`."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise OptionError("files must be a list of paths, URLs or bytes.")
    return tuple(each if isinstance(each, File) else File(each) for each in given)


def _load(file: File) -> LoadedFile:
    """Reads or downloads the file, and tells its type by its content. This blocks."""
    data = file.source if isinstance(file.source, bytes) else _fetch(file.source, file.label)
    if len(data) > MAX_BYTES:
        raise OptionError(f"The file {file.label} is larger than {MAX_BYTES >> 20} MiB.")
    mime = next((mime for start, mime in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None)
    if mime is None:
        mime, data = "text/plain", _text(data, file.label).encode()
    return LoadedFile(file.label, mime, f"data:{mime};base64,{base64.b64encode(data).decode()}")


def _fetch(source: str | os.PathLike[str], label: str) -> bytes:
    from http.client import HTTPException, InvalidURL
    from urllib.error import HTTPError
    from urllib.request import urlopen

    is_url = isinstance(source, str) and _URL.match(source)
    if not is_url:
        source = os.path.expanduser(source)
        if not os.path.isfile(source):
            raise OptionError(f"There is no file at {source[:300]}.")
    try:
        with urlopen(str(source), timeout=30) if is_url else open(source, "rb") as stream:
            data: bytes = stream.read(MAX_BYTES + 1)
            if len(data) <= MAX_BYTES:
                stream.read()  # only this raises if a download was cut short
            return data
    except (OSError, ValueError, HTTPException) as error:
        if isinstance(error, HTTPError):
            error.close()  # it is also the response, and holds the connection
        cause = "its URL is not valid" if isinstance(error, ValueError | InvalidURL) else error
        raise OptionError(f"Cannot read the file {label}: {cause}.") from None


def _text(data: bytes, label: str) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    # 2.x would drop it in silence, and 1.x would fail this turn and every later one.
    raise OptionError(f"The file {label} is not Unicode text, a PDF, or a PNG, JPEG, GIF or WebP image.")
