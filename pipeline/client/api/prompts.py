"""The requests that make a session and give it work."""

from abc import ABC, abstractmethod

from opencode_rx.client.api.http import Http
from opencode_rx.client.api.plan import Held, Plan
from opencode_rx.client.options import Options


class Prompts(ABC):
    """Sets sessions up and sends them messages."""

    def __init__(self, http: Http) -> None:
        self._http = http

    @abstractmethod
    async def create(self, options: Options) -> str:
        """Makes a session with `options.title`, and returns its id. `arrange` gives it the rest."""

    @abstractmethod
    async def held(self, session: str) -> Held:
        """Reads the agent, model and rules that the session has now."""

    @abstractmethod
    async def arrange(self, session: str, plan: Plan) -> None:
        """Sets the session up for a run, apart from its rules. It starts no work, and is safe to repeat."""

    @abstractmethod
    async def prompt(self, session: str, prompt_id: str | None, text: str, plan: Plan) -> None:
        """Starts a turn, and returns once the server has accepted the prompt."""

    @abstractmethod
    async def command(self, session: str, prompt_id: str | None, arguments: str, plan: Plan) -> None:
        """Starts a turn on the plan's slash command. It may return as late as the end of that turn."""

    @abstractmethod
    async def follow_up(self, session: str, text: str, plan: Plan) -> None:
        """Starts another turn under the same plan, on a message that is marked as typed by no person."""

    @abstractmethod
    async def steer(self, session: str, text: str, options: Options) -> None:
        """Adds a message to the running turn. If that has just ended, no new turn begins."""

    @abstractmethod
    async def add_context(self, session: str, text: str) -> None:
        """Adds a message that gets no reply, for the next turn to read."""


def given(**fields: object) -> dict[str, object]:
    """Returns a request's body of the `fields` that are not None, since the servers refuse a null."""
    return {name: value for name, value in fields.items() if value is not None}
