"""The objects that 2.x sends both on its stream and over REST."""

from typing import Any

from opencode_rx.events.content import Answer, Choice, Failure, InnerCall, Question
from opencode_rx.protocol.dialect import Dialect, Option, text
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.tracker.call import Outcome, Task

V2 = Dialect(
    "data",
    noise="""server.connected session.execution.started session.step.streamed session.tool.input.ended
    session.instructions.updated session.compaction.delta session.synthetic shell.created shell.exited
    shell.deleted worktree.resolved vcs.branch.updated project.updated integration.updated provider.updated
    model.updated agent.updated command.updated skill.updated plugin.updated websearch.updated
    reference.updated catalog.updated filesystem.changed""",
)


class Stored(Body, kw_only=True):
    """An event that the server stores as a message, under an id made from the event's."""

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
        return Failure(self.type, self.message or self.type)

    @property
    def outcome(self) -> Outcome:
        if self.type == "aborted":
            return (
                "declined"
                if self.message.startswith(("The user declined", "The user dismissed"))
                else "aborted"
            )
        return "refused" if self.type == "permission.rejected" else "failed"


class Content(Wire):
    type: str
    text: str | None = None
    name: str | None = None
    mime: str | None = None

    def __str__(self) -> str:
        return f"[{self.type}: {self.name or self.mime}]" if self.text is None else self.text


class Source(Wire):
    message_id: str | None = None
    id: str | None = None


class Field(Wire):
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

    def typed(self) -> Question:
        options = self.options or ()
        choices = tuple(
            Choice(each.value or each.label, each.label, each.description or "") for each in options
        )
        kind: Any = _KINDS.get(self.type, "choice" if choices else "text")
        return Question(
            self.key,
            self.description or self.title or self.key,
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


class Form(Wire):
    id: str
    session_id: str
    fields: tuple[Field, ...] = ()
    metadata: FormMetadata | None = None

    @property
    def source(self) -> Source:
        return (self.metadata and self.metadata.tool) or Source()


def task(input: dict[str, Any]) -> Task:
    return Task(
        text(input, "agent"),
        text(input, "description"),
        text(input, "prompt"),
        text(input, "sessionID"),
        input.get("background") is True,
    )


def inner_calls(metadata: dict[str, Any] | None) -> tuple[InnerCall, ...]:
    """The tools that the model's code called."""
    calls = metadata.get("toolCalls") if metadata else None
    return tuple(
        InnerCall(
            text(call, "tool") or "",
            call["input"] if isinstance(call.get("input"), dict) else {},
            call.get("status") != "completed",
        )
        for call in (calls if isinstance(calls, list) else ())
        if isinstance(call, dict)
    )
