"""The host: the one class that an application writes. Each of its methods has a safe default."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, Unpack, cast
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
    """A policy's verdict: the call runs, and nobody is asked."""


@frozen
class Deny:
    """A policy's verdict: the call is refused, and the model reads the reason."""

    reason: str = "The application's policy forbids it."

    def __attrs_post_init__(self) -> None:
        checks.text("A denial's reason", self.reason, blank=True)


@frozen
class Ask:
    """A policy's verdict: a person decides."""

    approver: str | None = None  # a role; None is the thread's owner
    timeout: float | None = None  # seconds; None is the engine's `ask_timeout`

    def __attrs_post_init__(self) -> None:
        if not (self.approver is None or is_name(self.approver)):
            raise OptionError(f"An approver is the name of one role, not {self.approver!r:.60}.")
        if not (self.timeout is None or 0 < self.timeout < 1e10):
            raise OptionError(f"An ask's timeout is a number of seconds above 0, not {self.timeout!r}.")


Verdict = Allow | Deny | Ask


class Host:
    """The application's side of the engine. By default it runs all turns on `server`, with these `options`.

    Override the hooks that you need. They are listed in the order of a run, and one that raises fails the
    run unless it says otherwise. After a crash, any of them may be called again for the same run.

    Example:
        class Desk(Host):
            async def instructions(self, turn):
                return f"You help {turn.actor.id}."

        engine = Engine(store, Desk(server, max_steps=20))
    """

    # These serve a subclass whose constructor does not call ours.
    _server: Server | None = None
    _quotas: tuple[Quota, ...] = ()
    _options: RunOptions | None = None

    def __init__(
        self, server: Server | None = None, *, quotas: Iterable[Quota] = (), **options: Unpack[RunOptions]
    ) -> None:
        self._server = server
        self._quotas = tuple(quotas)
        self._options = reusable(options)
        Options.of(**self._options)  # a bad option is an error now, and not in every run

    async def quotas(self, actor: Actor) -> Sequence[Quota]:
        """Returns the limits on the actor's spend. It is called for each check."""
        return self._quotas

    async def place(self, actor: Actor) -> Place:
        """Returns the server on which the actor's turns run."""
        if self._server is None:
            raise OptionError("A Host needs a server, or a `place` method.")
        return Place(self._server)

    async def directory(self, turn: Turn) -> str | None:
        """Returns where the turn works, or None for the server's default. A change means a new session."""
        return None

    async def reuse(self, turn: Turn) -> bool:
        """Returns False to give the thread a new session, which is told the conversation so far."""
        return True

    async def options(self, turn: Turn) -> RunOptions:
        """Returns the run's model, rules and limits. Its rules win over `ASK_FIRST` and those of `launch`."""
        return self._options or {}

    async def instructions(self, turn: Turn) -> str | None:
        """Returns text to add to the system prompt of this run."""
        return None

    async def prompt(self, turn: Turn) -> tuple[str, Sequence[File]]:
        """Returns what the model is sent. The thread and its log keep the message as the user wrote it."""
        return turn.message or "", [File(file.content, file.name) for file in turn.files]

    async def prepare(self, turn: Turn) -> None:
        """Sets up a new session, before its first prompt."""

    async def before_prompt(self, turn: Turn) -> None:
        """Runs just before each prompt is sent, when the session is known."""

    async def policy(self, turn: Turn, request: events.ApprovalRequested) -> Verdict:
        """Decides a call that the rules ask about. If it raises, the call is denied."""
        return Ask()

    async def on_ask(self, turn: Turn, request: events.Ask) -> None:
        """Learns that a person is needed, to notify them for example. An exception is only logged."""

    async def roles(self, actor: Actor) -> Iterable[str]:
        """Returns the actor's roles as they stand now. It is called for each call of an application tool."""
        return actor.roles

    async def before_settle(self, turn: Turn, result: events.Result) -> Failure | None:
        """Reviews the result, and may return a `Failure` to fail the run. An exception is only logged.

        This is the last chance to call `turn.ui`.
        """
        return None

    async def on_settled(self, turn: Turn, result: events.Result) -> None:
        """Learns that the run's log has ended. An exception is only logged."""


def reusable(options: RunOptions) -> RunOptions:
    """Returns `options` with each iterator read into a tuple, since an iterator can be read only once."""
    kept = {name: tuple(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    return cast(RunOptions, kept)
