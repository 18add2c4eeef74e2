"""Dicts that forget their oldest keys, for what must outlive a turn without growing for ever."""

from collections import OrderedDict
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Recent(OrderedDict[K, V]):
    """A dict of the last `limit` keys that were `put`."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: K, value: V) -> V:
        """Sets a key, makes it the newest, and returns the value."""
        self[key] = value
        self.move_to_end(key)
        if len(self) > self.limit:
            self.popitem(last=False)
        return value


def put_bounded(values: dict[K, V], key: K, value: V, limit: int) -> None:
    """Sets a key of a plain dict, and drops the oldest key if there are then more than `limit`.

    A plain dict is cheaper to make than a `Recent`, which suits the many small ones that a session has.
    """
    values[key] = value
    if len(values) > limit:
        del values[next(iter(values))]
