"""The frames of OpenCode 1.x, with its repeats: several busies, several idles, old messages sent again."""

from collections.abc import Callable, Sequence
from typing import Any

from opencode_rx.events.content import Status
from opencode_rx.testing.fake.voice import (
    DIRECTORY,
    PROJECT,
    TITLE,
    FakeWire,
    Json,
    Kind,
    PlayedCall,
    Verdict,
    Voice,
    plus,
    spend,
)
from opencode_rx.testing.steps import Refusal, Tokens

_MODEL = {"providerID": "scripted", "modelID": "priced"}
_ABORTED = {"name": "MessageAbortedError", "data": {"message": "Aborted"}}
_REJECTED = "The user rejected permission to use this specific tool call"


class Voice1(Voice):
    major, version = 1, "1.19.5"

    def __init__(self, wire: FakeWire, parent: Voice | None, title: str | None, agent: str) -> None:
        super().__init__(wire, parent, title, agent)
        self._born = wire.now()
        self._user: Json = {}
        self._message: Json = {}  # empty between steps
        self._writing: Json = {}
        self._chunks: list[str] = []
        self._tools: dict[str, Json] = {}
        self._started = False
        self._tokens: Tokens | None = None

    def created(self) -> None:
        self._session("session.created")

    def prompted(self, id: str, text: str) -> None:
        self._hear(id, type="text", text=text)
        self._session()

    def began(self) -> None:
        self._message, self._writing, self._chunks, self._tools = {}, {}, [], {}  # a kill leaves them open

    def delivered(self, id: str) -> None:
        pass

    def titled(self, tokens: Tokens) -> None:
        self.title = TITLE
        self._session()

    def step(self, **more: Any) -> None:
        self._status("busy")
        self._started = False
        self._message = {"id": self.wire.id("msg"), "sessionID": self.id, "parentID": self._user["id"]}
        about = {"role": "assistant", "mode": self.agent, "agent": self.agent, **_MODEL, **spend(None)}
        self._update(**{**about, **more}, time={"created": self.wire.now()})
        self._repeat_user()
        self._status("busy")

    def retried(self, attempt: int, refusal: Refusal) -> None:
        self._status("retry", attempt=attempt, message=refusal.message, next=self.wire.now() + 50)
        self._status("busy")

    def said(self, kind: Kind, chunk: str) -> None:
        if self._writing.get("type") != kind:
            self._start()
            self._end_text()
            self._writing = self._part(type=kind, text="", time={"start": self.wire.now()})
        self._chunks.append(chunk)
        where = {"messageID": self._message["id"], "partID": self._writing["id"]}
        self._send("message.part.delta", **where, field="text", delta=chunk)

    def dropped(self, attempt: int) -> None:
        self._writing, self._chunks, self._started = {}, [], False  # the part never ends
        self.retried(attempt, Refusal(message="Connection reset by server"))

    def streamed(self, calls: Sequence[PlayedCall], tokens: Tokens | None) -> None:
        self._tokens = tokens
        self._start()
        for call in calls:
            self._call(call)
        self._end_text()

    def _call(self, call: PlayedCall) -> None:
        pending = {"status": "pending", "input": {}, "raw": ""}
        self._tools[call.id] = self._part(type="tool", tool=call.name, callID=call.id, state=pending)
        tool, link = {"messageID": self._message["id"], "callID": call.id}, {}
        if call.child:
            call.child.created()
            link = {"metadata": {"parentSessionId": self.id, "sessionId": call.child.id}}
        elif call.todos is not None:
            self._send("todo.updated", todos=call.todos)
        elif call.questions:
            call.ask_id = self.wire.id("que")
            self._send("question.asked", id=call.ask_id, questions=call.questions, tool=tool)
        elif call.verdict:
            call.ask_id = self.wire.id("per")
            about = {"permission": call.name, "patterns": [call.input["command"]], "metadata": call.input}
            self._send("permission.asked", id=call.ask_id, **about, always=["*"], tool=tool)
        for _ in range(2):
            self._state(call, status="running", input=call.input, time={"start": self.wire.now()}, **link)

    def settled(self, call: PlayedCall, verdict: Verdict) -> None:
        if not call.questions:
            self._send("permission.replied", requestID=call.ask_id, reply="once" if verdict.yes else "reject")
        elif verdict.yes:
            self._send("question.replied", requestID=call.ask_id, answers=verdict.answers)
        else:
            self._send("question.rejected", requestID=call.ask_id)

    def returned(self, call: PlayedCall, output: str) -> str:
        metadata: Json = {"truncated": False}
        if call.child:
            result = f"<task_result>\n{output}\n</task_result>"
            output = f'<task id="{call.child.id}" state="completed">\n{result}\n</task>'
        elif call.todos is not None:
            metadata["todos"] = call.todos
        elif call.questions and call.verdict:
            metadata["answers"] = call.verdict.result().answers
        elif call.name == "bash":
            self._state(call, metadata={"output": output})
            metadata |= {"output": output, "exit": 0}
        self._finish(call, metadata, status="completed", output=output, title=call.name)
        return output

    def raised(self, call: PlayedCall, cause: Verdict | str) -> None:
        if isinstance(cause, str):
            error = f"Subagent failed (task_id: {call.child.id}): {cause}" if call.child else cause
        elif call.questions:
            error = "The user dismissed this question"
        else:
            error = _REJECTED + (f" with the following feedback: {cause.message}" if cause.message else ".")
        self._finish(call, {}, status="error", error=error)

    def stepped(self, declined: bool) -> None:
        reason, spent = "tool-calls" if self._tools else "stop", spend(self._tokens)
        if self._tokens:
            spent["tokens"]["total"] = self._tokens.input + self._tokens.output
        self._part(type="step-finish", reason=reason, **spent)
        self._update(**spent, finish=reason)
        self.total, self._tools = plus(self.total, self._tokens), {}
        self._complete()

    def compacted(self, summary: Sequence[str], tokens: Tokens) -> None:
        self._hear(self.wire.id("msg"), type="compaction", auto=True, overflow=False)
        self.step(mode="compaction", agent="compaction", summary=True)
        for chunk in summary:
            self.said("text", chunk)
        self.streamed((), tokens)
        self.stepped(declined=False)
        marks = {"synthetic": True, "metadata": {"compaction_continue": True}}
        time = dict.fromkeys(("start", "end"), self.wire.now())
        self._hear(self.wire.id("msg"), type="text", text="Continue.", time=time, **marks)
        self._send("session.compacted")

    def refused(self, refusal: Refusal) -> None:
        data = {"message": refusal.message, "statusCode": refusal.status, "isRetryable": False}
        self._break({"name": "APIError", "data": data})

    def ended(self, status: Status) -> None:
        if status == "completed":
            self._status("busy")
        self._idle()
        self._session()
        self._repeat_user()

    def aborted(self, abort_children: Callable[[], None]) -> None:
        abort_children()
        for call in [call for call in self.running.values() if call.child]:
            self._finish(self.running.pop(call.id), {}, status="error", error="Task cancelled")
        if not self._message:
            self.step()
        self._break(_ABORTED)

    def _break(self, error: Json) -> None:
        """Ends the turn with an error. The server first goes idle, and only then closes the step."""
        self._send("session.error", error=error)
        self._idle()
        self._end_text()
        for call in self.running.values():
            self._finish(call, {"interrupted": True}, status="error", error="Tool execution aborted")
        self._tools = {}
        self._complete(error=error)
        self._idle()

    def _send(self, type: str, /, **properties: Any) -> None:
        properties = {"sessionID": self.id, **properties}
        self.wire.publish({"id": self.wire.id("evt"), "type": type, "properties": properties})

    def _session(self, type: str = "session.updated") -> None:
        info = {"id": self.id, "version": self.version, "projectID": PROJECT, "directory": DIRECTORY}
        family = {"parentID": self.parent.id, "agent": self.agent} if self.parent else {}
        time = {"created": self._born, "updated": self.wire.now()}
        title = self.title or "New session - 2027-01-01T00:00:00.000Z"
        self._send(type, info={**info, **family, "title": title, **spend(self.total), "time": time})

    def _status(self, type: str, **more: Any) -> None:
        self._send("session.status", status={"type": type, **more})

    def _idle(self) -> None:
        self._status("idle")
        self._send("session.idle")

    def _hear(self, id: str, **part: Any) -> None:
        about = {"role": "user", "agent": self.agent, "model": _MODEL, "time": {"created": self.wire.now()}}
        self._user = {"id": id, "sessionID": self.id, **about}
        self._send("message.updated", info=self._user)
        self._part(messageID=id, **part)

    def _repeat_user(self) -> None:
        self._send("message.updated", info={**self._user, "summary": {"diffs": []}})

    def _update(self, **changes: Any) -> None:
        self._message = {**self._message, **changes}
        self._send("message.updated", info=self._message)

    def _complete(self, **changes: Any) -> None:
        self._update(time={**self._message["time"], "completed": self.wire.now()}, **changes)
        self._message = {}

    def _part(self, **part: Any) -> Json:
        part = {"id": self.wire.id("prt"), "messageID": self._message.get("id"), "sessionID": self.id, **part}
        self._send("message.part.updated", part=part, time=self.wire.now())
        return part

    def _start(self) -> None:
        if not self._started:
            self._started = True
            self._part(type="step-start")

    def _end_text(self) -> None:
        part = self._writing
        if part:
            time = {**part["time"], "end": self.wire.now()}
            self._part(**{**part, "text": "".join(self._chunks), "time": time})
            self._writing, self._chunks = {}, []

    def _state(self, call: PlayedCall, **changes: Any) -> None:
        part = self._tools[call.id]
        state = {key: value for key, value in part["state"].items() if key != "raw"}
        self._tools[call.id] = self._part(**{**part, "state": {**state, **changes}})

    def _finish(self, call: PlayedCall, metadata: Json, **changes: Any) -> None:
        state = self._tools[call.id]["state"]
        metadata = {**state.get("metadata", {}), **metadata}
        if metadata:
            changes["metadata"] = metadata
        self._state(call, time={**state["time"], "end": self.wire.now()}, **changes)
