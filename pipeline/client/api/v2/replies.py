"""The fields that we read of 2.x's answers. What also comes on the stream is in `protocol/v2`."""

from opencode_rx.client.permissions.matching import Grant
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.session_info import Info
from opencode_rx.protocol.v2.history import SessionInfo, session_info


class Repository(Wire):
    id: str
    directory: str | None = None  # the root of the checkout that the location is in


class LocationReply(Wire):
    """Where a directory is."""

    directory: str
    project: Repository


class ModelRef(Wire):
    provider_id: str
    id: str
    variant: str | None = None

    @property
    def name(self) -> str:
        return f"{self.provider_id}/{self.id}"


class Permission(Wire):
    action: str
    resource: str
    effect: str


class SessionReply(SessionInfo):
    agent: str | None = None
    model: ModelRef | None = None
    permissions: list[Permission] | None = None
    outcome: str | None = None  # of its last turn

    @property
    def grants(self) -> list[Grant]:
        return _grants(self.permissions)

    @property
    def info(self) -> Info:
        return session_info(self)


class AgentReply(Wire):
    id: str
    mode: str
    model: ModelRef | None = None
    permissions: list[Permission] | None = None

    @property
    def grants(self) -> list[Grant]:
        return _grants(self.permissions)


def _grants(rules: list[Permission] | None) -> list[Grant]:
    return [Grant(rule.action, rule.resource, rule.effect) for rule in rules or ()]
