"""A thread's state machine: pure functions from one record to the next.

    queued ── start_next ──▶ active ── finish ──▶ closing ──▶ (its log has ended)
       │                       ▲
       └─ remove ─▶ dropped    └── submit, on an idle thread

The next run is active before the last one's `result` is logged, so whoever reads a result finds the thread
as that run left it.
"""

from attrs import evolve

from opencode_rx.engine.errors import Busy, Invalid, NotFound, TooLate
from opencode_rx.engine.state.records import Active, Postponed, Stop, ThreadRecord, now
from opencode_rx.engine.types import Mode, Pause
from opencode_rx.events.types import Result
from opencode_rx.events.usage import Usage
from opencode_rx.storage.sessions import Binding

QUEUE_LIMIT = 1000
THREAD_LIMIT = 10_000  # runs. Their ids are in the record that each turn rewrites.


def existing(thread: ThreadRecord | None) -> ThreadRecord:
    """Returns the thread, or raises `NotFound` if it is missing or being deleted."""
    if thread is None or thread.deleted:
        raise NotFound("There is no such thread.")
    return thread


def idle(thread: ThreadRecord) -> ThreadRecord:
    """Returns the thread, or raises `Busy` if it has a run under way."""
    if thread.active:
        raise Busy("The thread has a run under way.")
    return thread


def title_of(message: str) -> str:
    """Returns the start of a message, as a title."""
    words = " ".join(message[:1000].split()) or "Untitled"
    return words if len(words) <= 60 else words[:59] + "…"


def take_title(thread: ThreadRecord, message: str | None, title: str) -> ThreadRecord:
    """Takes OpenCode's title in place of the one cut from `message`, but not in place of the user's own."""
    return evolve(thread, title=title) if message and thread.title == title_of(message) else thread


def holds(thread: ThreadRecord, run_id: str) -> bool:
    """Tells whether the run was ever admitted to the thread."""
    return run_id in thread.queue or run_id in thread.history or run_id in thread.dropped


def first_run(run_id: str) -> str:
    """Returns the id of the run that a wake-up goes back to. Any other run goes back to itself."""
    return run_id.partition("~")[0]


def next_wake(run_id: str) -> str:
    """Returns the id of the run in which background work wakes the session after this one."""
    first, _, number = run_id.partition("~")  # a chosen id cannot have this sign
    return f"{first}~{int(number or 0) + 1}"


def start(thread: ThreadRecord, active: Active) -> ThreadRecord:
    """Makes a run the active one."""
    return evolve(thread, active=active, history=(*thread.history, active.run_id), updated_at=now())


def submit(thread: ThreadRecord, run_id: str, mode: Mode) -> ThreadRecord:
    """Admits a new run. On an idle thread it starts at once, ahead of a paused queue."""
    _check_room(thread)
    if mode == "interrupt":
        thread = evolve(thread, paused=None)
    if mode == "refuse" and thread.active and thread.active.shells and not thread.queue:
        mode = "queue"  # the wake-up gives way at once
    if mode == "refuse" or not thread.active:
        return start(idle(thread), Active(run_id))
    if len(thread.queue) >= QUEUE_LIMIT:
        raise Invalid(f"A thread's queue holds {QUEUE_LIMIT:,} messages at most.")
    if mode == "queue":
        return evolve(thread, queue=(*thread.queue, run_id))
    return evolve(thread, queue=(run_id, *thread.queue), active=evolve(thread.active, stop="interrupted"))


def redo(thread: ThreadRecord, seen: tuple[str, ...], old: str, new: str) -> ThreadRecord:
    """Starts the run `new` in place of `old` and all after it, in a session that never saw them.

    `seen` is the history in which the caller chose `old`, so that no later run is dropped by mistake.
    """
    _check_room(idle(thread))
    if thread.history != seen:
        raise Busy("The thread has had another run in the meantime.")
    cut = thread.history.index(old)
    thread = evolve(thread, history=thread.history[:cut], dropped=thread.dropped + thread.history[cut:])
    return start(bind(thread, None), Active(new))


def _check_room(thread: ThreadRecord) -> None:
    if len(thread.history) + len(thread.dropped) + len(thread.queue) >= THREAD_LIMIT:
        raise Invalid(f"A thread holds {THREAD_LIMIT:,} messages at most. Start a new one.")


def bind(thread: ThreadRecord, session: Binding | None) -> ThreadRecord:
    """Gives the thread another session, which has yet to be told the conversation."""
    if session == thread.session:
        return thread
    former = (*thread.former, thread.session) if thread.session else thread.former
    return evolve(thread, session=session, told=False, former=former)


def commit(thread: ThreadRecord, session: Binding, prompt_id: str) -> ThreadRecord:
    """Notes that the active run's prompt is about to be sent to `session`."""
    active = thread.active
    assert active
    if active.began is None:
        thread = evolve(thread, last_prompt=(active.run_id, prompt_id))
    active = evolve(active, prompt_id=prompt_id, began=active.began or now())
    return evolve(bind(thread, session), adrift=False, active=active)


