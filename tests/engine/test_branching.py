import pytest

from opencode_rx.engine import Attachment, Busy, CannotRevert, Host, NotFound
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.client.actions import repos
from tests.engine.support import ADA, BOB, assert_exact_ledger, log, shell, text, turn


async def test_regenerate_starts_from_reverted_files_unless_someone_has_edited_them(
    opencode, tmp_path, start
):
    file = repos.make(tmp_path) / "a.txt"
    engine = await start(Host(opencode.server.within(tmp_path), permissions={"shell": "allow"}))
    first = await turn(engine, shell(opencode.model, "echo two >> a.txt"))
    again = await engine.regenerate(ADA, first.thread_id, revert=True)
    assert (await engine.result(ADA, again.id)).status == "completed" and file.read_text() == "one\ntwo\n"

    file.write_text("mine\n")
    with pytest.raises(CannotRevert, match=r"later edits to a\.txt\. Nothing was changed\.$"):
        await engine.regenerate(ADA, first.thread_id, revert=True)
    assert file.read_text() == "mine\n"
    assert [run.id for run in await engine.history(ADA, first.thread_id)] == [again.id]

    fork = await engine.fork(ADA, first.thread_id)
    with pytest.raises(CannotRevert, match="no record"):
        await engine.regenerate(ADA, fork.id, revert=True)


async def test_outside_git_there_is_nothing_to_revert_to(opencode, real):
    first = await turn(real, "Hello")
    with pytest.raises(CannotRevert, match="git"):
        await real.regenerate(ADA, first.thread_id, revert=True)


async def test_a_fork_knows_all_that_was_done_goes_its_own_way_and_pays_only_for_that(opencode, real):
    model = opencode.model
    (opencode.directory / "word.txt").write_text("heron")
    prompt = model.script(Step("", tools.read("word.txt")), "Read it.")
    first = await turn(real, prompt, files=[Attachment("a.txt", b"text")])
    fork = await real.fork(ADA, first.thread_id)
    await turn(real, model.script("Left.") + " kiwi", thread_id=first.thread_id)
    await real.delete(ADA, first.thread_id)
    await turn(real, model.script("Right."), thread_id=fork.id)

    copy, last = await real.history(ADA, fork.id)
    assert (copy.message, copy.reply, copy.files, copy.usage.tokens) == (prompt, "Read it.", ("a.txt",), 0)
    assert_invariants(events := await log(real, copy))
    assert text(events) == "Read it." and (last.reply, last.usage.tokens) == ("Right.", 1050)
    assert "heron" in str(model.requests[-1].body) and "kiwi" not in str(model.requests[-1].body)
    await assert_exact_ledger(real, model)


async def test_only_its_owner_forks_a_thread_and_only_when_it_is_idle(fake, engine):
    run = await engine.send(ADA, fake.script(Step([Stall()])))
    with pytest.raises(Busy):
        await engine.fork(ADA, run.thread_id)
    with pytest.raises(NotFound):
        await engine.fork(BOB, run.thread_id)
