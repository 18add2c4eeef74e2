"""The messages that wait for the model: prompts, steers, and the reports of background work."""

from opencode_rx.events.types import UserMessage
from opencode_rx.protocol.tracker.outlet import Outlet
from opencode_rx.rx.bounded import put_bounded

_LIMIT = 1024


class Prompt:
    """One message for the model. 1.x sends its parts one by one, so they are collected by their ids."""

    __slots__ = ("_files", "_synthetic", "_typed", "id", "reports_on", "time")

    def __init__(self, id: str, reports_on: str | None = None) -> None:
        self.id = id
        self.time: int | None = None
        self.reports_on = reports_on  # the background shell whose exit this message reports
        self._typed: dict[str, str] = {}
        self._synthetic: dict[str, str] = {}
        self._files: dict[str, str] = {}

    def add_text(self, part_id: str, text: str, *, synthetic: bool) -> None:
        """Adds text. `synthetic` text was written by a program."""
        texts = self._synthetic if synthetic else self._typed
        texts[part_id] = text

    def add_file(self, part_id: str, name: str) -> None:
        """Adds the name of an attached file."""
        self._files[part_id] = name

    @property
    def has_content(self) -> bool:
        """False while its parts have yet to come, and for a request to compact, which has none."""
        return bool(self._typed or self._synthetic or self._files)

    @property
    def is_synthetic(self) -> bool:
        """Whether a program wrote all of it."""
        return not (self._typed or self._files)

    @property
    def text(self) -> str:
        """What was asked. 1.x inlines attached files as synthetic text, which is not part of that."""
        texts = self._synthetic if self.is_synthetic else self._typed
        return "\n".join(texts.values())

    def event(self, outlet: Outlet, *, is_brief: bool) -> UserMessage:
        """Builds the event. A subagent's brief was written by the model, so it counts as synthetic."""
        files = tuple(self._files.values())
        return UserMessage(outlet.scope, self.time, self.id, self.text, files, is_brief or self.is_synthetic)


class PromptQueue:
    """A session's prompts, from when the server first mentions them until they are emitted."""

    __slots__ = ("_queued", "waiting")

    def __init__(self) -> None:
        self._queued: dict[str, Prompt] = {}  # in the inbox of 2.x, and not yet part of the conversation
        self.waiting: dict[str, Prompt] = {}  # in the conversation, oldest first

    def queue(self, prompt: Prompt) -> None:
        """Keeps a prompt until it is delivered. After a gap, its delivery may have been seen first."""
        delivered = self.waiting.get(prompt.id)
        if delivered:
            prompt.time = delivered.time
            self.waiting[prompt.id] = prompt
        else:
            put_bounded(self._queued, prompt.id, prompt, _LIMIT)

    def deliver(self, id: str, time: int | None) -> Prompt:
        """Notes that a prompt has joined the conversation, and returns it."""
        prompt = self._queued.pop(id, None) or Prompt(id)
        prompt.time = time
        put_bounded(self.waiting, id, prompt, _LIMIT)
        return prompt

    def through(self, id: str | None) -> list[Prompt]:
        """The waiting prompts up to this one. All of them, if it is not among them."""
        prompts = list(self.waiting.values())
        if id in self.waiting:
            return prompts[: prompts.index(self.waiting[id]) + 1]
        return prompts

    def opener(self, answered_id: str | None) -> Prompt | None:
        """The prompt that a new turn is named after: the last real one that its first step answers."""
        prompts = self.through(answered_id)
        real = [prompt for prompt in prompts if prompt.has_content] or prompts
        return real[-1] if real else None
