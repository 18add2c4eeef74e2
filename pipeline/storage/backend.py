"""What a kind of store must implement. `stores/memory.py` is the shortest example."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeVar

from opencode_rx.storage.index.table import IndexWork
from opencode_rx.storage.notify import Notifier
from opencode_rx.storage.types import PAGE, Append, Head, Page, Record

T = TypeVar("T")


class Backend(ABC):
    """Keeps the data of a `Store`: logs, records, sums, and a sorted table for the index.

    Arguments arrive checked. Each write is atomic, and is applied once however often the back end retries
    it. A fault is a `StoreError`. Names and keys sort by code point.

    After a write by any process, call `self.notifier.stream_changed` or `record_changed`, which wake those
    who wait. Call `anything_changed` when news may have been missed, as after a lost connection.
    `opencode_rx.testing.StoreContract` tests all of this.

    Example:
        store = oc.Store(MyBackend())
    """

    shared = True  # whether other processes can open the same data
    append_size = PAGE  # how many events a writer that has a backlog should put in one append

    def __init__(self) -> None:
        self.notifier = Notifier(self.watch)

    async def open(self) -> None:  # noqa: B027
        """Makes sure that the store can be used. Only `async with` calls it, so connect on demand too."""

    async def close(self) -> None:  # noqa: B027
        """Lets go of files and connections."""

    def watch(self, topic: str) -> None:  # noqa: B027
        """Is called when `topic` enters or leaves `self.notifier.topics`, for a back end that subscribes."""

    # Logs

    @abstractmethod
    async def append(self, append: Append) -> int:
        """Carries out `Store.append`, and returns the stream's last number.

        If `append.batch` is a repeat, return what that writer's latest append returned. Otherwise
        `append.advance` gives the new head or raises. Pass the events to `index_events` in the same
        transaction.
        """

    @abstractmethod
    async def read(self, stream: str, after: int, limit: int) -> Page:
        """Returns the head, and at most `limit` of the kept events whose numbers are above `after`.

        The page stops early, with the event that takes it to 4 MiB.
        """

    @abstractmethod
    async def marks(self, stream: str, keys: Sequence[str]) -> dict[str, str]:
        """Returns those of the stream's marks that exist."""

    @abstractmethod
    async def streams(self, prefix: str, after: str | None, limit: int) -> dict[str, Head]:
        """Returns the first `limit` open or ended streams with that prefix, in order of name."""

    @abstractmethod
    async def trim(self, stream: str, first: int | None) -> None:
        """Drops the events below `first`, with their marks. Deletes the stream for None, or if none is left.

        A deleted stream keeps its head, fence and writers. Pass it to `unindex_stream`, and do the same
        for a stream that expires.
        """

    @abstractmethod
    async def forget_deleted(self) -> None:
        """Removes all that is left of the streams that were deleted or have expired."""

    async def compact(self) -> None:  # noqa: B027
        """Gives free space back to the system, after a prune."""

    async def upgrade(self) -> None:  # noqa: B027
        """Brings up to date whatever an earlier release has written."""

    # The index of sessions and spend

    @abstractmethod
    async def read_index(self, work: IndexWork[T]) -> T:
        """Returns `await work(table)`, on a table that reflects every append that has returned."""

    @abstractmethod
    async def write_index(self, work: IndexWork[T]) -> T:
        """Returns `await work(table)`, as one transaction. It may run `work` again after a conflict."""

    # Records

    @abstractmethod
    async def get(self, key: str) -> Record | None:
        """Returns the record, unless it is absent or has expired."""

    @abstractmethod
    async def put(self, key: str, data: bytes | None, version: int | None, ttl: float | None) -> int:
        """Sets the record to this JSON, or deletes it for None, and returns a version above all before.

        If `version` is given and is not the record's, it changes nothing and returns 0.
        """

    @abstractmethod
    async def records(self, prefix: str) -> list[Record]:
        """Returns the records with that prefix, in order of key."""

    # Sums

    @abstractmethod
    async def add(self, account: str, entry: str, amounts: Mapping[str, int]) -> dict[str, int]:
        """Adds the amounts unless the account has counted `entry`, and returns all its sums."""

    @abstractmethod
    async def totals(self, account: str) -> dict[str, int]:
        """Returns the account's sums."""
