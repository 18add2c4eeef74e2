"""The requests that make and remove git worktrees, and that free a directory."""

from abc import ABC, abstractmethod

from attrs import frozen

from opencode_rx.client.api.http import Http


@frozen
class Checkout:
    """Where our directory is on the server. `root` is that of its git checkout, if it is in one."""

    directory: str
    root: str


class Worktrees(ABC):
    """Manages the worktrees of the repository that our directory is in."""

    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    async def checkout(self) -> Checkout:
        """Reads where our directory is."""

    @abstractmethod
    async def create(self, name: str) -> str:
        """Makes a worktree at our checkout's commit, and returns its root once the files are there."""

    @abstractmethod
    async def remove(self, root: str) -> None:
        """Deletes a worktree with all that is in it. 1.x also deletes its checked-out branch."""

    @abstractmethod
    async def release(self) -> None:
        """Frees what the server holds for our own directory. A later request there loads it again."""
