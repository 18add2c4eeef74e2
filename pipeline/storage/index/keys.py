"""The keys of the index. `docs/storage-format.md` describes the values.

session/SESSION                     how a root session stands
order/SORT/POSITION                 the sessions in each order that they can be listed in
log/STREAM/SESSION                  which sessions a stream holds
call/CALL                           the `usage` event of each model call
time/TIME/CALL                      the calls in order of time
day/DAY/[model,origin]              spend, summed by the day in UTC
hour/HOUR/[model,origin]            the same by the hour
detail/HOUR/[model,origin,...]      the same, split by session and subagent too
pruned                              the latest time that events were pruned up to
"""

from opencode_rx.events.rows import escaped, sortable_number

_HOUR_MS = 3_600_000
SPANS = {"day": 24 * _HOUR_MS, "hour": _HOUR_MS, "detail": _HOUR_MS}  # the time that each kind of sum covers
PRUNED = "pruned"


def session(session_id: str) -> str:
    return f"session/{escaped(session_id)}"


def order(sort: str, position: str = "") -> str:
    return f"order/{sort}/{position}"


def log(stream: str, session_id: str = "") -> str:
    return f"log/{escaped(stream)}/{escaped(session_id)}"


def call(call_id: str) -> str:
    return f"call/{escaped(call_id)}"


def at(kind: str, time: int | None, rest: str = "") -> str:
    """Returns a key under `time`, `day`, `hour` or `detail`."""
    return f"{kind}/{sortable_number(time)}/{rest}"


def start(kind: str, time: int | None) -> int | None:
    """Returns when the day or hour began that a sum of this kind would count `time` in."""
    return None if time is None else time - time % SPANS[kind]
