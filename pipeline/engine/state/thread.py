"""A thread's state machine: pure functions from one record to the next.

A run is queued, then active, then closing. The next run is active before the last one's `result` is logged,
so whoever reads a result finds the thread as that run left it.
"""

from attrs import evolve

from opencode_rx.engine.errors import Busy, Invalid, TooLate
from opencode_rx.engine.state.records import Active, Stop, ThreadRecord, now
from opencode_rx.engine.types import Mode, Pause
from opencode_rx.events.types import Result
from opencode_rx.storage.sessions import Binding

QUEUE_LIMIT = 1000
THREAD_LIMIT = 10_000  # runs. Their ids are in the record that each turn rewrites.


def title_of(message: str) -> str:
    words = " ".join(message[:1000].split()) or "Untitled"
    return words if len(words) <= 60 else words[:59] + "…"


def entitle(thread: ThreadRecord, message: str | None, title: str) -> ThreadRecord:
    """OpenCode's title replaces the one that we cut from the message, but not the user's own."""
    return evolve(thread, title=title) if message and thread.title == title_of(message) else thread


def holds(thread: ThreadRecord, run_id: str) -> bool:
    return run_id in thread.queue or run_id in thread.history or run_id in thread.dropped


def is_wake(run_id: str) -> bool:
    return "~" in run_id  # a chosen id cannot have one


def next_wake(run_id: str) -> str:
    first, _, number = run_id.partition("~")
    return f"{first}~{int(number or 0) + 1}"


def start(thread: ThreadRecord, active: Active) -> ThreadRecord:
    return evolve(thread, active=active, history=(*thread.history, active.run_id), updated_at=now())


def _check_room(thread: ThreadRecord) -> None:
    if len(thread.history) + len(thread.dropped) + len(thread.queue) >= THREAD_LIMIT:
        raise Invalid(f"A thread holds {THREAD_LIMIT:,} messages at most. Start a new one.")


def submit(thread: ThreadRecord, run_id: str, mode: Mode) -> ThreadRecord:
    """On an idle thread the message starts, ahead of a paused queue."""
    _check_room(thread)
    if mode == "interrupt":
        thread = evolve(thread, paused=None)
    if not thread.active:
        return start(thread, Active(run_id))
    if mode == "refuse":
        raise Busy("The thread has a run under way.")
    if len(thread.queue) >= QUEUE_LIMIT:
        raise Invalid(f"A thread's queue holds {QUEUE_LIMIT:,} messages at most.")
    if mode == "queue":
        return evolve(thread, queue=(*thread.queue, run_id))
    return evolve(thread, queue=(run_id, *thread.queue), active=evolve(thread.active, stop="interrupted"))


def redo(thread: ThreadRecord, seen: tuple[str, ...], old: str, new: str) -> ThreadRecord:
    """`new` takes the place of `old` and all after it, in a session that never saw them."""
    _check_room(thread)
    if thread.active or thread.history != seen:
        raise Busy("The thread has a run under way.")
    cut = thread.history.index(old)
    thread = evolve(thread, history=thread.history[:cut], dropped=thread.dropped + thread.history[cut:])
    return start(bind(thread, None), Active(new))


def bind(thread: ThreadRecord, session: Binding | None) -> ThreadRecord:
    if session == thread.session:
        return thread
    former = (*thread.former, thread.session) if thread.session else thread.former
    return evolve(thread, session=session, told=False, former=former)


def commit(thread: ThreadRecord, session: Binding, prompt_id: str) -> ThreadRecord:
    assert thread.active
    active = evolve(thread.active, prompt_id=prompt_id, began=thread.active.began or now())
    return evolve(bind(thread, session), adrift=False, active=active)


def resume(thread: ThreadRecord, lost: tuple[str, ...], since: int) -> ThreadRecord:
    assert thread.active
    active = evolve(thread.active, prompt_id=None, wake=0, resumes=lost, since=since)
    return evolve(thread, told=True, active=active)


def stop(thread: ThreadRecord, run_id: str, why: Stop) -> ThreadRecord:
    if thread.active and thread.active.run_id == run_id and not thread.active.stop:
        return evolve(thread, active=evolve(thread.active, stop=why))
    return thread


def remove(thread: ThreadRecord, run_id: str) -> ThreadRecord:
    if run_id in thread.history:
        raise TooLate("The message has started.")
    if run_id in thread.dropped:
        return thread
    queue = tuple(queued for queued in thread.queue if queued != run_id)
    return evolve(
        thread, queue=queue, dropped=(*thread.dropped, run_id), paused=thread.paused if queue else None
    )


def finish(thread: ThreadRecord, result: Result) -> ThreadRecord:
    """The active run is over. Messages that were written to follow a good answer wait after any other."""
    assert thread.active
    why = thread.active.stop
    pause: Pause | None = None
    if why == "quota_exceeded" or why == "cancelled":
        pause = why
    elif why != "interrupted" and result.status in ("failed", "aborted"):
        pause = "cancelled" if result.status == "aborted" and not result.error else "failed"
    paused = (thread.paused or pause) if thread.queue else None
    return evolve(thread, active=None, closing=thread.active.run_id, paused=paused, updated_at=now())


def due(thread: ThreadRecord) -> str | None:
    """The queued run that should start now."""
    return thread.queue[0] if thread.queue and not thread.active and not thread.paused else None


def pop(thread: ThreadRecord) -> ThreadRecord:
    return start(evolve(thread, queue=thread.queue[1:]), Active(thread.queue[0]))


def condemn(thread: ThreadRecord) -> ThreadRecord:
    """Its owner removes it, once the active run has stopped."""
    thread = stop(thread, thread.active.run_id, "cancelled") if thread.active else thread
    return evolve(thread, deleted=True, queue=(), dropped=thread.dropped + thread.queue)
