"""The objects that 2.x sends both on its stream and over REST."""

from typing import Any

from opencode_rx.events.content import Answer, Choice, Failure, Question
from opencode_rx.protocol.dialect import Dialect, Option, text
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.tracker.call import CallKey, Outcome, Task
from opencode_rx.protocol.tracker.turn import OUTPUT_LIMIT

V2 = Dialect(
    "data",
    noise="""server.connected session.tool.input.ended
    session.instructions.updated session.compaction.delta shell.created shell.exited
    shell.deleted worktree.resolved vcs.branch.updated project.updated integration.updated provider.updated
    model.updated agent.updated command.updated skill.updated plugin.updated websearch.updated
    reference.updated catalog.updated filesystem.changed""",
)


class Recorded(Body, kw_only=True):
    """A frame that the server also stores as a message, under an id made from the frame's."""

    event_id: str = ""

    @property
    def message_id(self) -> str:
        return "msg_" + self.event_id[4:]


class Model(Wire):
    id: str
    provider_id: str

    def __str__(self) -> str:
        return f"{self.provider_id}/{self.id}"


class Problem(Wire):
    type: str = "unknown"
    message: str = ""

    @property
    def failure(self) -> Failure:
        if self.type == OUTPUT_LIMIT.kind:
            return OUTPUT_LIMIT
        return Failure(self.type, self.message or self.type)

    @property
    def outcome(self) -> Outcome:
        """How a call with this error ended. Only the text tells a plain refusal from an interrupt."""
        if self.type == "aborted":
            is_refusal = self.message.startswith(("The user declined", "The user dismissed"))
            return "declined" if is_refusal else "aborted"
        return "refused" if self.type == "permission.rejected" else "failed"


class Content(Wire):
    type: str
    text: str | None = None
    name: str | None = None
    mime: str | None = None

    def __str__(self) -> str:
        return f"[{self.type}: {self.name or self.mime}]" if self.text is None else self.text


class Source(Wire):
    """The tool call that an ask comes from."""

    message_id: str | None = None
    id: str | None = None

    @property
    def key(self) -> CallKey | None:
        return (self.message_id or "", self.id) if self.id else None


class Field(Wire):
    """One field of a form."""

    key: str
    type: str = "string"
    title: str | None = None
    description: str | None = None
    options: tuple[Option, ...] | None = None
    custom: bool | None = None
    required: bool | None = None
    default: Answer | None = None
    minimum: float | str | None = None  # the infinities are strings
    maximum: float | str | None = None
    url: str | None = None  # a page that an MCP server wants the person to visit

    def typed(self, preface: str | None = None) -> Question:
        """Converts to a question. `preface` is what the form as a whole asks."""
        lines = preface, self.url or self.description or self.title or self.key
        options = self.options or ()
        choices = tuple(
            Choice(each.value or each.label, each.label, each.description or "") for each in options
        )
        kind: Any = _KINDS.get(self.type, "choice" if choices else "text")
        return Question(
            self.key,
            "\n".join(filter(None, lines)),
            kind,
            self.title or "",
            choices,
            not choices or bool(self.custom),
            bool(self.required),
            self.default,
            self.minimum if isinstance(self.minimum, float) else None,
            self.maximum if isinstance(self.maximum, float) else None,
        )


_KINDS = {"multiselect": "choices", "number": "number", "integer": "integer", "boolean": "boolean"}


class FormMetadata(Wire):
    tool: Source | None = None
    server: str | None = None  # the MCP server that asks
    message: str | None = None  # what it asks


class Form(Wire):
    id: str
    session_id: str
    fields: tuple[Field, ...] = ()
    metadata: FormMetadata | None = None

    @property
    def source(self) -> Source:
        return (self.metadata and self.metadata.tool) or Source()

    @property
    def questions(self) -> tuple[Question, ...]:
        preface = self.metadata.message if self.metadata else None
        return tuple(each.typed(None if index else preface) for index, each in enumerate(self.fields))


def task(input: dict[str, Any]) -> Task:
    """Reads the input of a `subagent` call."""
    return Task(
        text(input, "agent"),
        text(input, "description"),
        text(input, "prompt"),
        text(input, "sessionID"),
        input.get("background") is True,
    )
