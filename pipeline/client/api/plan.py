"""A run's options once they are checked against its server."""

from collections.abc import Sequence

from attrs import frozen

from opencode_rx.client.inputs.commands import Definition
from opencode_rx.client.inputs.files import LoadedFile
from opencode_rx.client.options import Options
from opencode_rx.client.permissions.matching import Grants, Notice
from opencode_rx.errors import Error
from opencode_rx.events.content import Status


class RefusedError(Error):
    """Ends a run with a failure of this `kind`."""

    def __init__(self, kind: str, message: str, status: Status = "failed") -> None:
        super().__init__(message)
        self.kind = kind
        self.status: Status = status


@frozen
class Held:
    """What a session keeps from one turn to the next."""

    agent: str | None = None
    model: str | None = None  # `provider/model`
    grants: Grants = ()
    effort: str | None = None
    new: bool = False  # whether the session is yet to be made


@frozen
class Plan:
    """All that a run gives its session, apart from the prompt."""

    options: Options
    held: Held  # what the session had before
    agent: str | None
    model: str | None  # `provider/model`
    grants: Grants  # all the rules that the session is to have
    attachments: Sequence[LoadedFile]
    notices: Sequence[Notice]
    command: Definition | None = None
    delegate: str | None = None  # the agent in which the run's command works as a subagent
