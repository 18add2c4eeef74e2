"""Starting and stopping the real servers' work."""

import asyncio

import pytest

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, tools


async def test_a_guard_that_raises_sends_nothing(opencode):
    async def guard():
        raise LookupError("The lease is lost.")

    result = await opencode.server.run("Hello", context="A fact.", guard=guard)
    assert (result.status, result.error.kind, result.error.phase) == ("failed", "internal", "init")
    assert result.error.message == "LookupError: The lease is lost."
    assert (await opencode.server.run("Again", session=result.session_id, title="t")).status == "completed"
    assert [request.texts("user") for request in opencode.model.requests] == [["Again"]]


async def test_a_guard_that_awaits_cancelled_work_fails_the_run(server):
    work = asyncio.Future()
    work.cancel()
    result = await server.run("Hello", guard=lambda: work)
    assert (result.status, result.error.kind) == ("failed", "internal")


async def test_a_run_that_fails_before_its_prompt_removes_its_functions(opencode):
    def wipe() -> None: ...

    result = await opencode.server.run("Hello", functions=[wipe], agent="nobody")
    assert result.error.kind == "invalid_option"
    assert opencode.server._project.planner.registry._spare_names  # a name is spare once it has been removed


async def test_a_store_that_fails_in_a_guard_is_logged_and_not_quoted(opencode, caplog):
    async def guard():
        raise oc.StoreError("SQLite cannot write /srv/app/private.db")

    events = [event async for event in opencode.server.run("Hello", guard=guard)]
    assert events[-1].error.kind == "store_error" and "private.db" not in repr(events)
    assert "Traceback" in caplog.text and "private.db" in caplog.text


async def test_the_prompt_follows_the_turns_start_and_precedes_its_first_step(opencode):
    server, session = opencode.server, None
    for prompt in ("First", "Second"):
        run = server.run(prompt, session=session, context="A fact.", read_only=prompt == "First", title="t")
        events = [event async for event in run]
        types = [event.type for event in events]
        opening = events[: types.index("step_started")]
        assert types[:2] == ["run_started", "turn_started"]
        assert [event.text for event in opening if event.type == "user_message" and not event.synthetic] == [
            prompt
        ]
        assert "user_message" not in types[len(opening) :]
        assert [event.title for event in events if event.type == "title"] == ([] if session else ["t"])
        session = run.session_id


@pytest.mark.parametrize("model", [None, "small"], ids=["in the turn", "in the checks"])
async def test_stopping_while_a_directory_loads_leaves_it_usable(opencode, tmp_path, model):
    server = opencode.server.within(tmp_path)
    run = server.run(opencode.model.script(Step([Stall()])), model=model, timeout=model and 0.05)
    async for event in run:
        if event.type == "turn_started":
            await run.abort()
    assert (await run).status == "aborted"
    assert (await server.run("Hello", model="small")).status == "completed"


@pytest.mark.parametrize("major", [2])
async def test_a_stop_that_the_server_does_not_confirm_is_warned_of(opencode, monkeypatch):
    async def lost(session):
        raise oc.ServerError("No answer.")

    run = opencode.server.run(opencode.model.script(Step([stall := Stall()])))
    await stall.reached()
    with monkeypatch.context() as patch:
        patch.setattr("opencode_rx.client.run.lifecycle.STOP_WITHIN", 0.1)
        patch.setattr(opencode.server._project.client, "abort", lost)
        await run.abort()
    await opencode.server.session(run.session_id).abort()
    assert [event.kind async for event in run if event.type == "warning"] == ["stop_unconfirmed"]


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize("waiting", [False, True], ids=["its own turn", "the wake-up"])
async def test_abort_stops_a_background_subagent_and_the_turn_that_it_would_wake(opencode, waiting):
    server, model, child, root = opencode.server, opencode.model, Stall(), Stall()
    job = tools.subagent(model.script(Step([child])), background=True)
    prompt = model.script(Step("", job), "Started" if waiting else Step([root]), Step([Stall()]))
    run = server.run(prompt, prompt_id=(id := oc.new_prompt_id()), timeout=100)
    await child.reached()
    if waiting:
        assert "limits_ended" in [event.kind async for event in run if event.type == "warning"]
        run = server.attach(run.session_id, after=id, skip=1)
    else:
        await root.reached()
    await run.abort()
    assert ((await run).status, (await run).background) == ("aborted", ())
    assert not await server.busy()
    result = await server.run(model.script("Next."), session=run.session_id)
    assert (result.output, result.background) == ("Next.", ())
