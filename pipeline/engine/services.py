"""What the parts of one engine share: its records, the application's host, the ledger and the tools."""

from copy import deepcopy
from functools import partial
from typing import Any

from attrs import define

from opencode_rx.client.server import Server
from opencode_rx.engine import checks
from opencode_rx.engine.app_tools import AppTools
from opencode_rx.engine.errors import Invalid, TooLate
from opencode_rx.engine.host import Host, Turn
from opencode_rx.engine.ledger import Ledger
from opencode_rx.engine.state.records import Records, RunRecord, now
from opencode_rx.engine.types import Actor
from opencode_rx.errors import ConflictError
from opencode_rx.events.content import Scope
from opencode_rx.events.types import Ui
from opencode_rx.storage.sessions import Binding


@define
class Services:
    """The engine's collaborators, and the few operations that several parts need from them."""

    records: Records
    host: Host
    ledger: Ledger
    tools: AppTools | None
    ask_timeout: float
    tools_url: str = ""  # where OpenCode reaches the tools, once the engine runs

    async def turn(self, run: RunRecord) -> Turn:
        """Returns the run as hooks and tools see it."""
        files = tuple(await self.records.attachments(run))
        context = deepcopy(run.context)  # a hook may change it, and the record will be stored again
        push = partial(self._push_ui, run)
        return Turn(run.id, run.thread_id, run.actor, run.message, files, run.agent, context, push)

    async def server_of(self, actor: Actor, session: Binding) -> Server | None:
        """Returns the server that has the session, or None if the host now places the actor elsewhere."""
        place = await self.host.place(actor)
        if place.key != session.server_key:
            return None
        return place.server.within(session.directory) if session.directory else place.server

    async def _push_ui(
        self, run: RunRecord, session: str | None, id: str, component: str, props: Any
    ) -> None:
        """Logs a `ui` event. It has no fence, since the process that serves a tool may not own the run."""
        props = checks.json("props", props)
        if not isinstance(props, dict):
            raise Invalid("props must be a dict.")
        id, component = checks.text("id", id), checks.text("component", component)
        if not await self.append(run, run.log, [Ui(Scope(session, session), now(), id, component, props)]):
            raise TooLate("The run has ended.")

    async def append(self, run: RunRecord, stream: str, events: list[Any]) -> bool:
        """Appends to a stream of the run. Returns False if the stream has ended or the run is deleted."""
        store = self.records.store
        try:
            if await self._is_kept(run):
                await store.append(stream, events)
                if await self._is_kept(run):
                    return True
                await store.delete_stream(stream)  # the append may have made it anew after its deletion
        except ConflictError:
            pass
        return False

    async def _is_kept(self, run: RunRecord) -> bool:
        stored = await self.records.runs.get(run.key)
        return bool(stored and not stored.deleted)
