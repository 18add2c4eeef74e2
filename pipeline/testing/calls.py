"""The scripted model's records: what it was asked, and what it answered."""

from collections.abc import Mapping
from typing import Any, Literal

from attrs import Factory, define, frozen

from opencode_rx.events.usage import UNKNOWN, Usage

Purpose = Literal["step", "title", "compaction"]
SUMMARY = "## Objective\n- Play the script.\n\n## Work State\n- Under way.\n\n## Next Move\n- Go on."


@frozen
class Request:
    """One chat completion request from OpenCode."""

    body: dict[str, Any]
    headers: Mapping[str, str]  # names match in any case

    @property
    def session_id(self) -> str | None:
        """The session that makes the call."""
        names = ("x-opencode-session-id", "x-session-id", "x-session-affinity")
        return next(filter(None, map(self.headers.get, names)), None)

    @property
    def major(self) -> int:
        """The caller's major version."""
        return 1 if "opencode/1." in self.headers.get("user-agent", "") else 2

    @property
    def model(self) -> str:
        """The model's id, without its provider."""
        return str(self.body["model"])

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool["function"]["name"] for tool in self.body.get("tools") or ()]

    @property
    def system(self) -> str:
        """The system prompt."""
        return "\n".join(self.texts("system"))

    @property
    def last(self) -> str:
        """The text of the last message: a prompt, or a tool's result."""
        return _text(self.body["messages"][-1])

    def texts(self, role: str) -> list[str]:
        """Returns the text of each `system`, `user`, `assistant` or `tool` message, oldest first."""
        return [_text(message) for message in self.body["messages"] if message["role"] == role]

    @property
    def prompt(self) -> str:
        """The text of the last message if it is the user's, or else nothing."""
        return self.last if self.body["messages"][-1]["role"] == "user" else ""

    @property
    def purpose(self) -> Purpose:
        """Whether OpenCode wants a step of the turn, a title, or a summary for a compaction."""
        if not self.tools and ("title generator" in self.system or self.last.endswith("only the title.")):
            return "title"
        # A request for a summary quotes the outline that it wants. So does our summary, in the next request.
        asks_for_summary = (
            "## Objective" in self.prompt.replace(SUMMARY, "") and "summar" in self.prompt.lower()
        )
        return "compaction" if asks_for_summary else "step"


@define
class Reply:
    """What the model sent for a request, so far."""

    request: Request
    text: str = ""
    reasoning: str = ""
    tools: dict[str, tuple[str, dict[str, Any]]] = Factory(dict)  # name and input, by call id
    usage: Usage = UNKNOWN  # known once the answer is whole
    finished: bool = False


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