def correct(thread: ThreadRecord, message_id: str) -> ThreadRecord:
    """Notes that a wrong typed answer went back to the model in this message."""
    assert thread.active
    if message_id in thread.active.corrections:
        return thread
    return evolve(thread, active=evolve(thread.active, corrections=(*thread.active.corrections, message_id)))


def lose(thread: ThreadRecord, asks: tuple[str, ...]) -> ThreadRecord:
    """Notes that OpenCode was lost while these asks were open."""
    assert thread.active
    lost = tuple(dict.fromkeys(thread.active.lost + asks))
    return evolve(thread, active=evolve(thread.active, lost=lost))


def resume(thread: ThreadRecord, since: int, steps: int, spent: Usage) -> ThreadRecord:
    """Has the active run go on with a new prompt, made from the decisions on the asks that were lost."""
    assert thread.active
    active = evolve(thread.active, prompt_id=None, wake=0, corrections=(), shells=(), postponed=None)
    active = evolve(active, lost=(), resumes=active.lost)
    return evolve(thread, told=True, active=evolve(active, since=since, steps=steps, spent=spent))


def wake(thread: ThreadRecord) -> ThreadRecord:
    """Notes that the active wake-up's turn has begun, so that messages wait for it."""
    assert thread.active
    return evolve(thread, active=evolve(thread.active, shells=()))


def must_give_way(thread: ThreadRecord) -> bool:
    """Tells whether a message waits behind a wake-up that itself waits only for shells."""
    active = thread.active
    return bool(active and active.shells and not active.stop and thread.queue and not thread.paused)


def postpone(thread: ThreadRecord, wake_up: Active) -> tuple[ThreadRecord, Postponed]:
    """Takes a wake-up that has given way out of the history. Returns also what it takes to wait again."""
    assert wake_up.prompt_id
    thread = evolve(thread, history=thread.history[:-1], dropped=(*thread.dropped, wake_up.run_id))
    return thread, Postponed(
        wake_up.run_id, wake_up.prompt_id, wake_up.wake, wake_up.corrections, wake_up.shells
    )


def pass_over_turn(thread: ThreadRecord) -> ThreadRecord:
    """Notes that the session has had a turn, which the postponed wake-up must not take for its own."""
    assert thread.active and thread.active.postponed
    postponed = evolve(thread.active.postponed, wake=thread.active.postponed.wake + 1)
    return evolve(thread, active=evolve(thread.active, postponed=postponed))


def put_back(thread: ThreadRecord) -> ThreadRecord:
    """Returns the active run, which has sent nothing, to the head of the queue."""
    assert thread.active
    return evolve(thread, active=None, history=thread.history[:-1], queue=(thread.history[-1], *thread.queue))


def stop(thread: ThreadRecord, run_id: str, why: Stop) -> ThreadRecord:
    """Tells the owner to stop the run, if it is the active one. The first reason stands."""
    if thread.active and thread.active.run_id == run_id and not thread.active.stop:
        return evolve(thread, active=evolve(thread.active, stop=why))
    return thread


def remove(thread: ThreadRecord, run_id: str) -> ThreadRecord:
    """Takes a run out of the queue. Raises `TooLate` if it has started."""
    if run_id in thread.history:
        raise TooLate("The message has started.")
    if run_id in thread.dropped:
        return thread
    queue = tuple(queued for queued in thread.queue if queued != run_id)
    paused = thread.paused if queue else None
    return evolve(thread, queue=queue, dropped=(*thread.dropped, run_id), paused=paused)


def finish(thread: ThreadRecord, result: Result) -> ThreadRecord:
    """Ends the active run. Queued messages expect a good answer, so after a bad one they wait."""
    assert thread.active
    paused = thread.paused or _pause_after(result, thread.active.stop)
    return evolve(
        thread,
        active=None,
        closing=thread.active.run_id,
        paused=paused if thread.queue else None,
        updated_at=now(),
    )


def _pause_after(result: Result, stop: Stop | None) -> Pause | None:
    if stop == "quota_exceeded" or stop == "cancelled":
        return stop
    if stop == "interrupted" or result.status not in ("failed", "aborted"):
        return None
    return "cancelled" if result.status == "aborted" and not result.error else "failed"


def due(thread: ThreadRecord) -> str | None:
    """Returns the queued run that should start now, if there is one."""
    if thread.active or thread.paused or not thread.queue:
        return None
    return thread.queue[0]


def start_next(thread: ThreadRecord, postponed: Postponed | None = None) -> ThreadRecord:
    """Starts the run at the head of the queue."""
    return start(evolve(thread, queue=thread.queue[1:]), Active(thread.queue[0], postponed=postponed))


def mark_deleted(thread: ThreadRecord) -> ThreadRecord:
    """Tells the owner to stop the active run, and then to remove the thread."""
    if thread.active:
        thread = stop(thread, thread.active.run_id, "cancelled")
    return evolve(thread, deleted=True, queue=(), dropped=thread.dropped + thread.queue)
