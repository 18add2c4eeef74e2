"""A running OpenCode of either version."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Unpack
from weakref import WeakSet

from reactivex import Observable, defer

from opencode_rx.client.checks import check_text
from opencode_rx.client.inputs.commands import Command
from opencode_rx.client.inputs.skills import ListedSkill
from opencode_rx.client.listing import list_sessions
from opencode_rx.client.live.subscription import Subscription
from opencode_rx.client.options import Options, RunOptions, Value
from opencode_rx.client.permissions.rules import Rule
from opencode_rx.client.run.handlers import Handlers, OnApproval, OnQuestion
from opencode_rx.client.run.project import Project, open_project
from opencode_rx.client.run.redact import redactor_for
from opencode_rx.client.run.requests import Guard, RunRequest
from opencode_rx.client.run.run import Run
from opencode_rx.client.session import Session
from opencode_rx.client.worktree import Saved, open_worktree
from opencode_rx.errors import OptionError
from opencode_rx.events.deltas import merged
from opencode_rx.events.rows import SessionRow
from opencode_rx.events.times import Moment, to_millis
from opencode_rx.events.types import Event
from opencode_rx.protocol.frames import Frame


@asynccontextmanager
async def connect(
    url: str, *, password: str | None = None, directory: str | os.PathLike[str] | None = None
) -> AsyncIterator["Server"]:
    """Connects to a running OpenCode for the length of an `async with`.

    `password` is by default `OPENCODE_SERVER_PASSWORD`. `directory` is the project, as a path on the
    server's machine, and is by default the server's own.

    ```python
    async with oc.connect("http://127.0.0.1:4096") as server:
        result = await server.run("What does this project do?")
    ```
    """
    async with open_project(url, password, directory) as project:
        if directory and await project.client.catalog.lacks_directory():
            raise OptionError(f"OpenCode at {project.url} cannot open the directory {project.directory}.")
        yield Server(project)


class Server:
    """A connection to OpenCode, for one directory. Get one from `connect` or `launch`."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self.version = project.client.version
        self.url = project.url
        self.directory = project.directory

    def __repr__(self) -> str:
        return f"<OpenCode {self.version} at {self.url}>"

    @property
    def frames(self) -> Observable[Frame]:
        """The live frames of all sessions, with gaps repaired. They begin with the turns under way."""
        return defer(lambda _: Subscription(self._project.connection, self._project.client).frames())

    @property
    def permissions(self) -> tuple[Rule, ...]:
        """The rules that `launch` was given, which go ahead of every run's own."""
        return self._project.projects.settings.permissions

    @property
    def names_mcp_caller(self) -> bool:
        """Whether a call to an MCP server says which session makes it."""
        return self._project.client.names_mcp_caller

    async def models(self) -> list[str]:
        """Lists the models that the server can call, as `provider/model`."""
        return sorted(model.name for model in await self._project.client.catalog.models())

    async def skills(self) -> list[ListedSkill]:
        """Lists the skills that the model can load in this directory."""
        return await self._project.client.catalog.skills()

    async def commands(self) -> list[Command]:
        """Lists the slash commands of this directory. `run(arguments, command=name)` runs one."""
        return await self._project.client.commands.listed()

    async def has_plugin(self) -> bool:
        """Tells whether the server has loaded our plugin, as every launched one does."""
        return await self._project.client.rules.has_plugin()

    async def busy(self) -> set[str]:
        """Returns the ids of the sessions in which a turn is under way. On 1.x, those of this directory."""
        return set(await self._project.client.busy())

    async def sessions(
        self, since: Moment | None = None, directory: str | os.PathLike[str] | None = None
    ) -> list[SessionRow]:
        """Lists the root sessions of all the server's projects, newest first.

        `since` keeps those that were active at or after a datetime, a date, a timedelta ago, or a time in
        milliseconds. `directory` keeps those of that directory.
        """
        start = None if since is None else to_millis(since)
        return await list_sessions(self._project.client, start, os.fspath(directory) if directory else None)

    async def request(self, method: str, path: str, /, json: object = None, **query: str | int | None) -> Any:
        """Calls any route of the server, with our address, password and directory, and returns its JSON.

        `json` is the body, and the keyword arguments are the query. An empty answer is None, and one that
        is not JSON is returned as bytes. A refusal or an unknown route raises `ServerError`. Routes differ
        between the versions, and some take as long as a turn, so there is no time limit.

        ```python
        status = await server.request("GET", "/vcs/status")  # "/api/vcs/status" on 2.x
        ```
        """
        if not (isinstance(path, str) and path.startswith("/")):
            raise OptionError(f"A route's path begins with a slash, unlike {path!r}.")
        http = self._project.client.http
        query |= {name: str(value).lower() for name, value in query.items() if isinstance(value, bool)}
        response = await http.fetch(method, path, json, query, within=None)
        if response.content and response.content_type not in ("application/json", "text/html"):
            return response.content
        return http.decode(object, response, f"{method} {path}")

    async def wait_until_up(self) -> None:
        """Waits for a server that is restarting. Raises `ServerError` if it stays away for 30 seconds."""
        await self._project.connection.open()

    def redact(self, event: Event) -> Event:
        """Returns an event as a run on this server would report it, without the secrets that we know of."""
        redacted: list[Event] = []
        redactor = redactor_for(redacted.append, self._project.projects.secrets, {})
        redactor.add(event)
        redactor.flush()
        return next(iter(merged(redacted)), event)

    def session(self, id: str) -> Session:
        """Returns the session with that id, without asking whether it exists."""
        return Session(self._project, id)

    def within(self, directory: str | os.PathLike[str]) -> "Server":
        """Returns the same server for another directory. It shares this connection, and closes with it."""
        return Server(self._project.within(os.fspath(directory)))

    @asynccontextmanager
    async def worktree(self) -> AsyncIterator["Worktree"]:
        """Gives a server on a fresh git worktree of this project, for the length of an `async with`.

        Leaving aborts the worktree's runs, frees what OpenCode holds for it, saves any work that is left
        there on `Worktree.branch`, and removes it. A worktree whose work cannot be saved stays on disk.

        ```python
        async with server.worktree() as tree:
            result = await tree.run("Remove the dead code")
        print(result.changes, tree.branch)
        ```
        """
        async with open_worktree(self._project) as (project, saved):
            tree = Worktree(project, saved)
            try:
                yield tree
            finally:
                await tree._leave()

    def run(
        self,
        prompt: str,
        *,
        session: str | None = None,
        prompt_id: str | None = None,
        guard: Guard | None = None,
        on_approval: OnApproval | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[RunOptions[Value]],
    ) -> Run[Value]:
        """Starts a turn, in a new session or in `session` once that is at rest.

        If the session already holds `prompt_id`, nothing is sent, and the run gives that turn again.
        `guard` is awaited just before the prompt is sent. If it raises, the run fails and sends nothing.

        ```python
        run = server.run("Fix the failing test", permissions={"web": "deny"})
        async for event in run:
            print(event.type)
        result = await run
        ```
        """
        if not (options.get("command") and isinstance(prompt, str)):  # a command may need no arguments
            check_text(prompt, "The prompt")
        request = RunRequest(prompt, session, prompt_id, Options.of(**options), guard=guard)
        return self._start(request, Handlers(on_approval, on_question))

    def attach(
        self,
        session: str,
        *,
        after: str,
        skip: int = 0,
        on_approval: OnApproval | None = None,
        on_question: OnQuestion | None = None,
        **options: Unpack[RunOptions[Value]],
    ) -> Run[Value]:
        """Follows the turn of the prompt `after`, or one `skip` turns later, waiting for it if need be.

        A later turn comes with all the events of the background subagents that wake it, from their start.
        """
        if not (session and after):
            raise OptionError("attach needs a session, and the id of one of its prompts.")
        request = RunRequest(None, session, after, Options.of(**options), skip)
        return self._start(request, Handlers(on_approval, on_question))

    def _start(self, request: RunRequest, handlers: Handlers) -> Run:
        runs = self._project.projects.runs
        run = Run(self._project, request, handlers, on_done=runs.discard)
        runs.add(run)
        return run


class Worktree(Server):
    """A `Server` on a git worktree of its own. Get one from `Server.worktree`."""

    def __init__(self, project: Project, saved: Saved) -> None:
        super().__init__(project)
        self._saved = saved
        self._runs = WeakSet[Run]()
        self._is_left = False

    @property
    def branch(self) -> str | None:
        """The branch on which the worktree's work was saved when it was left, if there was any to save."""
        return self._saved.branch

    def _start(self, request: RunRequest, handlers: Handlers) -> Run:
        if self._is_left:
            raise OptionError(f"The worktree {self.directory} has been left, so it takes no more runs.")
        run = super()._start(request, handlers)
        self._runs.add(run)
        return run

    async def _leave(self) -> None:
        self._is_left = True
        await asyncio.gather(*(run.abort() for run in self._runs))
