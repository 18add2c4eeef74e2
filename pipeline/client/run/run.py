"""The handle by which a caller reads, steers and stops one turn."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any, Generic, cast

from reactivex import Observable

from opencode_rx.client.checks import check_text
from opencode_rx.client.functions.answers import OutputError, read_answer
from opencode_rx.client.options import Value
from opencode_rx.client.run import undo
from opencode_rx.client.run.handlers import Handlers
from opencode_rx.client.run.lifecycle import RunLifecycle
from opencode_rx.client.run.project import Project
from opencode_rx.client.run.requests import RunRequest
from opencode_rx.errors import Error, OptionError, RevertError
from opencode_rx.events.content import Failure
from opencode_rx.events.types import AssistantMessage, Event, Result, UserMessage
from opencode_rx.rx.bridge import observe


class Run(Generic[Value]):
    """A turn that `Server.run` has started. Iterate it or await it, at any time and any number of times.

    ```python
    run = server.run("Fix the failing test")
    async for event in run:
        print(event.type)
    result = await run
    ```
    """

    def __init__(
        self, project: Project, request: RunRequest, handlers: Handlers, on_done: Callable[["Run"], None]
    ) -> None:
        self._life = RunLifecycle(project, request, handlers)
        self._output, self._driver, self._task = self._life.output, self._life.driver, self._life.task
        self._task.add_done_callback(lambda _: on_done(self))

    @property
    def session_id(self) -> str | None:
        """The run's session. It is None until a new session has been made."""
        return self._life.session_id

    @property
    def events(self) -> Observable[Event]:
        """The run's events as an observable. Each subscriber gets them from the start."""
        return observe(self._output.batches, waits=True)

    @property
    def messages(self) -> list[AssistantMessage]:
        """The finished messages so far, including those of subagents."""
        return [event for event in self._output.events if isinstance(event, AssistantMessage)]

    async def __aiter__(self) -> AsyncIterator[Event]:
        """Yields the run's events from the start. Leaving the loop does not stop the turn."""
        async for batch in self._output.batches():
            for event in batch:
                yield event

    def __await__(self) -> Generator[Any, None, Result]:
        """Waits for the result. Cancelling the wait aborts the turn."""
        return self._result().__await__()

    async def value(self) -> Value:
        """Waits for the run, and returns its answer as the `output_type`. Or raises `OutputError`."""
        shape = self._driver.request.options.output_type
        if shape is None:
            raise OptionError("Only a run that was given an output_type has a value.")
        result = await self
        if result.status != "completed":
            raise OutputError(result)
        return cast(Value, read_answer(result.output, shape))

    async def steer(self, text: str) -> None:
        """Adds a message to the turn. The model gets it after the step that it is on."""
        check_text(text, "A message")
        await self._driver.begun.wait()
        if self._output.closed or self._life.stopping:
            raise Error("The turn has ended, so it cannot be steered. Start another run on its session.")
        await self._driver.steer(text)

    async def abort(self) -> None:
        """Stops the server's work, in the background too, and returns once the run has its result."""
        self._life.stop(None)
        await asyncio.wait([self._task])

    async def revert(self, *, overwrite: bool = False) -> None:
        """Puts the files and the conversation back to how they were before this run, which has ended.

        It raises `RevertError`, and changes nothing, if the project is not in git, if someone has since
        edited one of the run's files, or if the session has later turns. With `overwrite`, such edits and
        turns are undone too.
        """
        if not self._output.closed:
            raise RevertError("This run is still under way. Await it or abort it first.")
        project, session = self._driver.project, self.session_id
        messages = [event for event in self._output.events if isinstance(event, UserMessage)]
        own = [message for message in messages if message.session_id == session]
        prompts = [message.message_id for message in own if not message.synthetic]
        prompts = prompts or [message.message_id for message in own]  # a turn that background work began
        # A command that was stopped in its subagent may have no prompt but the subagent's.
        prompts = prompts or [message.session_id for message in messages if message.session_id]
        if session and prompts:  # else the run sent nothing
            async with project.projects.lock(session):
                await undo.revert(
                    project.client, session, prompts[0], overwrite=overwrite, own_prompts=prompts
                )

    async def detach(self) -> None:
        """Stops following and answering. The turn goes on at the server, and this run gets no result."""
        self._life.finish()
        await asyncio.wait([self._task])

    async def close(self) -> None:
        """Fails the run because its connection closes. The turn goes on at the server."""
        self._life.end("failed", Failure("closed", "The connection was closed before the turn had ended."))
        await asyncio.wait([self._task])

    async def _result(self) -> Result:
        try:
            await asyncio.wait([self._task])
        except asyncio.CancelledError:
            await self.abort()
            raise
        match self._output.events:
            case [*_, Result() as result]:
                return result
        raise Error("This run was detached, so it has no result.")
