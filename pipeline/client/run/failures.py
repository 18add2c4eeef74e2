"""How an exception in a run becomes the failure in its result."""

import logging

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.errors import OptionError, ServerError, StoreError
from opencode_rx.events.content import Failure

_log = logging.getLogger("opencode_rx")


def failure_of(error: Exception, *, begun: bool) -> Failure:
    """Returns the failure for `error`, and logs its traceback if it was unexpected.

    `begun` says whether the run's turn had begun.
    """
    message = str(error)
    if isinstance(error, RefusedError):
        kind = error.kind
    elif isinstance(error, ServerError):
        kind = "server_error" if error.status else "server_gone"
    elif isinstance(error, OptionError):
        kind = "invalid_option"
    else:
        _log.error("A run failed.", exc_info=error)
        if isinstance(error, StoreError):  # its message names the database, and anyone may see a result
            kind, message = "store_error", "A store could not be used. The application's log says why."
        else:
            kind, message = "internal", f"{type(error).__name__}: {error}"
    return Failure(kind, message, "runtime" if begun else "init")
