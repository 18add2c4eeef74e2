"""One step on the wire, as an OpenAI chat completion stream."""

import asyncio
import json
import secrets
from collections.abc import AsyncGenerator
from typing import Any

from opencode_rx.testing.calls import Reply
from opencode_rx.testing.provider import bill
from opencode_rx.testing.steps import Stall, Step, Tokens


async def stream(step: Step, reply: Reply, attempt: int) -> AsyncGenerator[bytes, None]:
    """Yields the step's events, and notes in `reply` what they say. A `Drop` leaves it unfinished."""
    head = {"id": f"chatcmpl-{secrets.token_hex(8)}", "object": "chat.completion.chunk"}

    def event(delta: dict[str, Any], finish: str | None = None, **more: Any) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        chunk = {**head, "model": reply.request.model, "choices": [choice], **more}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    yield event({"role": "assistant"})
    for field, key in (("reasoning", "reasoning_content"), ("text", "content")):
        said: list[str] = []
        try:
            for chunk in getattr(step, field):
                if isinstance(chunk, str):
                    said.append(chunk)
                    yield event({key: chunk})
                    await asyncio.sleep(step.delay)
                elif isinstance(chunk, Stall):
                    setattr(reply, field, "".join(said))
                    await chunk.hold()
                elif attempt <= chunk.times:
                    await asyncio.sleep(0.2)  # a reader discards what it has not read when the line breaks
                    return
        finally:
            setattr(reply, field, "".join(said))
    for index, tool in enumerate(step.tools):
        id = step.call_ids[index] if step.call_ids else f"call_{secrets.token_hex(8)}"
        name, input = reply.tools[id] = tool.on(reply.request.major, reply.request.tools)
        function = {"name": name, "arguments": json.dumps(input)}
        yield event({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})
    reply.finished = True
    if step.usage:
        reply.usage = bill(reply.request.model, step.usage)
    usage = {"usage": _usage(step.usage)} if step.usage else {}
    yield event({}, step.finish, **usage) + b"data: [DONE]\n\n"


def _usage(tokens: Tokens) -> dict[str, Any]:
    return {
        "prompt_tokens": tokens.input,
        "completion_tokens": tokens.output,
        "total_tokens": tokens.input + tokens.output,
        "prompt_tokens_details": {"cached_tokens": tokens.cache_read},
        "completion_tokens_details": {"reasoning_tokens": tokens.reasoning},
    }
