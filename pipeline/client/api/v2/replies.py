"""The fields that we read of 2.x's answers. What also comes on the stream is in `protocol/v2`."""

from msgspec import field

from opencode_rx.client.permissions.matching import Grant
from opencode_rx.protocol.dialect import Tokens
from opencode_rx.protocol.frames import Wire
from opencode_rx.protocol.past import Info


class Repository(Wire):
    id: str
    directory: str | None = None  # the root of the checkout that the location is in


class Location(Wire):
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


class _Ruled(Wire, kw_only=True):
    """What an agent and a session have in common."""

    model: ModelRef | None = None
    permissions: list[Permission] | None = None

    @property
    def grants(self) -> list[Grant]:
        return [Grant(rule.action, rule.resource, rule.effect) for rule in self.permissions or ()]


class _Place(Wire):
    directory: str | None = None


class SessionReply(_Ruled):
    id: str
    parent_id: str | None = None
    title: str | None = None
    location: _Place = field(default_factory=_Place)
    time: dict[str, float | None] = field(default_factory=dict)
    agent: str | None = None
    outcome: str | None = None  # of its last turn
    tokens: Tokens = field(default_factory=Tokens)
    cost: float | None = None

    @property
    def info(self) -> Info:
        updated = int(max((time or 0 for time in self.time.values()), default=0))
        total = self.tokens.usage(self.cost)
        return Info(self.id, self.parent_id, self.title, self.location.directory, updated, total)


class AgentReply(_Ruled):
    id: str
    mode: str
