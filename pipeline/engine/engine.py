"""The engine's interface. Every method takes the actor, and checks what is theirs."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any, Self

from opencode_rx.engine.host import Host
from opencode_rx.engine.values import Actor, Agent, Allowance, Attachment, LedgerRow, Mode, OpenAsk, Run, Thread
from opencode_rx.events import Result
from opencode_rx.store import Entry, Store


class Engine:
    """Runs turns inside `async with`. All the engines on one store act as one.

    `max_runs` caps an actor's concurrent runs. `ask_timeout` and `lease` are seconds: how long a person has to
    decide, and how long a silent process keeps its runs.
    """

    def __init__(
        self,
        store: Store,
        host: Host,
        *,
        max_runs: int | None = None,
        ask_timeout: float = 86_400,
        lease: float = 10,
    ) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        raise NotImplementedError

    async def __aexit__(self, *_: object) -> None:
        raise NotImplementedError

    async def send(
        self,
        actor: Actor,
        message: str,
        *,
        thread_id: str | None = None,
        create: bool = False,
        run_id: str | None = None,
        mode: Mode = "queue",
        files: Iterable[Attachment] = (),
        agent: Agent | None = None,
        context: Any = None,
    ) -> Run:
        """Stores the message and returns its run, `running` or `queued`, without waiting for the turn.

        With no `thread_id` a thread is made; with `create`, so is one that the actor does not have yet.
        `mode` says what to do if the thread is busy. A repeated `run_id` returns the first run.
        `context` is JSON for the host alone.
        """
        raise NotImplementedError

    async def regenerate(self, actor: Actor, thread_id: str, *, run_id: str | None = None) -> Run:
        """Answers the thread's last message again, in a run that takes the place of the last."""
        raise NotImplementedError

    async def run(self, actor: Actor, run_id: str) -> Run:
        raise NotImplementedError

    async def follow(self, actor: Actor, run_id: str, *, after: int = 0) -> AsyncIterator[list[Entry]]:
        """The run's log past `after`, in batches, up to its one `result`. Await it, then iterate."""
        raise NotImplementedError

    async def result(self, actor: Actor, run_id: str) -> Result:
        """Waits for the run to end."""
        raise NotImplementedError

    async def cancel(self, actor: Actor, run_id: str) -> None:
        """Has a running turn stopped, or removes a queued one. Either ends `aborted`."""
        raise NotImplementedError

    async def live_runs(self, actor: Actor | None = None) -> list[Run]:
        """The runs under way in all processes: the actor's, or everyone's."""
        raise NotImplementedError

    async def asks(self, actor: Actor, run_id: str | None = None) -> list[OpenAsk]:
        """The open asks of the actor's runs, and those that wait for one of their roles."""
        raise NotImplementedError

    async def approve(self, actor: Actor, run_id: str, request_id: str, *, remember: bool = False) -> None:
        """`remember` also approves the same action on the same resources for the rest of the thread."""
        raise NotImplementedError

    async def reject(self, actor: Actor, run_id: str, request_id: str, *, reason: str | None = None) -> None:
        raise NotImplementedError

    async def answer(self, actor: Actor, run_id: str, request_id: str, answers: Mapping[str, Any]) -> None:
        """`answers` are by question id. A question that is left out takes its default."""
        raise NotImplementedError

    async def skip(self, actor: Actor, run_id: str, request_id: str) -> None:
        raise NotImplementedError

    async def threads(self, actor: Actor) -> list[Thread]:
        """The most recently used first."""
        raise NotImplementedError

    async def thread(self, actor: Actor, thread_id: str) -> Thread:
        raise NotImplementedError

    async def history(self, actor: Actor, thread_id: str) -> list[Run]:
        """The conversation: the thread's runs in order, with the one under way."""
        raise NotImplementedError

    async def rename(self, actor: Actor, thread_id: str, title: str) -> Thread:
        raise NotImplementedError

    async def delete(self, actor: Actor, thread_id: str) -> None:
        """Cancels what is under way, and removes the thread, its logs and its sessions. The ledger stays."""
        raise NotImplementedError

    async def queue(self, actor: Actor, thread_id: str) -> list[Run]:
        """The messages that wait, the next first."""
        raise NotImplementedError

    async def unqueue(self, actor: Actor, run_id: str) -> None:
        """Removes a message that has not started."""
        raise NotImplementedError

    async def resume(self, actor: Actor, thread_id: str) -> Thread:
        """Lets a paused queue go on."""
        raise NotImplementedError

    async def quota(self, actor: Actor) -> list[Allowance]:
        raise NotImplementedError

    async def ledger(self, actor: Actor, thread_id: str | None = None) -> list[LedgerRow]:
        """The actor's model calls, oldest first."""
        raise NotImplementedError
