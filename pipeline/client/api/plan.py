"""A run's options once they are checked against its server, and what each version does with them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from attrs import frozen

from opencode_rx.client.api.catalog import Catalog
from opencode_rx.client.api.http import Http
from opencode_rx.client.inputs.files import Attachment
from opencode_rx.client.launch_options import Settings
from opencode_rx.client.options import Options
from opencode_rx.client.permissions.matching import Actions, Agent, Grant, Grants, Notice, Ruling
from opencode_rx.client.permissions.rules import Rule
from opencode_rx.errors import Error
from opencode_rx.events.types import Ask, ToolUse


class RefusedError(Error):
    """Ends a run as `failed`, with this `kind`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@frozen
class Held:
    """What a session keeps from one turn to the next."""

    agent: str | None = None
    model: str | None = None
    grants: Grants = ()
    new: bool = False


@frozen
class Plan:
    options: Options
    held: Held
    agent: str | None
    model: str | None  # `provider/model`
    grants: Grants  # all that the session is to have
    attachments: Sequence[Attachment]
    notices: Sequence[Notice]


class Prompts(Protocol):
    async def create(self, http: Http, options: Options) -> str: ...

    async def held(self, http: Http, session: str) -> Held: ...

    async def arrange(self, http: Http, session: str, plan: Plan) -> None:
        """Sets the session up, but for its rules. It starts no work, and can be done twice."""

    async def prompt(
        self, http: Http, session: str, prompt_id: str | None, text: str, plan: Plan
    ) -> None: ...

    async def steer(self, http: Http, session: str, text: str, options: Options) -> None:
        """Starts no work itself, so that it cannot begin a turn that nobody follows."""

    async def add_context(self, http: Http, session: str, text: str) -> None: ...


class Rules(Protocol):
    @property
    def ACTIONS(self) -> Actions: ...

    def binds_subagents(self, version: str) -> bool: ...

    def gated(self, grants: Grants) -> list[Grant]:
        """The rules to go after `grants`, so that the `Gate` is asked."""

    async def translate(self, http: Http, rules: Sequence[Rule]) -> list[Grant]: ...

    async def keep_asks(self, http: Http, grants: Grants, agents: Sequence[Agent]) -> Ruling:
        """`grants`, with a denial wherever the server would skip one of their asks."""

    async def only(self, http: Http, kept: list[str], grants: Grants, agents: Sequence[Agent]) -> Ruling:
        """The rules that leave no action but `kept`, and those as `grants` have them."""

    async def replace(self, http: Http, session: str, held: Grants, grants: Grants) -> None: ...


class Gate(Protocol):
    """Asks that are ours to look at first, because the server's rules cannot judge the call."""

    def screens(self, ask: Ask) -> bool: ...

    async def screen(self, http: Http, version: str, call: ToolUse) -> bool | str | None:
        """True approves, a text is the reason to refuse, and None leaves it to the run's handler."""


class Config(Protocol):
    def initial(self, settings: Settings, folder: Path) -> dict[str, Any]: ...

    async def amendments(self, http: Http, settings: Settings, folder: Path) -> dict[str, Any]: ...


@frozen
class Parts:
    """The modules of the same names in `v1` or `v2`."""

    catalog: type[Catalog]
    prompts: Prompts
    rules: Rules
    config: Config
    gate: Gate | None = None
