"""Merges deltas, which are the bulk of any stream."""

from collections.abc import Iterable
from typing import Any, TypeVar

from opencode_rx.events.types import Delta

T = TypeVar("T")


def merged(items: Iterable[T]) -> list[T]:
    """Returns the same items, with each run of adjacent deltas of one part joined into one."""
    out: list[Any] = []
    first: Delta | None = None
    texts: list[str] = []
    end = 0

    def close() -> None:
        if first and len(texts) > 1:
            out[-1] = type(first)(first.scope, first.time, "".join(texts), first.part_id, first.offset)

    for item in items:
        if not isinstance(item, Delta):
            close()
            first = None
        elif (
            first
            and item.offset == end
            and item.part_id == first.part_id
            and type(item) is type(first)
            and (item.scope is first.scope or item.scope == first.scope)
        ):
            texts.append(item.text)
            end += len(item.text)
            continue
        else:
            close()
            first, texts, end = item, [item.text], item.offset + len(item.text)
        out.append(item)
    close()
    return out
