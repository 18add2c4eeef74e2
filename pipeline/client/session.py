"""One conversation on a server, and what can be done to it."""

from attrs import field, frozen
from reactivex import Observable, defer, throw
from reactivex.operators import catch

from opencode_rx.client.checks import check_text
from opencode_rx.client.live.cursors import ElsewhereError
from opencode_rx.client.live.past import session_history
from opencode_rx.client.live.subscription import Subscription
from opencode_rx.client.run.project import Project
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

    async def delete(self) -> None:
        """Deletes the session and its subagents. It is no error if the session is already gone."""
        project = await self._home()
        await project.client.delete(self.id)

    async def add_context(self, text: str) -> None:
        """Adds a message that gets no reply, for the next turn to read. It waits for our own run to end."""
        check_text(text, "A message")
        project = await self._home()
        async with project.projects.lock(self.id):
            await project.client.prompts.add_context(self.id, text)

    async def _home(self) -> Project:
        """Finds the session's own project, since 1.x knows a turn only in the directory where it runs."""
        info = await self._project.client.info(self.id)
        return await self._project.covering(info.directory if info else None)
