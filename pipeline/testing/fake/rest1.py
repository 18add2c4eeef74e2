"""The REST of OpenCode 1.x."""

from typing import ClassVar

from aiohttp import web

from opencode_rx.testing.fake.player import FakeStage
from opencode_rx.testing.fake.rest import Rest, RestRequest, Route, found, missing
from opencode_rx.testing.fake.voice import DIRECTORY, Json, Verdict

_ALLOW_ALL = {"permission": "*", "pattern": "*", "action": "allow"}


class Rest1(Rest):
    streams = ("/event", "/global/event")
    connected: ClassVar[Json] = {"type": "server.connected", "properties": {}}
    heartbeat = b'data: {"type":"server.heartbeat","properties":{}}\n\n'

    def __init__(self, stage: FakeStage) -> None:
        super().__init__(stage)
        self.todos: dict[str, list[Json]] = {}

    def apply(self, frame: Json) -> None:
        data = frame.get("properties", {})
        match frame["type"]:
            case "session.created" | "session.updated":
                self.store_session(data["info"])
            case "message.updated":
                self._message(data["info"]["sessionID"], data["info"]["id"])["info"] = data["info"]
            case "message.part.updated":
                part = data["part"]
                self._message(part["sessionID"], part["messageID"])["parts"][part["id"]] = part
            case "session.status" if data["status"]["type"] == "idle":
                self.active.pop(data["sessionID"], None)
            case "session.status":
                self.active[data["sessionID"]] = data["status"]
            case "todo.updated":
                self.todos[data["sessionID"]] = data["todos"]
            case "permission.asked":
                self.permissions[data["id"]] = data
            case "question.asked":
                self.questions[data["id"]] = data
            case "permission.replied":  # an abort sends no such frame, so its asks stay listed
                self.permissions.pop(data["requestID"], None)
            case "question.replied" | "question.rejected":
                self.questions.pop(data["requestID"], None)

    def routes(self) -> dict[str, Route]:
        return {
            "GET /global/health": lambda _: {"healthy": True, "version": self.stage.voice.version},
            "GET /path": lambda _: {"directory": DIRECTORY, "worktree": DIRECTORY},
            "GET /agent": lambda _: [{"name": "build", "mode": "primary", "permission": [_ALLOW_ALL]}],
            "GET /session": self._sessions,
            "GET /experimental/session": self._sessions,
            "POST /session": lambda r: self._restrict(self.stage.create(r.body.get("title")).voice.id, r),
            "GET /session/status": lambda _: self.active,
            "GET /session/{id}": lambda r: found(self.sessions, r.id),
            "PATCH /session/{id}": lambda r: self._restrict(r.id, r),
            "DELETE /session/{id}": lambda r: bool(self.sessions.pop(found(self.sessions, r.id)["id"])),
            "GET /session/{id}/children": lambda r: self.children(r.id),
            "GET /session/{id}/todo": lambda r: self.todos.get(r.id, []),
            "GET /session/{id}/message": self._page,
            "GET /session/{id}/message/{item}": lambda r: _shown(found(self.messages[r.id], r.item)),
            "POST /session/{id}/prompt_async": self._prompt,
            "POST /session/{id}/message": self._prompt,
            "POST /session/{id}/abort": self._abort,
            "GET /permission": lambda _: list(self.permissions.values()),
            "GET /question": lambda _: list(self.questions.values()),
            "POST /permission/{item}/reply": lambda r: self._reply(
                r, Verdict(r.body["reply"] != "reject", r.body.get("message"))
            ),
            "POST /question/{item}/reply": lambda r: self._reply(r, Verdict(True, answers=r.body["answers"])),
            "POST /question/{item}/reject": lambda r: self._reply(r, Verdict(False)),
        }

    def _message(self, session: str, id: str) -> Json:
        return self.messages[session].setdefault(id, {"parts": {}})

    def _restrict(self, id: str, request: RestRequest) -> Json:
        """Rules are kept, though not enforced."""
        session = found(self.sessions, id)
        rules = request.body.get("permission")
        if rules:
            session["permission"] = [*session.get("permission", ()), *rules]
        return session

    def _sessions(self, request: RestRequest) -> list[Json]:
        since, roots = int(request.query.get("start", 0)), request.query.get("roots") == "true"
        listed = [s for s in self.sessions.values() if s["time"]["updated"] >= since]
        listed = [s for s in listed if not (roots and "parentID" in s)]
        return sorted(listed, key=lambda s: -s["time"]["updated"])[: int(request.query.get("limit", 100))]

    def _page(self, request: RestRequest) -> web.Response:
        """The newest messages before the cursor, oldest first."""
        found(self.sessions, request.id)
        messages = [message for message in self.messages[request.id].values() if "info" in message]
        end = int(request.query.get("before", len(messages)))
        start = max(end - int(request.query.get("limit", end)), 0)
        headers = {"x-next-cursor": str(start)} if start else {}
        return web.json_response([_shown(message) for message in messages[start:end]], headers=headers)

    def _prompt(self, request: RestRequest) -> None:
        text = "\n".join(part.get("text", "") for part in request.body["parts"])
        player, id = found(self.stage.players, request.id), request.body.get("messageID")
        if request.body.get("noReply"):
            player.voice.prompted(id or self.stage.wire.id("msg"), text)
        else:
            player.prompt(text, id)

    def _abort(self, request: RestRequest) -> bool:
        player = self.stage.players.get(request.id)
        if player:
            player.abort()
        return True

    def _reply(self, request: RestRequest, verdict: Verdict) -> bool:
        if not self.stage.reply(request.item, verdict):
            raise missing(request.item)
        return True


def _shown(message: Json) -> Json:
    return {"info": message["info"], "parts": list(message["parts"].values())}
