"""What each event puts on a span, under the names of OpenTelemetry's GenAI conventions.

The names are written as strings, because the conventions' constants are not stable yet. What the conventions
have no name for begins with `opencode.`.
"""

from collections.abc import Iterable
from typing import Any

from opencode_rx.events import types as ev
from opencode_rx.events.content import Block, TextBlock, ThinkingBlock, ToolUseBlock

Attributes = dict[str, Any]

# The providers that OpenCode and the conventions name differently.
_PROVIDERS = {
    "amazon-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "azure-cognitive-services": "azure.ai.inference",
    "google": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "google-vertex-anthropic": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}

# The events that become span events, with those of their fields that hold no text of a user's or a model's.
SPAN_EVENTS = {
    "user_message": ("message_id", "synthetic"),
    "approval_requested": ("request_id", "action"),
    "approval_settled": ("request_id", "decision"),
    "user_input_request": ("request_id",),
    "user_input_settled": ("request_id", "decision"),
    "retry": ("attempt",),
    "compaction": ("message_id",),
    "warning": ("kind",),
    "error": ("kind",),
    "custom": ("name",),
}


def known(attributes: Attributes) -> Attributes:
    """Leaves out the attributes whose value is unknown."""
    return {name: value for name, value in attributes.items() if value is not None}


def of_model(model: str | None) -> Attributes:
    """Splits OpenCode's `provider/model`."""
    provider, _, name = (model or "").partition("/")
    return {
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) or None,
        "gen_ai.request.model": name or None,
    }


def of_call(event: ev.UsageEvent) -> Attributes:
    """Describes a finished call of the model."""
    usage = event.usage
    first_token = None if event.first_token_ms is None else event.first_token_ms / 1000
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
        "gen_ai.response.finish_reasons": [event.finish] if event.finish else None,
        "gen_ai.response.time_to_first_chunk": first_token,
        "opencode.cost_usd": usage.cost_usd,
        "opencode.purpose": event.purpose,
    }


def of_ending(event: ev.Result | ev.SubagentCompleted) -> Attributes:
    """Describes how a turn or a subagent ended.

    The totals have names of their own, or a back end that adds up `gen_ai.usage` would count them twice.
    """
    attributes: Attributes = {
        "opencode.status": event.status,
        "opencode.total.input_tokens": event.usage.input_tokens,
        "opencode.total.output_tokens": event.usage.output_tokens,
        "opencode.total.cost_usd": event.usage.cost_usd,
        "opencode.total.complete": event.usage.complete,
    }
    if isinstance(event, ev.Result) and event.changes is not None:
        attributes["opencode.changed_files"] = len(event.changes)
    return attributes


def input_messages(messages: Iterable[ev.UserMessage]) -> list[Attributes]:
    """Returns the value of `gen_ai.input.messages`."""
    return [{"role": "user", "parts": [{"type": "text", "content": message.text}]} for message in messages]


def output_messages(message: ev.AssistantMessage) -> list[Attributes]:
    """Returns the value of `gen_ai.output.messages`."""
    return [{"role": "assistant", "parts": list(filter(None, map(_part, message.blocks)))}]


def _part(block: Block) -> Attributes | None:
    match block:
        case TextBlock():
            return {"type": "text", "content": block.text}
        case ThinkingBlock():
            return {"type": "reasoning", "content": block.text}
        case ToolUseBlock():
            return {
                "type": "tool_call",
                "id": block.tool_use_id,
                "name": block.tool_name,
                "arguments": block.input,
            }
    return None
