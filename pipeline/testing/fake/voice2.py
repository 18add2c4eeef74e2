"""The frames of OpenCode 2.x, with its overlaps: parts end late, and children end after an abort."""

import json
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

_MODEL = {"id": "priced", "providerID": "scripted", "variant": "default"}
_LOCATION = {"directory": DIRECTORY}
_INTERRUPTED = {"type": "aborted", "message": "Step interrupted"}
_LIVE_ONLY = ("delta", "progress", "usage.updated", "asked", "replied", "form.created", "cancelled")


class Voice2(Voice):
    major, version = 2, "2.2.5"

    def __init__(self, wire: FakeWire, parent: Voice | None, title: str | None, agent: str) -> None:
        super().__init__(wire, parent, title, agent)
        self._seq = 0
        self._message: str | None = None  # None between steps
        self._parts: dict[Kind, list[str]] = {}
        self._finish: Json = {}  # known once the model has finished
        self._tokens: Tokens | None = None

    def created(self) -> None:
        about = {"version": self.version, "projectID": PROJECT, "location": _LOCATION, "model": _MODEL}
        family = {"parentID": self.parent.id, "agent": self.agent} if self.parent else {}
        self._send("session.created", **about, **family, **({"title": self.title} if self.title else {}))

    def prompted(self, id: str, text: str) -> None:
        text = f"You are a subagent spawned by another session.\n{text}" if self.parent else text
        item = {"type": "user", "payload": {"text": text}, "delivery": "steer"}
        self._send("session.inbox.enqueued", inboxID=id, item=item)

    def began(self) -> None:
        self._message, self._parts, self._tokens = None, {}, None  # a kill leaves them open
        self._send("session.execution.started")

    def delivered(self, id: str) -> None:
        self._send("session.inbox.delivered", inboxID=id)

    def titled(self, tokens: Tokens) -> Tokens:
        self.title, self._seq = TITLE, self._seq + 1
        self._spend(tokens)
        self._send("session.renamed", title=TITLE)
        return tokens

    def step(self) -> None:
        self._message, self._finish, self._tokens = self._message or self.wire.id("msg"), {}, None
        self._in_step("step.started", agent=self.agent, model=_MODEL, started=self.wire.now())

    def retried(self, attempt: int, refusal: Refusal) -> None:
        self._retry(attempt, _error("provider.rate-limit", refusal))
        self.step()

    def said(self, kind: Kind, chunk: str) -> None:
        if kind not in self._parts:
            self._parts[kind] = []
            self._in_step(f"{kind}.started", ordinal=0)
        self._parts[kind].append(chunk)
        self._in_step(f"{kind}.delta", ordinal=0, delta=chunk)

    def dropped(self, attempt: int) -> None:
        error = _error("provider.transport", Refusal(200, "Connection lost while reading the response"))
        self._end_parts()
        self._in_step("step.failed", error=error)
        self._retry(attempt, error)
        self._send("session.synthetic", text="The previous response was interrupted. Continue.")
        self._message = None
        self.step()

    def streamed(self, calls: Sequence[PlayedCall], tokens: Tokens | None) -> None:
        self._tokens = tokens
        self._finish = {"rawFinish": "tool_calls" if calls else "stop", **spend(tokens)}
        for call in calls:
            self._in_step("tool.input.started", id=call.id, name=call.name)
        for call in calls:
            self._in_step("tool.input.ended", id=call.id, text=json.dumps(call.input))
            self._in_step("tool.called", id=call.id, input=call.input, executed=False)
        self._end_parts()
        for call in calls:
            self._start(call)

    def _start(self, call: PlayedCall) -> None:
        tool = {"messageID": self._message, "id": call.id}
        if call.child:
            call.child.created()
            self._in_step("tool.progress", id=call.id, metadata=_link(call.child, "running"))
        elif call.questions:
            call.ask_id = self.wire.id("frm")
            fields = [_field(f"q{n}", question) for n, question in enumerate(call.questions)]
            about = {"title": "Questions", "metadata": {"kind": "question", "tool": tool}, "fields": fields}
            self._publish("form.created", {"form": {"id": call.ask_id, "sessionID": self.id, **about}})
        elif call.verdict:
            call.ask_id = self.wire.id("per")
            about = {"action": call.name, "resources": [call.input["command"]], "save": ["*"]}
            self._send("permission.asked", id=call.ask_id, **about, source={"type": "tool", **tool})

    def settled(self, call: PlayedCall, verdict: Verdict) -> None:
        if not call.questions:
            self._send("permission.replied", requestID=call.ask_id, reply="once" if verdict.yes else "reject")
        elif verdict.yes:
            pairs = enumerate(zip(call.questions, verdict.answers, strict=False))
            answer = {
                f"q{n}": said if asked.get("multiple") else said[0] for n, (asked, said) in pairs if said
            }
            self._send("form.replied", id=call.ask_id, answer=answer)
        else:
            self._send("form.cancelled", id=call.ask_id)

    def returned(self, call: PlayedCall, output: str) -> str:
        metadata: Json = {"truncated": False}
        if call.child:
            output = f'<subagent sessionID="{call.child.id}" state="completed">\n{output}\n</subagent>'
            metadata |= _link(call.child, "completed")
        elif call.todos is not None:
            metadata["todos"] = [{"content": t["content"], "status": t["status"]} for t in call.todos]
        elif call.questions and call.verdict:
            metadata["answers"] = call.verdict.result().answers
        elif call.name == "shell":
            self._in_step("tool.progress", id=call.id, metadata={"shellID": self.wire.id("sh")})
            metadata |= {"status": "completed", "exit": 0}
        content = [{"type": "text", "text": output}]
        self._in_step("tool.success", id=call.id, content=content, metadata=metadata, executed=False)
        return output

    def raised(self, call: PlayedCall, cause: Verdict | str) -> None:
        if isinstance(cause, str):
            message = f"Subagent failed (sessionID: {call.child.id}): {cause}" if call.child else cause
            self._fail(call, "tool.execution", message)
        elif cause.message:
            self._fail(call, "tool.execution" if call.questions else "permission.rejected", cause.message)
        else:
            what = "dismissed this question" if call.questions else "declined this tool call"
            self._fail(call, "aborted", f"The user {what}")

    def stepped(self, declined: bool) -> None:
        if declined:
            self._end_step("step.failed", error=_INTERRUPTED)
        else:
            self._end_step("step.ended", finish=self._finish["rawFinish"].replace("_", "-"))

    def compacted(self, summary: Sequence[str], tokens: Tokens) -> None:
        self._send("session.compaction.started", reason="auto")
        for chunk in summary:
            self._send("session.compaction.delta", text=chunk)
        self._seq += 1
        self._spend(tokens)
        self._send(
            "session.compaction.ended", reason="auto", model=_MODEL, text="".join(summary), **spend(tokens)
        )

    def refused(self, refusal: Refusal) -> None:
        error = _error("provider.invalid-request", refusal)
        self._end_step("step.failed", error=error)
        self._send("session.execution.failed", error=error)

    def ended(self, status: Status) -> None:
        if status == "completed":
            self._send("session.execution.succeeded")
        else:
            self._send("session.execution.interrupted", reason="shutdown")

    def aborted(self, abort_children: Callable[[], None]) -> Tokens | None:
        tokens = self._tokens
        for call in self.running.values():
            if call.questions and call.verdict and not call.verdict.done():
                self._send("form.cancelled", id=call.ask_id)
            self._fail(call, "aborted", "Tool execution interrupted")
        if self._message:
            if not self._finish:
                self._end_parts()
            self._end_step("step.failed", error=_INTERRUPTED)
        self._send("session.execution.interrupted", reason="user")
        abort_children()
        return tokens

    def _publish(self, type: str, data: Json) -> None:
        frame = {"id": self.wire.id("evt"), "created": self.wire.now(), "type": type, "data": data}
        if not type.startswith(("session.execution", "session.usage")):
            frame["location"] = _LOCATION
        if not type.endswith(_LIVE_ONLY):
            frame["durable"] = {"aggregateID": self.id, "seq": self._seq, "version": 1}
            self._seq += 1
        self.wire.publish(frame)

    def _send(self, type: str, /, **data: Any) -> None:
        self._publish(type, {"sessionID": self.id, **data})

    def _in_step(self, type: str, /, **data: Any) -> None:
        self._publish(f"session.{type}", {"sessionID": self.id, "assistantMessageID": self._message, **data})

    def _spend(self, tokens: Tokens | None) -> None:
        self.total = plus(self.total, tokens)
        self._send("session.usage.updated", **spend(self.total))

    def _retry(self, attempt: int, error: Json) -> None:
        self._in_step("retry.scheduled", attempt=attempt + 1, at=self.wire.now() + 50, error=error)

    def _end_parts(self) -> None:
        for kind, chunks in self._parts.items():
            self._in_step(f"{kind}.ended", ordinal=0, text="".join(chunks))
        self._parts = {}
        self._in_step("step.streamed")

    def _end_step(self, type: str, **data: Any) -> None:
        self._in_step(type, **data, **self._finish)
        if self._finish:
            self._spend(self._tokens)
        self._message, self._finish, self._tokens = None, {}, None

    def _fail(self, call: PlayedCall, type: str, message: str) -> None:
        link = {"metadata": _link(call.child, "running")} if call.child else {}
        self._in_step(
            "tool.failed", id=call.id, error={"type": type, "message": message}, **link, executed=False
        )


def _error(type: str, refusal: Refusal) -> Json:
    return {"type": type, "message": refusal.message, "status": refusal.status}


def _link(child: Voice, status: str) -> Json:
    return {"sessionID": child.id, "status": status}


def _field(key: str, question: Json) -> Json:
    return {
        "key": key,
        "title": question["header"],
        "description": question["question"],
        "type": "multiselect" if question.get("multiple") else "string",
        "options": [{"value": option["label"], **option} for option in question["options"]],
        "custom": True,
    }
