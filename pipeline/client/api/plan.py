"""A run's options once they are checked against its server."""

from collections.abc import Sequence

from attrs import frozen

from opencode_rx.client.inputs.files import Attachment
from opencode_rx.client.options import Options
from opencode_rx.client.permissions.matching import Grants, Notice
from opencode_rx.errors import Error


class RefusedError(Error):
    """Ends a run as `failed`, with this `kind`."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


@frozen
class Held:
    """What a session keeps from one turn to the next."""

    agent: str | None = None
    model: str | None = None
    grants: Grants = ()
    new: bool = False


@frozen
class Plan:
    options: Options
    held: Held
    agent: str | None
    model: str | None  # `provider/model`
    grants: Grants  # all that the session is to have
    attachments: Sequence[Attachment]
    notices: Sequence[Notice]
