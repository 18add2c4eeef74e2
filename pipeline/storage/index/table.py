"""The sorted table that a back end provides for the index."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from typing import TypeVar

T = TypeVar("T")


class IndexTable(ABC):
    """A map of text to text, in order of key by code point. A back end need not know what is in it.

    No key or value holds a control character other than U+001F.
    """

    @abstractmethod
    async def get(self, keys: Collection[str]) -> dict[str, str]:
        """Returns the values of those keys that exist."""

    @abstractmethod
    async def scan(self, low: str, high: str, limit: int, reverse: bool = False) -> dict[str, str]:
        """Returns the first `limit` rows with `low <= key < high`, in order, or the last in reverse."""

    @abstractmethod
    async def write(self, rows: Mapping[str, str | None]) -> None:
        """Sets the rows, and deletes those whose value is None."""


# Reads or changes the index. It awaits nothing but the table, so a back end may run it in a thread.
IndexWork = Callable[[IndexTable], Awaitable[T]]


async def chunks(table: IndexTable, low: str, high: str, size: int = 2000) -> AsyncIterator[dict[str, str]]:
    """Yields all the rows with `low <= key < high`, `size` at a time."""
    while True:
        rows = await table.scan(low, high, size)
        if rows:
            yield rows
        if len(rows) < size:
            return
        low = just_after(next(reversed(rows)))


def unjoined(joined: str | None) -> dict[str, str]:
    """Returns the rows in text that has each key and then its value, all separated by U+001E."""
    parts = joined.split("\x1e") if joined else []
    return dict(zip(parts[::2], parts[1::2], strict=True))


def just_after(key: str) -> str:
    """Returns the lowest key that is above `key`."""
    return key + "\x1f"


def under(prefix: str) -> tuple[str, str]:
    """Returns the range of the keys that begin with `prefix`."""
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)
