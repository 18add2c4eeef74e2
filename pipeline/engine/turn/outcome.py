"""What a run's result says, where the engine knows more about its end than OpenCode does."""

import logging

from attrs import evolve

from opencode_rx.client.api.plan import RefusedError
from opencode_rx.engine.state.records import Stop
from opencode_rx.errors import OptionError, ServerError
from opencode_rx.events.content import Failure
from opencode_rx.events.types import Result

log = logging.getLogger("opencode_rx.engine")

_STOPS = {
    "quota_exceeded": Failure("quota_exceeded", "The quota was spent in mid-turn."),
    "unpriced": Failure("unpriced", "The model has no price, so a quota in dollars cannot be kept."),
    "timeout": Failure("timeout", "The run took longer than its time limit."),
}


def failure_from(error: Exception) -> Failure:
    """Returns the failure for an exception. An unexpected one is logged, and not shown to clients."""
    if isinstance(error, RefusedError):
        return Failure(error.kind, str(error), "init")
    if isinstance(error, OptionError):
        return Failure("invalid_option", str(error), "init")
    if isinstance(error, ServerError):
        return Failure("server_error", str(error), "init")
    log.error("A run failed.", exc_info=error)
    return Failure("internal", "The engine failed. The application's log has the cause.")


def is_lost(result: Result) -> bool:
    """Tells whether the turn ended because we could not reach it."""
    return bool(result.error and (result.error.kind == "server_gone" or result.error.phase == "init"))


def with_reason(result: Result, stop: Stop | None) -> Result:
    """Puts the engine's own reason for stopping a run into its result."""
    if result.status == "aborted" and stop in _STOPS:
        return evolve(result, error=_STOPS[stop])
    if stop == "unpriced":  # even a turn that got to its end fails, or the quota would never run out
        return evolve(result, status="failed", error=result.error or _STOPS[stop])
    return result
