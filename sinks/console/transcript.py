"""Events to lines of text. A line is given only when it is whole, so that parallel sessions never mix."""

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
_LABEL, _TAIL = 24, 600  # characters
_AMID_TEXT = (ev.Title, ev.UsageEvent, ev.WarningEvent, ev.SubagentCompleted)  # these do not end a line


class Line(NamedTuple):
    """Safe for a terminal. `style` is the mark's, or the text's if there is no mark."""

    gutter: str
    label: str
    mark: str
    text: str
    style: str

    def __str__(self) -> str:
        return f"{self.gutter}{self.label}{self.mark}{' ' if self.mark else ''}{self.text}"


@define
class _Voice:
    """A session at work."""

    root: Key
    path: tuple[str, ...] = ()  # the task ids that lead to it
    name: str = ""
    label: str = ""
    doing: str = ""
    spent: Usage = NO_USAGE  # a root's holds its tree's
    last: ev.Delta | None = None
    unfinished: list[str] = Factory(list)

    @property
    def style(self) -> str:
        return "dim italic" if type(self.last) is ev.Thinking else ""

    @property
    def tail(self) -> str:
        return "".join([piece[-_TAIL:] for piece in self.unfinished[-_TAIL:]])[-_TAIL:]


class Transcript:
    def __init__(self) -> None:
        self._voices: dict[Key, _Voice] = {}
        self._root: Key | None = None
        self._lines: list[Line] = []

    def add(self, events: Iterable[ev.Event]) -> list[Line]:
        """The lines that `events` complete."""
        for event in events:
            if isinstance(event, ev.Delta):
                self._stream(self._voice(event), event)
            else:
                self._tell(event)
        lines, self._lines = self._lines, []
        return lines

    def end_lines(self) -> list[Line]:
        """The lines that are still open."""
        for voice in self._voices.values():
            self._end_line(voice)
        return self.add(())

    def status(self) -> list[Line]:
        """What is under way: each root's open line, its subagents as a tree, and its cost so far."""
        lines = []
        for voice in sorted(self._voices.values(), key=lambda voice: (str(voice.root), voice.path)):
            if voice.path:
                doing = inert(brief(voice.tail[-60:] or voice.doing or "working"))
                lines.append(Line(_PIPE * (len(voice.path) - 1) + _BRANCH, voice.label, "", doing, "dim"))
            elif voice.unfinished:
                lines.append(Line("", "", "", inert(voice.tail), voice.style))
        return lines

    def progress(self) -> str | None:
        """The spend of the open turns; None if there are none."""
        spent = [voice.spent for voice in self._voices.values() if voice.spent is not NO_USAGE]
        return spend(Usage.total(spent)) if self._voices else None

    def _voice(self, event: ev.Event | ev.Delta) -> _Voice:
        scope = event.scope
        if not (voice := self._voices.get(key := (scope.origin, scope.session_id))):
            voice = self._voices[key] = _Voice((scope.origin, scope.root_session_id))
            if scope.subagent_task_id:  # its start was before our time, or was filtered out
                voice.path, voice.label = (scope.subagent_task_id,), "[subagent] "
        return voice

    def _stream(self, voice: _Voice, delta: ev.Delta) -> None:
        if voice.last and voice.last.part_id != delta.part_id:
            self._end_line(voice)
        voice.last = delta
        if "\n" not in delta.text:
            voice.unfinished.append(delta.text)
            return
        whole, _, rest = delta.text.rpartition("\n")
        voice.unfinished.append(whole)
        self._end_line(voice)
        voice.unfinished += [rest] if rest else []

    def _end_line(self, voice: _Voice) -> None:
        if voice.unfinished:
            self._say(voice, ("", "".join(voice.unfinished), voice.style))
            voice.unfinished.clear()

    def _tell(self, event: ev.Event) -> None:
        key = event.origin, event.session_id
        between_turns = key not in self._voices and isinstance(event, _AMID_TEXT)
        voice = self._voice(event)
        if not isinstance(event, _AMID_TEXT):
            self._end_line(voice)
        if isinstance(event, ev.Delegation):
            self._branch(voice, event)
        elif isinstance(event, ev.SubagentCompleted):
            self._join(voice, event)
        elif isinstance(event, ev.UsageEvent):
            root = self._voices.get(voice.root, voice)
            root.spent = event.usage if root.spent is NO_USAGE else root.spent + event.usage
        for phrase in phrases(event):
            self._say(voice, phrase)
            voice.doing = phrase[1]
        if between_turns or isinstance(event, ev.Result | ev.TurnEnded):
            del self._voices[key]

    def _branch(self, parent: _Voice, start: ev.Delegation) -> None:
        name = brief(start.description or start.agent or "subagent")
        short = inert(name if len(name) <= _LABEL else name[: _LABEL - 1] + "…")
        taken = {voice.label for voice in self._voices.values() if voice.root == parent.root}
        twin = next(n for n in chain([""], map(" {}".format, count(2))) if f"[{short}{n}] " not in taken)
        name += twin
        child = _Voice(parent.root, (*parent.path, start.task_id), name, f"[{short}{twin}] ")
        self._voices[start.origin, start.child_session_id] = child
        about = joined(name, start.agent, "in the background" if start.background else None)
        self._say(parent, ("", about, "bold"), branch=True)

    def _join(self, parent: _Voice, end: ev.SubagentCompleted) -> None:
        child = self._voices.pop((end.origin, end.child_session_id), None) or _Voice(parent.root)
        self._end_line(child)
        mark, text, style = outcome(end.status, spend(end.usage))
        self._say(parent, (mark, f"{child.name or 'subagent'} {text}", style), branch=True)

    def _say(self, voice: _Voice, phrase: Phrase, branch: bool = False) -> None:
        origin, session = voice.root
        if session and voice.root != self._root:
            self._root = voice.root
            self._lines.append(Line("", "", "", inert(brief(f"── {joined(session, origin)}")), "dim"))
        gutter, label = _PIPE * len(voice.path) + _BRANCH * branch, "" if branch else voice.label
        mark, text, style = phrase
        for row in inert(text.replace("\r\n", "\n").removesuffix("\r")).split("\n"):
            self._lines.append(Line(gutter, label, mark, row, style))
            mark = " " * len(mark)
