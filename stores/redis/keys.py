"""The names of keys and channels. Braces are hash tags: they keep a script's keys on one cluster node."""

import re
from functools import lru_cache
from urllib.parse import quote

from opencode_rx.errors import OptionError


@lru_cache(4096)
def _plain(name: str) -> str:
    return quote(name, safe="/:")


class Keys:
    """The keys of one store. `docs/storage-format.md` says what each holds."""

    def __init__(self, prefix: str) -> None:
        if not re.fullmatch(r"[\w.:/-]+", prefix, re.ASCII):
            raise OptionError(f"A key prefix is made of letters, digits and . : / _ -, unlike {prefix!r}.")
        self._prefix = prefix
        self.format = f"{prefix}:{{store}}:format"
        self.streams = f"{prefix}:{{store}}:streams"
        self.registry = [self.streams, f"{prefix}:{{store}}:due", f"{prefix}:{{store}}:writing"]
        self.index = [f"{prefix}:{{index}}:rows", f"{prefix}:{{index}}:keys"]
        self.records = f"{prefix}:{{records}}:keys"

    def of_stream(self, name: str, part: str) -> str:
        return f"{self._prefix}:{{stream:{_plain(name)}}}:{part}"

    def stream(self, name: str) -> list[str]:
        start = self.of_stream(name, "")
        return [start + "head", start + "log", start + "marks", start + "facts"]

    def record(self, key: str) -> str:
        return f"{self._prefix}:{{records}}:value:{_plain(key)}"

    def put(self, key: str, caller: str) -> list[str]:
        parts = "deadlines", "version", f"receipt:{caller}"
        return [self.record(key), self.records, *[f"{self._prefix}:{{records}}:{part}" for part in parts]]

    def account(self, name: str) -> list[str]:
        return [f"{self._prefix}:{{account:{_plain(name)}}}:{part}" for part in ("sums", "counted")]

    def channel(self, topic: str) -> str:
        return f"{self._prefix}:{{changed}}:{_plain(topic)}"
