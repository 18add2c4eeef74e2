"""The frames of 2.x that are about a session and its turns, and the dialect with all of its frames."""

from typing import Any, ClassVar

from msgspec import field

from opencode_rx.protocol.dialect import Location, text
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.spend import Tokens
from opencode_rx.protocol.tracker.activity import Activity
from opencode_rx.protocol.tracker.prompts import Prompt
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.turn import STRANDED, Ending, Progress, Turn
from opencode_rx.protocol.v2 import steps as steps
from opencode_rx.protocol.v2.asks import FormCreated as FormCreated, PermissionAsked as PermissionAsked
from opencode_rx.protocol.v2.shapes import V2 as V2, Problem, Recorded

_BRIEF_PREFACE = "You are a subagent spawned by another session.\n"


@V2.on("session.created")
class Created(Body):
    notable = True
    parent_id: str | None = None
    title: str | None = None
    location: Location = field(default_factory=Location)
    agent: str | None = None

    def kin(self) -> tuple[str, str] | None:
        return (self.parent_id, self.session_id) if self.parent_id and self.session_id else None

    def apply(self, session: Session) -> None:
        session.describe(self.parent_id, session.title or self.title, self.location.directory, quietly=True)
        session.born(agent=self.agent)
        session.meter.start()


@V2.on("session.forked")
class Forked(Body):
    """A fork has no `session.created`. Its `parentID` is its source, of which it is no child."""

    def apply(self, session: Session) -> None:
        session.born()
        session.meter.start()


@V2.on("session.renamed")
class Renamed(Body):
    title: str

    def apply(self, session: Session) -> None:
        session.describe(None, self.title)


@V2.on("session.usage.updated")
class UsageUpdated(Body):
    """The session's running total."""

    tokens: Tokens
    cost: float | None = None

    def apply(self, session: Session) -> None:
        session.meter.read(self.tokens.usage(self.cost))
        if not session.turn:
            session.pay_for_title()


class Attached(Wire):
    """A file that came with a prompt."""

    name: str | None = None
    mime: str | None = None


class Payload(Wire):
    text: str = ""
    files: tuple[Attached, ...] | None = None
    metadata: dict[str, Any] | None = None


class Item(Wire):
    """An entry of a session's inbox: a `user` or `synthetic` message, or a request for a `compaction`."""

    payload: Payload = field(default_factory=Payload)
    type: str = "user"


@V2.on("session.inbox.enqueued")
class Enqueued(Body):
    """The only frame with a prompt's text. The model gets the prompt later, when it is delivered."""

    item: Item = field(default_factory=Item)
    inbox_id: str = ""

    def apply(self, session: Session) -> None:
        payload = self.item.payload
        session.briefed(payload.text)
        if self.inbox_id in session.seen and self.inbox_id not in session.prompts.waiting:
            return
        prompt = Prompt(self.inbox_id, reports_on=text(payload.metadata, "shellID"))
        if payload.text:
            asked = payload.text.removeprefix(_BRIEF_PREFACE)
            prompt.add_text("", asked, synthetic=self.item.type != "user")
        for index, file in enumerate(payload.files or ()):
            prompt.add_file(str(index), file.name or file.mime or "file")
        session.prompts.queue(prompt)


@V2.on("session.inbox.delivered")
class Delivered(Body):
    """This begins a turn, and `execution.started` does not: a repeated prompt gets an empty execution."""

    notable = True
    inbox_id: str
    frame_location: Location | None = None

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.prompted(time)

    def apply(self, session: Session) -> None:
        if self.frame_location:
            session.locate(self.frame_location.directory)
        if session.is_new(self.inbox_id):
            if session.brief.startswith(_BRIEF_PREFACE):
                session.spawned(self.inbox_id)
            session.take_prompt(self.inbox_id, session.time)
            session.begin(self.inbox_id)


@V2.on("session.synthetic")
class Synthetic(Recorded):
    """A message that the server adds in mid-turn, such as one that tells the model to go on."""

    text: str = ""

    def apply(self, session: Session) -> None:
        if self.event_id and session.is_new(self.message_id):
            prompt = Prompt(self.message_id)
            prompt.add_text("", self.text, synthetic=True)
            session.prompts.queue(prompt)
            session.prompts.deliver(prompt.id, session.time)


@V2.on("session.execution.started")
class ExecutionStarted(Body):
    """A session has one execution at a time. If an earlier turn is still open, the server has lost it."""

    def apply(self, session: Session) -> None:
        turn = session.turn
        if turn and turn.began and (session.time or 0) > turn.began and not session.awaits_report:
            session.conclude()


class _ExecutionEnded(Recorded):
    notable = True
    needs_no_prompt: ClassVar = False  # whether it can come before any prompt is delivered

    def mark(self, activity: Activity, time: int | None) -> None:
        activity.model_spoke(is_final=True)
        activity.status_changed(is_idle=True)

    def apply(self, session: Session) -> None:
        if self.event_id and not session.is_new(self.message_id):
            return
        if self.needs_no_prompt:
            session.begin(fallback_id=self.message_id if self.event_id else None)
        ending = self.ending(session.turn, session.time) if session.turn else None
        if ending:
            session.announce_end(ending)

    def ending(self, turn: Turn, time: int | None) -> Ending | None:
        """Returns how the turn ended, or None if this frame is about an earlier one."""
        raise NotImplementedError


@V2.on("session.execution.succeeded")
class Succeeded(_ExecutionEnded):
    def ending(self, turn: Turn, time: int | None) -> Ending:
        if turn.error:  # the turn was a compaction, which failed
            return "failed", turn.error
        return "completed", None


@V2.on("session.execution.failed")
class Failed(_ExecutionEnded):
    needs_no_prompt = True
    error: Problem | None = None

    def ending(self, turn: Turn, time: int | None) -> Ending:
        return "failed", (self.error or Problem()).failure


@V2.on("session.execution.interrupted")
class Interrupted(_ExecutionEnded):
    """A plain refusal of an ask is reported as a shutdown, and is the one ending that is not stored."""

    reason: str = "user"

    def ending(self, turn: Turn, time: int | None) -> Ending | None:
        if self.reason != "shutdown":
            return "aborted", None
        if (time or 0) < (turn.began or 0):  # with no stored message, only its time shows it to be a repeat
            return None
        if turn.progress is Progress.REFUSED:
            return "declined", None
        return "failed", STRANDED


@V2.on("session.skill.activated")
class SkillActivated(Body):
    """Sent only for a client's skill. When the model loads one, it calls a tool."""

    id: str

    def apply(self, session: Session) -> None:
        session.skill_loaded(self.id)
