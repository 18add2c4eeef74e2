"""The frames of 1.x that ask a person for approval or for answers, and those that settle an ask."""

import re
from typing import Any

from opencode_rx.events.content import Choice, FileChange, Question
from opencode_rx.events.types import ApprovalRequested, UserInputRequest
from opencode_rx.protocol.dialect import Option, check_depth, resources, text
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.patches import Diff, changes_of
from opencode_rx.protocol.tracker.call import CallKey
from opencode_rx.protocol.tracker.session import Session
from opencode_rx.protocol.v1.shapes import V1, is_plugin_mark, relative, restore_command

_TIMED_ID = re.compile(r"[a-z]+_([0-9a-f]{9})[0-9a-f]{3}[0-9A-Za-z]{14}")
_DAY = 86_400_000
_STATUSES = {"add": "added", "delete": "deleted"}  # by the type of a file in `apply_patch`


class Source(Wire):
    """The tool call that an ask comes from."""

    message_id: str | None = None
    call_id: str | None = None

    @property
    def key(self) -> CallKey | None:
        return (self.message_id or "", self.call_id) if self.call_id else None


@V1.on("permission.asked")
class PermissionAsked(Body):
    """It can come before the call's input does, so its metadata stands for the arguments."""

    id: str
    permission: str
    patterns: tuple[str, ...] = ()
    metadata: dict[str, Any] | None = None
    tool: Source | None = None

    def __post_init__(self) -> None:
        if self.metadata:
            check_depth(self.metadata)
            restore_command(self.metadata)

    def apply(self, session: Session) -> None:
        key = self.tool.key if self.tool else None
        arguments = self.metadata or session.work.input_of(key) or {}
        patterns = [pattern for pattern in self.patterns if not is_plugin_mark(pattern)]
        changes = _changes(arguments, session) if self.permission == "edit" else None
        if "files" in arguments:  # the patterns lack the new name of a file that a patch moves
            patterns += [change.path for change in changes or () if change.path not in patterns]
        ask = ApprovalRequested(
            session.scope,
            _time_in(self.id, session) or session.time,
            self.id,
            self.permission,
            resources(self.permission, patterns, arguments),
            arguments,
            session.call_id(key) if key else None,
            changes=changes,
        )
        session.ask(ask, key)


def _changes(metadata: dict[str, Any], session: Session) -> tuple[FileChange, ...] | None:
    """Reads what a write would do. `apply_patch` lists its files, and the other tools name just one."""
    files = metadata.get("files")
    diffs = []
    for file in files if isinstance(files, list) else [metadata]:
        if not isinstance(file, dict):
            continue
        path = text(file, "filePath") or text(file, "filepath")
        patch = text(file, "patch") or text(file, "diff")
        if path and patch:
            is_new = "\n@@ -0,0 " in patch
            status: Any = _STATUSES.get(text(file, "type") or "", "added" if is_new else "modified")
            name, target = relative(path, session.project_root), text(file, "movePath")
            if target and target != path:
                diffs.append(Diff(relative(target, session.project_root), patch, moved_from=name))
            else:
                diffs.append(Diff(name, patch, status=status))
    return changes_of([diffs]) if diffs else None


@V1.on("permission.replied")
class PermissionReplied(Body):
    request_id: str
    reply: str
    event_id: str = ""

    def apply(self, session: Session) -> None:
        time = _time_in(self.event_id, session)
        session.asks.decide(self.request_id, "rejected" if self.reply == "reject" else "approved", time)


class Asked(Wire):
    """One question of a `question` call."""

    question: str
    header: str = ""
    options: tuple[Option, ...] = ()
    multiple: bool | None = None
    custom: bool | None = None

    def typed(self, index: int) -> Question:
        """Converts to a question, with the id that 2.x would give it."""
        choices = tuple(Choice(each.label, each.label, each.description or "") for each in self.options)
        kind: Any = "choice" if choices else "text"
        if self.multiple:
            kind = "choices"
        return Question(f"q{index}", self.question, kind, self.header, choices, self.custom is not False)


@V1.on("question.asked")
class QuestionAsked(Body):
    id: str
    questions: tuple[Asked, ...]
    tool: Source | None = None

    def apply(self, session: Session) -> None:
        key = self.tool.key if self.tool else None
        questions = tuple(asked.typed(index) for index, asked in enumerate(self.questions))
        time = _time_in(self.id, session) or session.time
        call_id = session.call_id(key) if key else None
        session.ask(UserInputRequest(session.scope, time, self.id, questions, call_id), key)


@V1.on("question.replied")
class QuestionReplied(Body):
    request_id: str
    answers: list[list[str]]
    event_id: str = ""

    def apply(self, session: Session) -> None:
        session.asks.answer(self.request_id, self.answers, _time_in(self.event_id, session))


@V1.on("question.rejected")
class QuestionRejected(Body):
    request_id: str
    event_id: str = ""

    def apply(self, session: Session) -> None:
        session.asks.drop(self.request_id, "skipped", _time_in(self.event_id, session))


def _time_in(id: str, session: Session) -> int | None:
    """Returns when an id was made, which is the only time that 1.x gives for an ask or its reply.

    An id starts with the low 36 bits of the time in milliseconds. The session's clock supplies the rest.
    """
    found = _TIMED_ID.fullmatch(id)
    if not found or not session.time:
        return None
    ahead = (int(found[1], 16) - session.time + 2**35) % 2**36 - 2**35
    return session.time + ahead if abs(ahead) < _DAY else None
