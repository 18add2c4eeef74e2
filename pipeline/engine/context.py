"""What the parts of one engine share."""

from copy import deepcopy
from functools import partial
from typing import Any

from attrs import frozen

from opencode_rx.engine import checks
from opencode_rx.engine.errors import Invalid, TooLate
from opencode_rx.engine.host import Host, Turn
from opencode_rx.engine.ledger import Ledger
from opencode_rx.engine.state.records import Records, RunRecord, log_of, now
from opencode_rx.engine.tools.registry import AppTools
from opencode_rx.engine.types import Attachment
from opencode_rx.errors import ConflictError
from opencode_rx.events.content import Scope
from opencode_rx.events.types import Ui


@frozen
class Setup:
    records: Records
    host: Host
    ledger: Ledger
    tools: AppTools | None
    ask_timeout: float

    async def files(self, run: RunRecord) -> list[Attachment]:
        return (await self.records.files.get(run.id) if run.files else None) or []

    async def turn(self, run: RunRecord) -> Turn:
        files, push = tuple(await self.files(run)), partial(self._push, run.id)
        context = deepcopy(run.context)  # a hook may hang anything on it, and the record is stored again
        return Turn(run.id, run.thread_id, run.actor, run.message, files, run.agent, context, push)

    async def _push(self, run_id: str, session: str | None, id: str, component: str, props: Any) -> None:
        """It needs no fence: the process that serves a tool may not be the one that owns the run."""
        if not isinstance(props := checks.json("props", props), dict):
            raise Invalid("props must be a dict.")
        event = Ui(
            Scope(session, session), now(), checks.text("id", id), checks.text("component", component), props
        )
        try:
            await self.records.store.append(log_of(run_id), [event])
        except ConflictError:
            raise TooLate("The run has ended.") from None
