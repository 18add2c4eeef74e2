"""One conversation on a server, and what can be done to it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from attrs import field, frozen
from reactivex import Observable, defer, throw
from reactivex.operators import catch

from opencode_rx.client.api.base import Client
from opencode_rx.client.checks import check_text
from opencode_rx.client.live.cursors import ElsewhereError
from opencode_rx.client.live.past import session_history
from opencode_rx.client.live.subscription import Subscription
from opencode_rx.client.run import undo
from opencode_rx.client.run.background import STOP_WITHIN, abort_until_quiet, tree_of
from opencode_rx.client.run.project import Project
from opencode_rx.errors import OptionError, ServerError
from opencode_rx.protocol.frames import Frame


@frozen
class Session:
    """A conversation on a server. Get one from `server.session(id)`, which makes no request.

    ```python
    session = server.session(result.session_id)
    if await session.busy():
        await session.abort()
    ```
    """

    _project: Project = field(repr=False)
    id: str

    @property
    def frames(self) -> Observable[Frame]:
        """The live frames of this session and its subagents, with gaps repaired as in `Server.frames`."""
        project = self._project

        def follow_elsewhere(error: Exception, _: Observable[Frame]) -> Observable[Frame]:
            if isinstance(error, ElsewhereError):
                return Session(project.within(str(error)), self.id).frames
            return throw(error)

        here = defer(lambda _: Subscription(project.connection, project.client, self.id).frames())
        return here.pipe(catch(follow_elsewhere))

    @property
    def history(self) -> Observable[Frame]:
        """The frames of every stored turn of this session and its subagents. It completes after the last."""
        return session_history(self._project.client, self.id)

    async def exists(self) -> bool:
        """Tells whether the server has this session."""
        return await self._project.client.info(self.id) is not None

    async def parent(self) -> "Session | None":
        """Returns the session that started this one as a subagent, or None if there is none."""
        parent = await self._project.client.parent(self.id)
        return Session(self._project, parent) if parent else None

    async def busy(self) -> bool:
        """Tells whether a turn is under way in this session, whoever started it."""
        project = await self._home()
        return self.id in await project.client.busy()

    async def abort(self) -> None:
        """Asks the server to stop the turn that is under way. For a run of your own, use `Run.abort`."""
        project = await self._home()
        await project.client.abort(self.id)

    async def add_context(self, text: str) -> None:
        """Adds a message that gets no reply, for the next turn to read. It waits for our own run to end."""
        check_text(text, "A message")
        async with self._between_runs() as client:
            await client.prompts.add_context(self.id, text)

    async def fork(self) -> "Session":
        """Copies the conversation into a new session, once our own run has ended. Files are not copied."""
        async with self._between_runs() as client:
            return Session(self._project, await client.actions.fork(self.id))

    async def compact(self) -> None:
        """Has the model summarize the conversation, so that later turns start from the summary.

        It waits for our own run to end, and then for the summary. If there is none, it raises `ServerError`.
        """
        async with self._between_runs() as client:
            failure = await client.actions.compact(self.id)
        if failure:
            raise ServerError(f"Session {self.id} was not compacted: {failure}", 409)

    async def rename(self, title: str) -> None:
        """Sets the session's title."""
        check_text(title, "A title")
        project = await self._home(must_exist=True)
        await project.client.actions.rename(self.id, title)

    async def revert(self, prompt_id: str, *, overwrite: bool = False) -> None:
        """Puts the files and the conversation back to before a prompt, as `Run.revert` does for a run.

        `prompt_id` is the one that the run was given, or the `message_id` of a `UserMessage`.
        """
        async with self._between_runs() as client:
            await undo.revert(client, self.id, prompt_id, overwrite=overwrite)

    async def delete(self) -> None:
        """Stops the session's work, and deletes it with its subagents. It is no error if it is gone already.

        On 1.x a turn would otherwise go on, and on 2.x a command in the background would.
        """
        client = (await self._home()).client
        tree = await tree_of(client, self.id)
        if not (await client.busy()).isdisjoint(tree):
            with suppress(TimeoutError):
                async with asyncio.timeout(STOP_WITHIN):
                    await abort_until_quiet(client, tree)
        await client.delete(self.id)
        for shell, owner in (await client.shells()).items():
            if owner in tree:
                await client.end_shell(shell)

    async def _home(self, must_exist: bool = False) -> Project:
        """Finds the session's own project, since 1.x knows a turn only in the directory where it runs."""
        info = await self._project.client.info(self.id)
        if must_exist and not info:
            raise OptionError(f"OpenCode at {self._project.url} has no session {self.id}.")
        return await self._project.covering(info.directory if info else None)

    @asynccontextmanager
    async def _between_runs(self) -> AsyncIterator[Client]:
        """Waits for our own run in this session to end, and keeps the next one waiting."""
        project = await self._home(must_exist=True)
        async with project.projects.lock(self.id):
            yield project.client
