"""The routes to threads, their queues, and the actor's quota."""

from attrs import asdict

from opencode_rx.events.usage import Usage
from opencode_rx.web import public
from opencode_rx.web.body import StrictBody
from opencode_rx.web.call import RouteCall
from opencode_rx.web.messages import Response, json


class _Rename(StrictBody):
    title: str


async def index(call: RouteCall) -> Response:
    """Lists the actor's threads, the most recently used first."""
    return json(await call.engine.threads(call.actor))


async def show(call: RouteCall) -> Response:
    """Returns a thread with its runs, and all that it has spent, on regenerated answers too.

    With `?limit=`, it has only that many of the last runs, or of those `?before=` a run's id.
    """
    thread = await call.engine.thread(call.actor, call["thread"])
    before = call.request.query.get("before") or None
    runs = await call.engine.history(call.actor, thread.id, before=before, limit=call.limit())
    usage = Usage.total(row.usage for row in await call.engine.ledger(call.actor, thread.id))
    return json({**asdict(thread), "runs": [public.run(run) for run in runs], "usage": usage})


async def rename(call: RouteCall) -> Response:
    """Gives a thread a new title."""
    body = await call.body(_Rename)
    return json(await call.engine.rename(call.actor, call["thread"], body.title))


async def fork(call: RouteCall) -> Response:
    """Copies a thread's conversation into a new thread, and returns that."""
    return json(await call.engine.fork(call.actor, call["thread"]))


async def delete(call: RouteCall) -> Response:
    """Stops what runs in a thread, and removes it."""
    await call.engine.delete(call.actor, call["thread"])
    return json({"ok": True})


async def queue(call: RouteCall) -> Response:
    """Lists the messages that wait in a thread, the next first."""
    return json(await call.engine.queue(call.actor, call["thread"]))


async def resume(call: RouteCall) -> Response:
    """Lets a paused queue go on."""
    return json(await call.engine.resume(call.actor, call["thread"]))


async def unqueue(call: RouteCall) -> Response:
    """Removes a message that has not started."""
    await call.engine.unqueue(call.actor, call["run"])
    return json({"ok": True})


async def quota(call: RouteCall) -> Response:
    """Lists the actor's quotas, with what is spent of each."""
    allowances = await call.engine.quota(call.actor)
    return json([{**asdict(allowance), "exhausted": allowance.exhausted} for allowance in allowances])
