"""The host: the one class that an application writes. Each method has a default that is safe."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Unpack
from uuid import uuid4

from attrs import define, field, frozen

from opencode_rx.client.inputs.files import File
from opencode_rx.client.options import Options, RunOptions
from opencode_rx.client.permissions.rules import Rule
from opencode_rx.client.server import Server
from opencode_rx.engine import checks
from opencode_rx.engine.types import Actor, Agent, Attachment, Quota, is_name
from opencode_rx.errors import OptionError
from opencode_rx.events import types as events
from opencode_rx.events.content import Failure

ASK_FIRST = (Rule("shell", "ask"), Rule("write", "ask"), Rule("web", "ask"))
HOOK_TIMEOUT = 60  # seconds, for a hook that a cancel cannot interrupt


@frozen
class Place:
    """Where an actor's turns run. A session is used again only while `key` and `boot_id` stay the same."""

    server: Server
    key: str = "default"
    boot_id: str | None = None  # change it only if a restart loses the server's sessions


@define
class Turn:
    """A run, as hooks and application tools see it."""

    run_id: str
    thread_id: str
    actor: Actor
    message: str | None
    files: tuple[Attachment, ...]
    agent: Agent
    context: Any = field(repr=False)  # as given to `send`; neither the model nor a client sees it
    _push: Callable[[str | None, str, str, dict[str, Any]], Awaitable[None]] = field(repr=False)
    server: Server | None = field(default=None, repr=False)  # known from `Host.reuse` on
    session_id: str | None = None  # that of a new session is known from `Host.prepare` on
    new_session: bool = False

    async def ui(self, component: str, props: dict[str, Any], *, id: str | None = None) -> None:
        """Pushes a `ui` event into the run. A client replaces the earlier one that has the same id."""
        await self._push(self.session_id, id or uuid4().hex, component, props)


@frozen
class Allow:
    pass


@frozen
class Deny:
    reason: str = "The application's policy forbids it."  # the model reads it

    def __attrs_post_init__(self) -> None:
        checks.text("A denial's reason", self.reason, blank=True)


@frozen
class Ask:
    approver: str | None = None  # a role; None is the thread's owner
    timeout: float | None = None  # seconds; None is the engine's `ask_timeout`

    def __attrs_post_init__(self) -> None:
        if not (self.approver is None or is_name(self.approver)):
            raise OptionError(f"An approver is the name of one role, not {self.approver!r:.60}.")
        if not (self.timeout is None or 0 < self.timeout < 1e10):
            raise OptionError(f"An ask's timeout is a number of seconds above 0, not {self.timeout!r}.")


Verdict = Allow | Deny | Ask


class Host:
    """Runs every actor's turns on `server`, with the `options` of `Server.run`.

    The methods are in the order of a run. After a crash, any of them may be called again for the same run.
    One that raises fails the run, unless it says otherwise.
    """

    _server: Server | None = None  # these serve a subclass whose constructor does not call ours
    _quotas: tuple[Quota, ...] = ()
    _options: RunOptions | None = None

    def __init__(
        self, server: Server | None = None, *, quotas: Iterable[Quota] = (), **options: Unpack[RunOptions]
    ) -> None:
        Options.of(**options)
        self._server, self._quotas, self._options = server, tuple(quotas), options

    async def quotas(self, actor: Actor) -> Sequence[Quota]:
        return self._quotas

    async def place(self, actor: Actor) -> Place:
        if self._server is None:
            raise OptionError("A Host needs a server, or a `place` method.")
        return Place(self._server)

    async def directory(self, turn: Turn) -> str | None:
        """Where the turn works; None is the server's own directory. A change means a new session."""
        return None

    async def reuse(self, turn: Turn) -> bool:
        """False gives the thread a new session, which is told the conversation so far."""
        return True

    async def options(self, turn: Turn) -> RunOptions:
        """Model, rules and limits, each run. Its rules come after `ASK_FIRST` and `launch`'s, and win."""
        return self._options or {}

    async def instructions(self, turn: Turn) -> str | None:
        """Joins the system prompt, for this run."""
        return None

    async def prompt(self, turn: Turn) -> tuple[str, Sequence[File]]:
        """What the model is sent. The thread keeps the message as the user wrote it."""
        return turn.message or "", [File(file.content, file.name) for file in turn.files]

    async def prepare(self, turn: Turn) -> None:
        """A new session exists, and has had no prompt."""

    async def before_prompt(self, turn: Turn) -> None:
        """The session is known, and the prompt is next."""

    async def policy(self, turn: Turn, request: events.ApprovalRequested) -> Verdict:
        """Decides a call that the rules ask about. If it raises, the call is denied."""
        return Ask()

    async def on_ask(self, turn: Turn, request: events.Ask) -> None:
        """A person is needed. It only observes: an exception is logged."""

    async def roles(self, actor: Actor) -> Iterable[str]:
        """The actor's roles as they stand now, for each call of an application tool."""
        return actor.roles

    async def before_settle(self, turn: Turn, result: events.Result) -> Failure | None:
        """The last chance for `turn.ui`. A returned `Failure` fails the run; an exception is logged."""
        return None

    async def on_settled(self, turn: Turn, result: events.Result) -> None:
        """The run's log has ended. It only observes: an exception is logged."""
