"""Images and files that go with a prompt."""

import os
from collections.abc import Iterable

from attrs import field, frozen

from opencode_rx.errors import OptionError


@frozen
class File:
    """`source` is the content itself as bytes, a path on this machine, or an http, https or data URL."""

    source: bytes | str | os.PathLike[str] = field(repr=False)
    name: str | None = None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.source, bytes | str | os.PathLike):
            raise OptionError(f"A file is a path, a URL or bytes, not {type(self.source).__name__}.")


Files = Iterable[File | bytes | str | os.PathLike[str]]


def files(given: Files) -> tuple[File, ...]:
    alone = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    if alone:
        raise OptionError("files must be a list of paths, URLs or bytes.")
    return tuple(each if isinstance(each, File) else File(each) for each in given)
