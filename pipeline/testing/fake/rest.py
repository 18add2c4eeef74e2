"""What the two versions' REST imitations share."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from aiohttp import web
from attrs import frozen

from opencode_rx.testing.fake.player import FakeStage
from opencode_rx.testing.fake.voice import Json

T = TypeVar("T")


@frozen
class RestRequest:
    """A request. `id` and `item` are the variables of its path."""

    query: Mapping[str, str]
    body: Json
    id: str = ""
    item: str = ""


Route = Callable[[RestRequest], Any]  # gives JSON, None for 204, or a response


class Rest(ABC):
    """Answers requests from a state that it builds out of the frames alone, so it can serve any recording."""

    streams: ClassVar[tuple[str, ...]]  # their paths
    connected: ClassVar[Json]
    heartbeat: ClassVar[bytes]

    def __init__(self, stage: FakeStage) -> None:
        self.stage = stage
        self.sessions: dict[str, Json] = {}
        self.messages: dict[str, dict[str, Json]] = defaultdict(dict)
        self.active: dict[str, Json] = {}
        self.permissions: dict[str, Json] = {}
        self.questions: dict[str, Json] = {}
        self._children: dict[str | None, dict[str, None]] = defaultdict(dict)  # as the real servers' index

    @abstractmethod
    def apply(self, frame: Json) -> None:
        """Stores what the real server would have stored by the time it sent this frame."""

    @abstractmethod
    def routes(self) -> dict[str, Route]:
        """Returns the handlers by method and path, such as `GET /session/{id}`."""

    def restart(self) -> None:
        """Forgets what the real server holds in memory only."""
        for player in self.stage.players.values():
            player.kill()
        for state in (self.active, self.permissions, self.questions, self.stage.asks):
            state.clear()

    def store_session(self, session: Json) -> None:
        """Adds a session, or updates it with these fields."""
        self.sessions.setdefault(session["id"], {}).update(session)
        self._children[session.get("parentID")][session["id"]] = None

    def children(self, id: str) -> list[Json]:
        return [self.sessions[child] for child in self._children.get(id, ()) if child in self.sessions]


def missing(what: str) -> web.HTTPNotFound:
    return web.HTTPNotFound(
        text=json.dumps({"message": f"Not found: {what}"}), content_type="application/json"
    )


def found(among: Mapping[str, T], id: str) -> T:
    if id not in among:
        raise missing(id)
    return among[id]
