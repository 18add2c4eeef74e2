"""The keys of the index. `docs/storage-format.md` describes the values.

session/SESSION                     how a root session stands
order/SORT/POSITION                 the sessions in each order that they can be listed in
log/STREAM/SESSION                  which sessions a stream holds
call/CALL                           the `usage` event of each model call
time/TIME/CALL                      the calls in order of time
hour/HOUR/[model,origin]            spend, summed by the hour
detail/HOUR/[model,origin,...]      the same, split by session and subagent too
pruned                              the latest time that events were pruned up to
"""

from opencode_rx.events.rows import escaped, sortable_number

HOUR_MS = 3_600_000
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
    """Returns a key under `time`, `hour` or `detail`."""
    return f"{kind}/{sortable_number(time)}/{rest}"
