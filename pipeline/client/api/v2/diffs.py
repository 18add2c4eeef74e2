"""Reads a turn's diffs on 2.x, where the server's idea of a turn can be wider than ours.

The server gives the diffs of a *stretch*: all that lies between two `idle` messages. A turn that was
declined or cut by a restart stores no `idle`, so it shares its stretch with the next turn.
"""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any

from attrs import define, field

from opencode_rx.client.api.http import Http
from opencode_rx.client.api.v2.http import data, pages, session_path
from opencode_rx.protocol.patches import Diff
from opencode_rx.protocol.v2.history import Stored, turns


@define
class EditedTurn:
    """The files that one stored turn changed."""

    ids: set[str]  # of its messages
    files: set[str]
    prompt: str | None  # a user's prompt in the same stretch. The server has no diffs for one without.
    shared: set[str] = field(factory=set)  # the files that other turns of the stretch changed


async def messages_back_to(http: Http, session: str, is_wanted: Callable[[Stored], bool]) -> list[Stored]:
    """Returns a session's messages, oldest first, from the last `idle` before a wanted one."""
    found: list[Stored] = []
    is_reached = False
    async with aclosing(pages(http, Stored, f"{session_path(session)}/message", 32)) as listed:
        async for page, _ in listed:
            for message in page:
                found.append(message)
                if is_reached and message.type == "idle":
                    return found[::-1]
                is_reached = is_reached or is_wanted(message)
    return found[::-1]


def edited_turns(session: str, messages: list[Stored]) -> list[EditedTurn]:
    """Groups the messages of whole stretches, oldest first, into turns."""
    stretches: list[list[Stored]] = [[]]
    for message in messages:
        stretches[-1].append(message)
        if message.type == "idle":
            stretches.append([])
    found: list[EditedTurn] = []
    for stretch in stretches:
        prompt = next((message.id for message in stretch if message.type == "user"), None)
        files = {message.id: message.snapshot.files or () for message in stretch}
        members = [
            EditedTurn(turn.ids, {path for id in turn.ids for path in files[id]}, prompt)
            for turn in turns(session, stretch)
        ]
        for member in members:
            member.shared.update(*(other.files for other in members if other is not member))
        found += members
    return found


async def diffs_of(http: Http, session: str, turn: EditedTurn, context: int | None) -> dict[str, Diff | None]:
    """Returns each file's diff, or None where the server cannot tell this turn's part in it.

    A file that ended as it began is left out. With no `context`, a patch has the whole file.
    """
    if not (turn.prompt and turn.files):
        return dict.fromkeys(turn.files)
    query: dict[str, Any] = {"from": turn.prompt, "context": context}
    listed = await data(http, list[Diff], f"{session_path(session)}/diff", **query)
    diffs: dict[str, Diff | None] = {diff.file: diff for diff in listed if diff.file in turn.files}
    return diffs | dict.fromkeys(turn.files & turn.shared)
