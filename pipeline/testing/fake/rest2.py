"""The REST of OpenCode 2.x."""

from collections.abc import Mapping
from typing import ClassVar

from opencode_rx.testing.fake.player import FakeStage
from opencode_rx.testing.fake.rest import Rest, RestRequest, Route, found, missing
from opencode_rx.testing.fake.voice import DIRECTORY, Json, Verdict, spend

_SESSION = ("parentID", "projectID", "agent", "model", "title", "permissions", "location")
_ALLOW_ALL = {"action": "*", "resource": "*", "effect": "allow"}
_ENDING = ("finish", "rawFinish", "cost", "tokens", "error")


class Rest2(Rest):
    streams = ("/api/event",)
    connected: ClassVar[Json] = {"type": "server.connected", "data": {}}
    heartbeat = b": heartbeat\n\n"

    def __init__(self, stage: FakeStage) -> None:
        super().__init__(stage)
        self.inbox: dict[str, Json] = {}
        self.pid = 1

    def restart(self) -> None:
        super().restart()
        self.pid += 1

    def apply(self, frame: Json) -> None:
        type, data = frame["type"].removeprefix("session."), frame["data"]
        if type.endswith(".delta"):
            return
        match type:
            case "permission.asked":
                self.permissions[data["id"]] = data
            case "permission.replied":
                self.permissions.pop(data["requestID"], None)
            case "form.created":
                self.questions[data["form"]["id"]] = data["form"]
            case "form.replied" | "form.cancelled":
                self.questions.pop(data["id"], None)
            case "created":
                time = dict.fromkeys(("created", "updated"), frame["created"])
                id = data["sessionID"]
                self.store_session({"id": id, **_only(data, *_SESSION), **spend(None), "time": time})
            case _ if "assistantMessageID" in data:
                self._in_step(type, data, frame["created"])
            case _ if data.get("sessionID") in self.sessions:
                self._in_session(type, data, frame["created"], frame["id"].replace("evt_", "msg_"))

    def _in_session(self, type: str, data: Json, now: int, new_id: str) -> None:
        id = data["sessionID"]
        session, messages = self.sessions[id], self.messages[id]
        new = {"id": new_id, "time": {"created": now}}
        match type.split("."):
            case ["renamed" | "usage", *_]:
                session |= _only(data, "title", "cost", "tokens")
                session["time"]["updated"] = now
            case ["inbox", "enqueued"]:
                self.inbox[data["inboxID"]] = {**new, "id": data["inboxID"], "sessionID": id, **data["item"]}
                session["time"]["updated"] = now
            case ["inbox", "delivered"]:
                item = self.inbox.pop(data["inboxID"])
                messages[item["id"]] = {**new, **_only(item, "id", "type"), **item["payload"]}
            case ["synthetic"]:
                messages[new_id] = {**new, "type": "synthetic", "text": data["text"]}
            case ["compaction", "started"]:
                running = {"status": "running", "reason": data["reason"], "summary": ""}
                messages[new_id] = {**new, "type": "compaction", **running}
            case ["compaction", "ended"]:
                last = next(m for m in reversed(messages.values()) if m["type"] == "compaction")
                last |= {"status": "completed", "summary": data["text"], **_only(data, "model", *_ENDING)}
            case ["execution", "started"]:
                self.active[id], session["time"]["busy"] = {"type": "running"}, now
                _sweep(messages, now)
            case ["execution", outcome]:
                self.active.pop(id, None)
                self.permissions = {k: ask for k, ask in self.permissions.items() if ask["sessionID"] != id}
                if data.get("reason") != "shutdown":  # a declined turn leaves no record of its end
                    session["outcome"], session["time"]["idle"] = outcome, now
                    messages[new_id] = {**new, "type": "idle", "outcome": outcome, **_only(data, "error")}

    def _in_step(self, type: str, data: Json, now: int) -> None:
        id = data["assistantMessageID"]
        message = self.messages[data["sessionID"]].setdefault(
            id, {"id": id, "type": "assistant", "content": []}
        )
        content = message["content"]
        match type.split("."):
            case ["step", "started"]:
                message |= {**_only(data, "agent", "model"), "time": {"created": data["started"]}}
                message.pop("retry", None)
            case ["step", "streamed"]:
                message["time"]["streamed"] = now
            case ["step", _]:
                message |= {"finish": "error", **_only(data, *_ENDING)}
                message["time"]["completed"] = now
                if "tokens" in data:  # in the same transaction, ahead of the frame with the new total
                    session = self.sessions[data["sessionID"]]
                    session |= _sum(_only(data, "cost", "tokens"), session)
            case ["retry", _]:
                message["retry"] = _only(data, "attempt", "at", "error")
            case ["text", "started"]:
                content.append({"type": "text", "text": ""})
            case ["reasoning", "started"]:
                content.append({"type": "reasoning", "text": "", "time": {"created": now}})
            case ["text" | "reasoning" as kind, "ended"]:
                part = [part for part in content if part["type"] == kind][data["ordinal"]]
                part["text"] = data["text"]
                if kind == "reasoning":
                    part["time"]["completed"] = now
            case ["tool", "input", "started"]:
                about = {"type": "tool", **_only(data, "id", "name"), "executed": False}
                content.append(
                    {**about, "state": {"status": "streaming", "input": ""}, "time": {"created": now}}
                )
            case ["tool", "called" | "success" | "failed" as stage]:
                _advance(next(part for part in content if part.get("id") == data["id"]), stage, data, now)

    def routes(self) -> dict[str, Route]:
        session = "/api/session/{id}"
        return {
            "GET /api/info": lambda _: {"version": self.stage.voice.version, "pid": self.pid},
            "GET /api/location": lambda _: {"directory": DIRECTORY, "project": {"id": "global"}},
            "GET /api/agent": lambda _: {
                "data": [{"id": "build", "mode": "primary", "permissions": [_ALLOW_ALL]}]
            },
            "GET /api/permission/saved": lambda _: {"data": []},
            "GET /api/session": self._sessions,
            "POST /api/session": lambda r: {
                "data": self.sessions[self.stage.create(r.body.get("title")).voice.id]
            },
            "GET /api/session/active": lambda _: {"data": self.active},
            f"GET {session}": lambda r: {"data": found(self.sessions, r.id)},
            f"PATCH {session}": lambda r: found(self.sessions, r.id).update(r.body),
            f"DELETE {session}": self._delete,
            f"GET {session}/message": self._messages,
            f"GET {session}/message/{{item}}": lambda r: {"data": found(self.messages[r.id], r.item)},
            f"GET {session}/inbox": lambda r: _of(self.inbox, r.id),
            "DELETE /api/experimental/session/{id}/instructions/entries/{item}": lambda _: None,
            "PUT /api/experimental/session/{id}/instructions/entries/{item}": lambda _: None,
            f"POST {session}/synthetic": lambda _: None,
            f"POST {session}/prompt": self._prompt,
            f"POST {session}/interrupt": lambda r: {"interrupted": found(self.stage.players, r.id).abort()},
            "GET /api/permission/request": lambda _: {"data": list(self.permissions.values())},
            "GET /api/form": lambda _: {"data": list(self.questions.values())},
            f"GET {session}/permission": lambda r: _of(self.permissions, r.id),
            f"GET {session}/form": lambda r: _of(self.questions, r.id),
            f"POST {session}/permission/{{item}}/reply": lambda r: self._reply(
                r, Verdict(r.body["decision"] != "reject", r.body.get("message"))
            ),
            f"POST {session}/form/{{item}}/reply": self._answer,
            f"DELETE {session}/form/{{item}}": lambda r: self._reply(
                r, Verdict(False, r.query.get("message"))
            ),
        }

    def _sessions(self, request: RestRequest) -> Json:
        parent = request.query.get("parentID")
        listed = self.children(parent) if parent else list(self.sessions.values())
        return _page(sorted(listed, key=lambda session: session["time"]["updated"]), request.query)

    def _delete(self, request: RestRequest) -> None:
        del self.sessions[found(self.sessions, request.id)["id"]]

    def _messages(self, request: RestRequest) -> Json:
        found(self.sessions, request.id)
        return _page(list(self.messages[request.id].values()), request.query)

    def _prompt(self, request: RestRequest) -> Json:
        id = request.body.get("id") or self.stage.wire.id("msg")
        player = found(self.stage.players, request.id)
        if id not in self.inbox and id not in self.messages[request.id]:
            player.prompt(request.body["text"], id)
        return {"data": {"id": id, "sessionID": request.id, "type": "user"}}

    def _answer(self, request: RestRequest) -> None:
        given = request.body["answer"]
        answers = [given.get(field["key"], []) for field in found(self.questions, request.item)["fields"]]
        self._reply(request, Verdict(True, answers=[a if isinstance(a, list) else [a] for a in answers]))

    def _reply(self, request: RestRequest, verdict: Verdict) -> None:
        if not self.stage.reply(request.item, verdict):
            raise missing(request.item)


