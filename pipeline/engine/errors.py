"""The reasons for which the engine refuses a request."""

from typing import ClassVar

from opencode_rx.errors import Error


class Refused(Error):
    """The engine refused a request. The message is fit to show to the actor, and `code` is stable."""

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
    """The actor has used the chosen run id for another message."""

    code = "run_id_reused"


class TooLate(Refused):
    """The ask is settled already, or the queued message has started."""

    code = "too_late"


class QuotaExceeded(Refused):
    """One of the actor's quotas is spent."""

    code = "quota_exceeded"


class TooManyRuns(Refused):
    """The actor has `max_runs` runs under way."""

    code = "too_many_runs"


class CannotRevert(Refused):
    """The files cannot be put back: that would lose someone's work, or OpenCode cannot restore them."""

    code = "cannot_revert"
