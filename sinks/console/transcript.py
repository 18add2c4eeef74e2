"""Turns events into lines of text. A line is given only when it is whole, so parallel sessions never mix."""

from collections.abc import Iterable
from itertools import chain, count
from typing import NamedTuple

from attrs import Factory, define

from opencode_rx.events import types as ev
from opencode_rx.events.usage import NO_USAGE, Usage
from opencode_rx.sinks.console.wording import Phrase, brief, joined, outcome, phrases, spend
from opencode_rx.terminal import inert

Key = tuple[str, str | None]  # origin and session id

_PIPE, _BRANCH = "│  ", "├─ "
_LABEL = 24  # the most characters of a subagent's label
_TAIL = 600  # the most characters of an unfinished line that the live view shows
_OUTPUT_LINES = 4  # the most lines of a running command's output that it shows
# These can arrive in the middle of a line of text, and do not end it.
_AMID_TEXT = (ev.Title, ev.UsageEvent, ev.WarningEvent, ev.SubagentCompleted, ev.Custom, ev.UnknownEvent)


class Line(NamedTuple):
    """One line of the transcript, safe for a terminal. `style` applies to the mark, or else to the text."""

    gutter: str
    label: str
    mark: str
    text: str
    style: str

    def __str__(self) -> str:
        marked = f"{self.mark} {self.text}" if self.mark else self.text
        return self.gutter + self.label + marked


@define
class _Session:
    """A session that is at work, and the line that it is writing."""

    root: Key
    path: tuple[str, ...] = ()  # the task ids that lead to it
    name: str = ""
    label: str = ""
    doing: str = ""
    spent: Usage = NO_USAGE  # for a root, the spend of its whole tree
    last: ev.Delta | None = None
    unfinished: list[str] = Factory(list)

    @property
    def style(self) -> str:
        return "dim italic" if type(self.last) is ev.Thinking else ""

    @property
    def tail(self) -> str:
        return "".join([piece[-_TAIL:] for piece in self.unfinished[-_TAIL:]])[-_TAIL:]


@define
class _Command:
    """A shell command that is running, and has printed something."""

    session: _Session
    last_lines: list[str] = Factory(list)
    reported: str = ""