def _only(data: Json, *keys: str) -> Json:
    return {key: data[key] for key in keys if key in data}


def _sum(a: Json, b: Json) -> Json:
    return {key: _sum(n, b[key]) if isinstance(n, dict) else n + b[key] for key, n in a.items()}


def _of(items: dict[str, Json], session: str) -> Json:
    return {"data": [item for item in items.values() if item["sessionID"] == session]}


def _sweep(messages: dict[str, Json], now: int) -> None:
    """Closes what a killed server left open, as the real one does when the session next runs."""
    for message in messages.values():
        if message["type"] == "assistant" and "completed" not in message["time"]:
            message["time"]["completed"] = now
            for part in message["content"]:
                if part["type"] == "tool" and "completed" not in part["time"]:
                    error = {"type": "aborted", "message": f"Tool execution interrupted: {part['name']}"}
                    _advance(part, "failed", {"error": error}, now)


def _advance(tool: Json, stage: str, data: Json, now: int) -> None:
    if stage == "called":  # progress is not stored, so a running call does not name its child
        tool["state"], tool["time"]["ran"] = (
            {"status": "running", "input": data["input"], "metadata": {}},
            now,
        )
    else:
        state = {
            "status": "completed" if stage == "success" else "error",
            "input": tool["state"]["input"] or {},
        }
        tool["state"], tool["time"]["completed"] = state | _only(data, "content", "error", "metadata"), now


def _page(items: list[Json], query: Mapping[str, str]) -> Json:
    """Only an empty page has no cursor to the next."""
    order, _, after = query.get("cursor", query.get("order", "desc")).partition(":")
    items = items if order == "asc" else items[::-1]
    start = [item["id"] for item in items].index(after) + 1 if after else 0
    page = items[start : start + min(int(query.get("limit", 50)), 200)]
    return {"data": page, "cursor": {"previous": None, "next": f"{order}:{page[-1]['id']}" if page else None}}
