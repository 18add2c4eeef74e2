"""Why the engine refuses a request. Each message is fit to show to the actor, and `code` is stable."""

from typing import ClassVar

from opencode_rx.errors import Error


class Refused(Error):
    code: ClassVar[str]


class Invalid(Refused, ValueError):
    """An argument is malformed or too large, or an answer does not fit its question."""

    code = "invalid"


class NotFound(Refused, LookupError):
    """There is no such thread, run or ask. Another actor's gives the same error."""

    code = "not_found"


class Forbidden(Refused):
    """The approval is in the actor's own thread, but is for a role that they lack."""

    code = "forbidden"


class Busy(Refused):
    """The thread has a run under way."""

    code = "busy"


class Reused(Refused):
    """The chosen run id belongs to another message."""

    code = "run_id_reused"


class TooLate(Refused):
    """The ask is settled already, or the queued message has started."""

    code = "too_late"


class QuotaExceeded(Refused):
    code = "quota_exceeded"


class TooManyRuns(Refused):
    code = "too_many_runs"


class ToolError(Error):
    """An application tool raises it to tell the model why the call failed. Other exceptions stay private."""
