"""The fields that we read of 1.x's answers. What also comes on the stream is in `protocol/v1`."""

import re

from msgspec import field

from opencode_rx.client.permissions.matching import Grant
from opencode_rx.protocol.dialect import Tokens
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.v1.history import session_info
from opencode_rx.protocol.v1.shapes import SessionInfo

RESET = "opencode-rx-reset"  # the action of a rule that only serves to clear the others
FORK_MARK = "opencode-rx-fork"
_FORK_TITLE = re.compile(r" \(fork #\d+\)$")


class PathsReply(Wire):
    """Where a directory is, with links resolved."""

    directory: str
    worktree: str = "/"  # the root of its repository, or `/` outside one


class ModelRef(Wire):
    """An agent calls the model's id `modelID`, and a session calls it `id`."""

    provider_id: str
    model_id: str | None = None
    id: str | None = None
    variant: str | None = None

    @property
    def name(self) -> str:
        return f"{self.provider_id}/{self.model_id or self.id}"


class Permission(Wire):
    permission: str
    pattern: str
    action: str


class SessionReply(SessionInfo):
    agent: str | None = None
    model: ModelRef | None = None
    permission: list[Permission] | None = None
    tokens: Tokens | None = None  # older releases keep no total
    cost: float | None = None
    metadata: dict[str, object] | None = None
    revert: object = None  # set while a revert is open, and can still be taken back

    @property
    def is_fork(self) -> bool:
        """1.x marks a fork only in its title. Ours have a mark that outlasts a new title."""
        return FORK_MARK in (self.metadata or ()) or _FORK_TITLE.search(self.title) is not None

    @property
    def grants(self) -> list[Grant]:
        return _grants(self.permission)

    @property
    def info(self) -> Info:
        return session_info(self)


class AgentReply(Wire):
    name: str
    mode: str
    model: ModelRef | None = None
    permission: list[Permission] | None = None

    @property
    def grants(self) -> list[Grant]:
        return _grants(self.permission)


class Configuration(Wire):
    """The user's configuration, as the server has merged it."""

    model: str | None = None
    permission: dict[str, object] | str | None = None
    subagent_depth: int | None = field(default=None, name="subagent_depth")


def _grants(rules: list[Permission] | None) -> list[Grant]:
    return [
        Grant(rule.permission, rule.pattern, rule.action) for rule in rules or () if rule.permission != RESET
    ]
