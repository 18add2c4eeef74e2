"""Merges deltas, which are the bulk of any stream."""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from opencode_rx.events.types import Delta

T = TypeVar("T")


def merged(items: Iterable[T]) -> list[T]:
    """Returns the same items, with each run of adjacent deltas of one part joined into one."""
    out: list[Any] = []
    texts: list[str] = []  # of the run of deltas that `first` began
    first: Any = None
    kind: Any = None
    end = 0
    item: Any
    for item in items:
        if (
            type(item) is kind
            and item.offset == end
            and item.part_id == first.part_id
            and (item.scope is first.scope or item.scope == first.scope)
        ):
            texts.append(item.text)
            end += len(item.text)
            continue
        if len(texts) > 1:
            out[-1] = replace(first, text="".join(texts))
        if isinstance(item, Delta):
            first, kind, texts, end = item, type(item), [item.text], item.offset + len(item.text)
        else:
            kind, texts = None, []
        out.append(item)
    if len(texts) > 1:
        out[-1] = replace(first, text="".join(texts))
    return out
