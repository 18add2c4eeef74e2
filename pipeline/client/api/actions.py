"""The requests that rename, copy, compact and undo a session."""

from abc import ABC, abstractmethod

from attrs import field, frozen

from opencode_rx.client.api.http import Http
from opencode_rx.protocol.patches import Diff


@frozen
class Work:
    """What a session has done from one prompt on, which is what a revert would undo."""

    first: str  # the first message to drop
    recorded: bool  # whether the server has snapshots of the files
    files: dict[
        str, Diff | None
    ]  # by path from the repository's root: the file's last change, if it is known
    later_prompts: list[str]  # those that a person or a client sent in later turns
    ended: int  # when the last step ended, by the server's clock
    stuck: list[str] = field(factory=list)  # those of `files` that the server would leave as they are


class Actions(ABC):
    """Changes sessions that are at rest."""

    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    async def rename(self, session: str, title: str) -> None:
        """Sets the session's title."""

    @abstractmethod
    async def fork(self, session: str) -> str:
        """Copies the conversation into a new session, and returns its id."""

    @abstractmethod
    async def compact(self, session: str) -> str | None:
        """Has the model summarize the conversation, and waits for it. Returns why it failed, if it did."""

    @abstractmethod
    async def work_since(self, session: str, prompt_id: str) -> Work | None:
        """Reads what the session has done from that prompt on, or returns None if it has no such prompt."""

    @abstractmethod
    async def revert(self, session: str, work: Work) -> None:
        """Restores the files of `work` and drops its messages for good. It checks nothing."""

    @abstractmethod
    async def holds(self, path: str, content: bytes) -> bool:
        """Tells whether a file on the server has this content. `path` is relative to our directory.

        A file that is not there counts as empty.
        """
