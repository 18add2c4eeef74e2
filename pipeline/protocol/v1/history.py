"""Turns the messages that 1.x has stored into the frames that its stream would have carried.

1.x stores nothing when a turn ends, so we find the seams between turns from the messages on each side.
"""

from msgspec.structs import replace

from opencode_rx.protocol.control import OpenPart, Over
from opencode_rx.protocol.frames import Body, Wire
from opencode_rx.protocol.past import PastTurn
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.v1.shapes import Message, Part, SessionInfo, Times
from opencode_rx.protocol.v1.wire import MessageUpdated, PartUpdated


class Stored(Wire):
    """A stored message with its parts."""

    info: Message
    parts: list[Part]

    def __post_init__(self) -> None:
        """Supplies `finish`, which early releases did not store. Without it a message looks aborted."""
        info = self.info
        if info.finish is None and info.time.completed is not None and not info.error:
            info.finish = _last_finish(self.parts)

    @property
    def is_automatic(self) -> bool:
        """Whether this is the prompt that the server writes to compact a session in mid-turn."""
        return any(part.type == "compaction" and part.auto for part in self.parts)


def session_info(session: SessionInfo) -> Info:
    """Returns what we keep of a session's description."""
    updated, created = session.time.updated or 0, session.time.created or 0
    return Info(session.id, session.parent_id, session.real_title, session.directory, updated, None, created)


def turns(session: str, messages: list[Stored], created: int = 0) -> list[PastTurn]:
    """Groups a session's messages, oldest first, into turns. The last turn is never marked as ended.

    Messages from before the session was `created` are left out. They are a fork's copies, whose
    text and spend belong to the session that it was forked from.
    """
    messages = [message for message in messages if (message.info.time.created or created) >= created]
    found: list[PastTurn] = []
    answer: Stored | None = None
    compacting = False
    prompts = {message.info.id: message.info for message in messages if message.info.role != "assistant"}
    for index, message in enumerate(messages):
        info = message.info
        if info.role != "assistant" and answer and not compacting and _is_after(answer, messages, index):
            found[-1].add(None, Over(answer.info.id))
            found[-1].ended, answer = True, None
        if not found or found[-1].ended:
            found.append(PastTurn(session))
        found[-1].ids.add(info.id)
        if info.role == "assistant":
            answer = message
            _answer(found[-1], message, prompts.get(info.parent_id or ""))
            compacting = compacting and info.summary is True and not info.error
        else:
            compacting = compacting or message.is_automatic
            found[-1].add(info.time.created, MessageUpdated(info))
            for part in message.parts:
                found[-1].add(None, PartUpdated(part))
    return found


def _last_finish(parts: list[Part]) -> str | None:
    """Returns why a message's last step ended, or None if none did. An old message can hold several."""
    finish, called = None, False
    for part in parts:
        if part.state:
            called = True
        elif part.tokens:
            finish = part.reason or ("tool-calls" if called else "stop")
            called = False
    return finish


def _is_after(answer: Stored, messages: list[Stored], index: int) -> bool:
    """Whether the prompt at `index` came after the turn of `answer`, and did not steer it."""
    info, prompt = answer.info, messages[index]
    if not prompt.parts:  # they are being written, and may be a compaction's
        return False
    if info.time.completed is None:  # still open, or cut by a restart if another answer follows
        return any(later.info.role == "assistant" for later in messages[index:])
    if info.error:
        return True
    if prompt.is_automatic or (prompt.info.time.created or 0) < info.time.completed:
        return False
    return info.is_last or any(part.state and part.state.outcome == "declined" for part in answer.parts)


def _answer(turn: PastTurn, message: Stored, prompt: Message | None) -> None:
    """Adds an assistant message: its start, its parts as they began and ended, and its own end."""
    info = message.info
    turn.add(info.time.created, MessageUpdated(replace(info, time=Times(info.time.created))))
    ends: list[tuple[int, Body]] = []
    for part in message.parts:
        state = part.state
        if state and state.status in ("completed", "error"):
            time = state.time or Times()
            link = state.metadata if part.child_id else None  # the rest of it describes the result
            running = replace(state, status="running", metadata=link)
            turn.add(time.start, PartUpdated(replace(part, state=running)))
            ends.append((time.end or 0, PartUpdated(part)))
        elif state:
            turn.add(state.time.start if state.time else None, PartUpdated(part))
        elif part.tokens:
            ended = info.time.completed or max([turn.last, *(time for time, _ in ends)])
            ends.append((ended, PartUpdated(part)))
        elif part.type in ("text", "reasoning"):
            thinking = part.type == "reasoning"
            turn.add(None, PartUpdated(part) if part.text else OpenPart(info.id, part.id, thinking))
        elif part.snapshot or part.files:
            turn.add(None, PartUpdated(part))
    turn.add_ends(ends)
    finished = any(part.tokens for part in message.parts)  # an aborted step is in no diff
    if prompt and prompt.id in turn.ids and finished and any(part.files for part in message.parts):
        turn.add(None, MessageUpdated(prompt))  # it has the diffs, so the stream sends it again too
    if info.time.completed is None:
        turn.open_ids.add(info.id)
    else:
        turn.add(info.time.completed, MessageUpdated(info))
