"""The frames of 2.x that ask a person for approval or for answers, and those that settle an ask."""

import re
from typing import Any

from msgspec import ValidationError, convert

from opencode_rx.events.content import Answer, FileChange
from opencode_rx.events.types import ApprovalRequested, UserInputRequest
from opencode_rx.protocol.dialect import check_depth, resources
from opencode_rx.protocol.frames import Body
from opencode_rx.protocol.patches import Diff, changes_of
from opencode_rx.protocol.tracker.call import Call, CallKey
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.tracker.sessions import Tracker
from opencode_rx.protocol.v2.shapes import V2, Form, Source

_GLOBAL = "global"  # the "session" of a form that an MCP server opens


@V2.on("permission.asked")
class PermissionAsked(Body):
    id: str
    action: str
    resources: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    source: Source | None = None

    def __post_init__(self) -> None:
        check_depth(self.metadata)

    def apply(self, session: Session) -> None:
        key = self.source.key if self.source else None
        metadata = self.metadata or {}
        arguments = metadata.get("input")  # an MCP tool's own, even inside code mode
        if not isinstance(arguments, dict):
            arguments = session.work.input_of(key) or metadata
        ask = ApprovalRequested(
            session.scope,
            session.time,
            self.id,
            self.action,
            resources(self.action, self.resources, arguments),
            arguments,
            session.call_id(key) if key else None,
            changes=_changes(metadata["files"], self.resources) if "files" in metadata else None,
        )
        session.ask(ask, key)


def _changes(files: Any, paths: tuple[str, ...]) -> tuple[FileChange, ...] | None:
    """Reads what a write would do. A plugin's ask may have other things under the same key."""
    try:
        diffs = convert(files, list[Diff])
    except ValidationError:
        return None
    for diff in diffs:  # a moved file goes by its new name, and only its patch's first line has the old one
        first_line = (diff.patch or "").partition("\n")[0].replace("Index: ", "/", 1)
        named = max((path for path in paths if first_line.endswith(f"/{path}")), key=len, default=diff.file)
        if named != diff.file:
            diff.moved_from = named
    return changes_of([diffs]) or None


@V2.on("permission.replied")
class PermissionReplied(Body):
    request_id: str
    reply: str

    def apply(self, session: Session) -> None:
        decision: Any = "rejected" if self.reply == "reject" else "approved"
        session.asks.decide(self.request_id, decision, session.time)


class _OfForm(Body):
    """A form that an MCP server opens names no session, so its frames go to every subscriber."""

    control = True

    def __post_init__(self) -> None:
        if self.session_id == _GLOBAL:
            self.session_id = None

    def apply_to_all(self, tracker: Tracker) -> None:
        for session in tracker:
            self.apply(session)


@V2.on("form.created")
class FormCreated(_OfForm):
    form: Form

    def __post_init__(self) -> None:
        self.session_id = self.form.session_id
        super().__post_init__()

    def apply(self, session: Session) -> None:
        self._ask(session, self.form.source.key)

    def apply_to_all(self, tracker: Tracker) -> None:
        """Gives an MCP server's form to the latest call that may be waiting on that server.

        If there is none, the form is for a session that this subscriber does not follow.
        """
        callers = [
            (session, call)
            for session in tracker
            for call in session.work.calls.values()
            if self._may_come_from(call) and not session.asks.holds_up(call)
        ]
        if callers and not any(self.form.id in session.seen for session in tracker):
            session, call = max(callers, key=lambda caller: _called_at(caller[1]))
            self._ask(session, call.key)

    def _may_come_from(self, call: Call) -> bool:
        server = self.form.metadata.server if self.form.metadata else None
        if not server or not call.use:
            return False
        prefix = re.sub(r"[^\w-]", "_", server, flags=re.ASCII)
        if call.name == "execute":  # code mode, where the model's code names the server
            return prefix.replace("-", "_") in str(call.use.input).replace("-", "_")
        return call.name.startswith(f"{prefix}_")

    def _ask(self, session: Session, key: CallKey | None) -> None:
        form, call_id = self.form, session.call_id(key) if key else None
        session.ask(UserInputRequest(session.scope, session.time, form.id, form.questions, call_id), key)


def _called_at(call: Call) -> int:
    return (call.use and call.use.time) or 0


@V2.on("form.replied")
class FormReplied(_OfForm):
    id: str
    answer: dict[str, Answer]

    def apply(self, session: Session) -> None:
        session.asks.answer(self.id, self.answer)


@V2.on("form.cancelled")
class FormCancelled(_OfForm):
    id: str

    def apply(self, session: Session) -> None:
        session.asks.withdraw(self.id)

    def apply_to_all(self, tracker: Tracker) -> None:
        """The MCP call goes on without the answer, so its result would not tell that there was none."""
        for session in tracker:
            session.asks.drop(self.id, "skipped", ends_turn=False)
