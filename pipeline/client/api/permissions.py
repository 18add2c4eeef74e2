"""How a run's rules become a session's rules on the server."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from opencode_rx.client.api.http import Http
from opencode_rx.client.permissions.locations import ProjectFolder
from opencode_rx.client.permissions.matching import Actions, Grant, Grants, ListedAgent, Ruling
from opencode_rx.client.permissions.rules import Rule
from opencode_rx.events.types import Ask, ToolUse


class Rules(ABC):
    """Writes rules in one version's terms, and puts them on a session."""

    actions: ClassVar[Actions]  # the server's own names for each of our tool names

    def __init__(self, http: Http, version: str) -> None:
        self._http = http
        self._version = version

    @abstractmethod
    async def has_plugin(self) -> bool:
        """Tells whether our plugin has loaded in this directory."""

    @abstractmethod
    def binds_subagents(self) -> bool:
        """Tells whether a subagent obeys the rules that its session is given."""

    @abstractmethod
    async def translate(self, rules: Sequence[Rule]) -> list[Grant]:
        """Returns `rules` with the server's names for tools and its spelling of paths."""

    @abstractmethod
    async def only(self, kept: list[str], grants: Grants) -> list[Grant]:
        """Returns the rules that deny every action but `kept`, and leave those as `grants` have them."""

    def gated(self, grants: Grants) -> list[Grant]:
        """Returns the rules to put after `grants`, so that the `Gate` and the plugin get their asks."""
        return []

    @abstractmethod
    async def keep_asks(self, grants: Grants, agents: Sequence[ListedAgent]) -> Ruling:
        """Returns `grants`, with a denial wherever a server without our plugin would skip an ask."""

    def keep_subagent_rules(self, kept: list[str], grants: Grants, agents: Sequence[ListedAgent]) -> Ruling:
        """Returns denials of the subagents whose own rules `only` would override, without our plugin."""
        return [], []

    @abstractmethod
    async def replace(self, session: str, held: Grants, grants: Grants) -> None:
        """Gives `grants` to a session that now has `held`, and to its subagents."""

    def _location(self, directory: str) -> ProjectFolder:
        """Describes the directory that the server calls `directory`."""
        return ProjectFolder(directory, self._http.directory or directory, self._http.is_local(directory))


class Gate(ABC):
    """Judges the calls that the server's rules cannot, before a run's handler sees their asks."""

    def __init__(self, http: Http, version: str) -> None:
        self._http = http
        self._version = version

    @abstractmethod
    def screens(self, ask: Ask) -> bool:
        """Tells whether `ask` is about such a call."""

    @abstractmethod
    async def screen(self, call: ToolUse) -> bool | str | None:
        """Returns True to approve, a reason to refuse, or None to leave the ask to the run's handler."""
