"""The parts of a report that only the mapping can tell: a subagent's task, and how a turn ended."""

from collections.abc import Iterable, Iterator

from reactivex import from_iterable

from opencode_rx.events.rows import SessionStatus
from opencode_rx.events.types import Event, Result, ToolResult, UsageEvent
from opencode_rx.operators.standard import standard
from opencode_rx.protocol.frames import Frame
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.tracker.call import CUT_OFF
from opencode_rx.protocol.tracker.turn import TRUNCATED
from opencode_rx.sources.database.connection import Database
from opencode_rx.sources.database.playback import Playback, ending_frames
from opencode_rx.sources.trees import Share


def played_calls(database: Database, since: int, share: Share) -> Iterator[UsageEvent]:
    """Plays the turns that reach `since`, and yields their model calls."""
    for frames in Playback(database, since, root=None, origin="", follows=False, share=share).changes():
        yield from (event for event in _events(frames) if isinstance(event, UsageEvent))


def played_status(database: Database, session: Info, start: int) -> SessionStatus:
    """Plays the session's messages from `start` on, and says how it then stands.

    OpenCode stores no ask. An open question shows as its tool call, but an open approval does not show.
    """
    events = _events(ending_frames(database, session, start))
    results = [event for event in events if isinstance(event, Result)]
    if not results:
        return "idle"
    if results[-1].error != TRUNCATED:
        return results[-1].status
    unfinished = {
        event.tool_name for event in events if isinstance(event, ToolResult) and event.output == CUT_OFF
    }
    return "waiting" if "question" in unfinished else "running"


def _events(frames: Iterable[Frame]) -> list[Event]:
    events: list[Event] = []
    from_iterable(frames).pipe(standard()).subscribe(events.append)
    return events