class Transcript:
    """Follows the sessions of a stream, and says what to print for each event."""

    def __init__(self) -> None:
        self.commands: dict[tuple[Key, str], _Command] = {}  # by session and call
        self._sessions: dict[Key, _Session] = {}
        self._root: Key | None = None
        self._lines: list[Line] = []

    def add(self, events: Iterable[ev.Event]) -> list[Line]:
        """Takes the next events, and returns the lines that they complete."""
        for event in events:
            if isinstance(event, ev.Delta):
                self._stream(self._session(event), event)
            elif isinstance(event, ev.ToolOutput):
                self._note_output(event)
            else:
                self._tell(event)
        lines, self._lines = self._lines, []
        return lines

    def end_lines(self) -> list[Line]:
        """Ends the lines that are still open, and returns them."""
        for session in self._sessions.values():
            self._end_line(session)
        return self.add(())

    def latest_output(self) -> list[Line]:
        """Returns the last line of each running command that has printed more since the previous call."""
        for command in self.commands.values():
            if command.last_lines and command.last_lines[-1] != command.reported:
                command.reported = command.last_lines[-1]
                self._say(command.session, ("  …", command.reported, "dim"))
        return self.add(())

    def status(self) -> list[Line]:
        """Returns the live view: each root's open line, its subagents as a tree, and running commands."""
        lines = []
        for session in sorted(self._sessions.values(), key=lambda session: (str(session.root), session.path)):
            if session.path:
                doing = inert(brief(session.tail[-60:] or session.doing or "working"))
                lines.append(Line(_PIPE * (len(session.path) - 1) + _BRANCH, session.label, "", doing, "dim"))
            elif session.unfinished:
                lines.append(Line("", "", "", inert(session.tail), session.style))
        for command in self.commands.values():
            label = command.session.label
            lines += [Line("", label, "  …", inert(text), "dim") for text in command.last_lines]
        return lines

    def progress(self) -> str | None:
        """Returns the spend of the open turns in words, or None if no turn is open."""
        spent = [session.spent for session in self._sessions.values() if session.spent is not NO_USAGE]
        return spend(Usage.total(spent)) if self._sessions else None

    def _session(self, event: ev.Event | ev.Delta) -> _Session:
        scope = event.scope
        key = scope.origin, scope.session_id
        session = self._sessions.get(key)
        if session is None:
            session = self._sessions[key] = _Session((scope.origin, scope.root_session_id))
            if scope.subagent_task_id:  # we joined after its start, or that was filtered out
                session.path, session.label = (scope.subagent_task_id,), "[subagent] "
        return session

    def _stream(self, session: _Session, delta: ev.Delta) -> None:
        if session.last and session.last.part_id != delta.part_id:
            self._end_line(session)
        session.last = delta
        if "\n" not in delta.text:
            session.unfinished.append(delta.text)
            return
        whole, _, rest = delta.text.rpartition("\n")
        session.unfinished.append(whole)
        self._end_line(session)
        if rest:
            session.unfinished.append(rest)

    def _note_output(self, event: ev.ToolOutput) -> None:
        key = (event.origin, event.session_id), event.tool_use_id
        command = self.commands.setdefault(key, _Command(self._session(event)))
        lines = filter(str.strip, event.output[-_TAIL * _OUTPUT_LINES :].splitlines())
        command.last_lines = [brief(line) for line in lines][-_OUTPUT_LINES:]

    def _end_line(self, session: _Session) -> None:
        if session.unfinished:
            self._say(session, ("", "".join(session.unfinished), session.style))
            session.unfinished.clear()

    def _tell(self, event: ev.Event) -> None:
        key = event.origin, event.session_id
        between_turns = key not in self._sessions and isinstance(event, _AMID_TEXT)
        session = self._session(event)
        if not isinstance(event, _AMID_TEXT):
            self._end_line(session)
        if isinstance(event, ev.Delegation):
            self._branch(session, event)
        elif isinstance(event, ev.SubagentCompleted):
            self._join(session, event)
        elif isinstance(event, ev.ToolResult):
            self.commands.pop((key, event.tool_use_id), None)
        elif isinstance(event, ev.UsageEvent):
            root = self._sessions.get(session.root, session)
            root.spent = event.usage if root.spent is NO_USAGE else root.spent + event.usage
        for phrase in phrases(event):
            self._say(session, phrase)
            session.doing = phrase[1]
        if between_turns or isinstance(event, ev.Result | ev.TurnEnded):
            del self._sessions[key]

    def _branch(self, parent: _Session, start: ev.Delegation) -> None:
        name = brief(start.description or start.agent or "subagent")
        short = inert(name if len(name) <= _LABEL else name[: _LABEL - 1] + "…")
        taken = {session.label for session in self._sessions.values() if session.root == parent.root}
        twin = next(n for n in chain([""], map(" {}".format, count(2))) if f"[{short}{n}] " not in taken)
        name += twin
        child = _Session(parent.root, (*parent.path, start.task_id), name, f"[{short}{twin}] ")
        self._sessions[start.origin, start.child_session_id] = child
        about = joined(name, start.agent, "in the background" if start.background else None)
        self._say(parent, ("", about, "bold"), branch=True)

    def _join(self, parent: _Session, end: ev.SubagentCompleted) -> None:
        child = self._sessions.pop((end.origin, end.child_session_id), None) or _Session(parent.root)
        self._end_line(child)
        mark, text, style = outcome(end.status, spend(end.usage))
        self._say(parent, (mark, f"{child.name or 'subagent'} {text}", style), branch=True)

    def _say(self, session: _Session, phrase: Phrase, branch: bool = False) -> None:
        origin, root_id = session.root
        if root_id and session.root != self._root:
            self._root = session.root
            self._lines.append(Line("", "", "", inert(brief(f"── {joined(root_id, origin)}")), "dim"))
        gutter, label = _PIPE * len(session.path), session.label
        if branch:
            gutter, label = gutter + _BRANCH, ""
        mark, text, style = phrase
        for row in inert(text.replace("\r\n", "\n").removesuffix("\r")).split("\n"):
            self._lines.append(Line(gutter, label, mark, row, style))
            mark = " " * len(mark)
