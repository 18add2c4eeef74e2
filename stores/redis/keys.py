"""The names of keys and channels. Braces are hash tags: they keep a script's keys on one cluster node."""

import re
from functools import lru_cache
from urllib.parse import quote

from opencode_rx.errors import OptionError


@lru_cache(4096)
def _plain(name: str) -> str:
    return quote(name, safe="/:")


class Keys:
    def __init__(self, prefix: str) -> None:
        if not re.fullmatch(r"[\w.:/-]+", prefix, re.ASCII):
            raise OptionError(f"A key prefix is made of letters, digits and . : / _ -, unlike {prefix!r}.")
        self._prefix = prefix
        self.format = f"{prefix}:{{store}}:format"
        self.streams = f"{prefix}:{{store}}:streams"
        self.records = f"{prefix}:{{records}}:keys"

    def stream(self, name: str) -> list[str]:
        return [f"{self._prefix}:{{stream:{_plain(name)}}}:{part}" for part in ("head", "log", "usage")]

    def record(self, key: str) -> str:
        return f"{self._prefix}:{{records}}:value:{_plain(key)}"

    def write(self, key: str, caller: str) -> list[str]:
        rest = [
            f"{self._prefix}:{{records}}:{part}" for part in ("deadlines", "version", f"receipt:{caller}")
        ]
        return [self.record(key), self.records, *rest]

    def account(self, name: str) -> list[str]:
        return [f"{self._prefix}:{{account:{_plain(name)}}}:{part}" for part in ("sums", "counted")]

    def channel(self, topic: str) -> str:
        return f"{self._prefix}:{{changed}}:{_plain(topic)}"
