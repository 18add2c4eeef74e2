"""The requests that rename, copy, compact and undo a session."""

from abc import ABC, abstractmethod
from functools import cached_property

from attrs import field, frozen

from opencode_rx.client.api.http import Http
from opencode_rx.protocol.patches import Diff

NO_SNAPSHOTS = (
    "OpenCode kept no snapshots of the files, so it cannot restore them. It keeps them only in a git "
    "repository, and not with `snapshot` turned off in its configuration."
)


@frozen
class Edit:
    """A stretch of a session's work that changed files. A revert can go back to its start."""

    first: str  # the message to revert from
    began: int
    ended: int
    files: frozenset[str]

    def encloses(self, other: "Edit") -> bool:
        """Tells whether undoing this one undoes `other` too, as with a step that waits for a subagent."""
        return self.began < other.began and other.ended <= self.ended and other.files <= self.files


@frozen
class Undoable:
    """What a session has done from one prompt on, which is what a revert would undo."""

    first: str  # the first message to drop
    obstacle: str | None  # why the server cannot restore the files, if it cannot
    # Each file's changes in order, by its path from the repository's root. One that has no diff is None.
    files: dict[str, list[Diff | None]]
    edits: list[Edit]  # in order
    later_prompts: list[str]  # those that a person or a client sent in later turns
    # These times are by the server's clock.
    began: int  # of the prompt
    ended: int  # when the last step ended
    # The subagents that were at work before the prompt was stored, each with the time from which it counts.
    forerunners: dict[str, int] = field(factory=dict)
    stuck: list[str] = field(factory=list)  # those of `files` that the server would leave as they are
    untraced: list[str] = field(factory=list)  # those that may have had an old name, which is unknown
    # Where the server would restore files wrongly: snapshots, each with the files to take from it.
    corrections: list[tuple[str, list[str]]] = field(factory=list)

    def added(self, path: str) -> bool:
        """Tells whether a file is known to be missing from the first snapshot."""
        first = self.files[path][0]
        return first is not None and first.status == "added"

    def text_before(self, path: str) -> str | None:
        """Returns a file's text before its first change, if that is known."""
        first = self.files[path][0]
        if first is None:
            return None
        texts = first.texts()
        return texts[0] if texts else first.before

    def text_after(self, path: str) -> str | None:
        """Returns a file's text after its last change, if that is known."""
        last = self.files[path][-1]
        texts = last.texts() if last else None
        return texts[1] if texts else None

    @cached_property
    def replaced_texts(self) -> set[str | None]:
        """The texts that a revert brings back. None stands for any that is unknown, as of a binary file."""
        return {self.text_before(path) for path in self.files if not self.added(path)}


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
    async def work_since(self, session: str, start: str | int) -> Undoable | None:
        """Reads what the session has done from a prompt on: that with this id, or the first after this time.

        A command that ran in a subagent also goes by that subagent's id. Returns None if there is no such
        prompt.
        """

    @abstractmethod
    async def revert(self, session: str, work: Undoable) -> None:
        """Restores the files of `work` and drops its messages for good. It checks nothing."""

    @abstractmethod
    async def holds(self, path: str, content: bytes) -> bool:
        """Tells whether a file on the server has this content. `path` is relative to our directory.

        A file that is not there counts as empty.
        """
