"""Going back in a conversation: reverting the files that its last run changed, and forking a thread."""

from uuid import uuid4

from attrs import evolve

from opencode_rx.client.run.losses import OVERWRITE, UNCHANGED
from opencode_rx.engine.errors import CannotRevert
from opencode_rx.engine.services import Services
from opencode_rx.engine.state import transitions
from opencode_rx.engine.state.records import Records, RunRecord, ThreadRecord, new_run_id, now
from opencode_rx.engine.types import Actor
from opencode_rx.errors import OptionError, RevertError
from opencode_rx.events import types as ev
from opencode_rx.events.usage import NO_USAGE
from opencode_rx.storage.sessions import Binding


async def revert_files(services: Services, run: RunRecord, thread: ThreadRecord) -> None:
    """Puts the files back to how they were before `run`, which answered the thread's last message."""
    prompted, prompt_id = thread.last_prompt or (None, "")
    result = run.result
    # A run that was copied by a fork shows no spend, so its reply and its changes count too.
    got_to_model = run.reply or (result and (result.usage.tokens or result.changes))
    if prompted != run.id and not got_to_model:
        return  # it changed nothing
    session = thread.session if prompted == run.id else None
    server = session and await services.server_of(run.actor, session)
    if not (session and server):
        raise CannotRevert("OpenCode has no record of what that run changed.")
    try:
        await server.session(session.session_id).revert(prompt_id)
    except (RevertError, OptionError) as error:
        raise CannotRevert(str(error).replace(OVERWRITE, UNCHANGED)) from error  # the engine never overwrites


async def fork(services: Services, actor: Actor, source: ThreadRecord) -> ThreadRecord:
    """Makes a thread with copies of the source's runs, and a copy of its session."""
    records = services.records
    copies = {new_run_id(): run for run in await records.load(actor.id, source.history)}
    session = await _fork_session(services, actor, source)
    # The thread comes first, with the copies listed as dropped, so that they can be deleted after a crash.
    thread = ThreadRecord(f"thr_{uuid4().hex}", actor.id, source.title, now(), now(), dropped=tuple(copies))
    await records.threads.put(evolve(thread, session=session, told=bool(session)), actor.id, thread.id)
    for run_id, run in copies.items():
        await _copy_run(records, run, evolve(run, id=run_id, thread_id=thread.id, scoped=False, senders=()))

    def show_copies(held: ThreadRecord | None) -> ThreadRecord:
        held = transitions.existing(held)
        return evolve(held, history=thread.dropped + held.history, dropped=held.dropped[len(copies) :])

    return await records.threads.update(show_copies, actor.id, thread.id)


async def _fork_session(services: Services, actor: Actor, source: ThreadRecord) -> Binding | None:
    """Returns None if there is no session to copy. The fork's first run then retells the conversation."""
    binding = source.session
    if not (binding and source.told):
        return None
    server = await services.server_of(actor, binding)
    if not (server and await server.session(binding.session_id).exists()):
        return None
    copy = await server.session(binding.session_id).fork()
    return evolve(binding, session_id=copy.id)


async def _copy_run(records: Records, run: RunRecord, copy: RunRecord) -> None:
    """Stores a run again, with its files and its log but without its spend, which must count only once."""
    result = evolve(run.result, usage=NO_USAGE) if run.result else None
    await records.runs.put(evolve(copy, result=result), copy.key)
    if run.files:
        await records.files.put(await records.attachments(run), copy.key)
    async for page in records.store.pages(run.log):
        events = [_without_spend(event, copy) for _, event in page]
        await records.store.append(copy.log, filter(None, events))
    await records.store.append(copy.log, [result] if result else [], end=True)


def _without_spend(event: ev.Event, copy: RunRecord) -> ev.Event | None:
    match event:
        case ev.RunStarted():
            return evolve(event, config=copy.public_config)
        case ev.SubagentCompleted():
            return evolve(event, usage=NO_USAGE)
        case ev.UsageEvent() | ev.Result():
            return None
    return event
