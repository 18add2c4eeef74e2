"""`revert` puts back the files and the conversation, or refuses before anything changes."""

from datetime import timedelta
from unittest.mock import AsyncMock

import pytest
from reactivex.operators import to_list

import opencode_rx as oc
from opencode_rx import operators as op
from opencode_rx.client.run import losses
from opencode_rx.testing import Stall, Step, assert_invariants, tools
from tests.client.actions import repos
from tests.client.actions.repos import FILES, files, git, shell
from tests.guarantees.support import until
from tests.recorded import of

EDITS = "echo two >> a.txt; rm b.txt; echo new > 'sub/é #1?.txt'; touch empty"
LONG = "".join(f"line {n}\n" for n in range(50))  # with one more line, git still sees the same file


async def finished(run):
    assert (await run).status == "completed"
    return run


async def remembers(opencode, session, text):
    await opencode.server.run("What now?", session=session)
    return text in str(opencode.model.requests[-1].body["messages"])


@pytest.fixture(params=["local", "remote"])
def disk(request, monkeypatch):
    """Whether the server's files can be read from this machine."""
    if request.param == "remote":
        monkeypatch.setattr(losses, "_read", lambda file: None)
    return request.param


async def test_revert_restores_the_files_and_the_conversation(opencode, server, repo, disk):
    session = (await server.run("Remember apples", title="t")).session_id
    run = server.run(f"Pears {shell(opencode.model, EDITS)}", session=session, context=["Pears are green"])
    await finished(run)
    (repo / "mine.txt").write_text("mine")
    await run.revert()
    assert files(repo) == {**FILES, "mine.txt": "mine"}
    assert not await remembers(opencode, session, "Pears")
    assert await remembers(opencode, session, "apples")
    with pytest.raises(oc.RevertError, match="reverted already"):
        await run.revert()


@pytest.mark.parametrize("path", ["a.txt", "b.txt", "empty"])
async def test_a_later_edit_is_overwritten_only_when_told(opencode, server, repo, disk, path):
    run = await finished(server.run(shell(opencode.model, EDITS)))
    (repo / path).write_text("by hand\n")
    before = files(repo)
    with pytest.raises(oc.RevertError, match=f"later edits to {path}") as caught:
        await run.revert()
    assert (caught.value.files, files(repo)) == ((path,), before)
    await run.revert(overwrite=True)
    assert files(repo) == FILES


async def test_a_later_edit_of_white_space_alone_counts(opencode, server, repo):
    run = await finished(server.run(shell(opencode.model, "echo two >> a.txt")))
    (repo / "a.txt").write_text("one\ntwo\n\n")
    with pytest.raises(oc.RevertError, match="later edits"):
        await run.revert()


async def test_a_binary_file_is_judged_by_its_time(opencode, server, repo, disk):
    model = opencode.model
    untouched = await finished(server.run(shell(model, r"printf '\0\1' > one.bin")))
    touched = await finished(server.run(shell(model, r"printf '\0\1' > two.bin")))
    (repo / "two.bin").write_bytes(b"\0\2")
    with pytest.raises(oc.RevertError, match="later edits" if disk == "local" else "cannot tell"):
        await touched.revert()
    await untouched.revert(overwrite=disk == "remote")
    assert files(repo).keys() - FILES.keys() == {"two.bin"}


async def test_links_modes_and_text_in_any_encoding_are_reverted(opencode, server, repo):
    line = (
        r"ln -s a.txt link; chmod +x b.txt; printf 'caf\351\r\n' >> a.txt; printf '\357\273\277' > sub/c.txt"
    )
    run = await finished(server.run(shell(opencode.model, line)))
    await run.revert()
    assert git(repo, "status", "--short") == ""


async def test_a_file_with_a_quote_in_its_name_is_restored_or_refused(opencode, server, repo):
    run = await finished(server.run(shell(opencode.model, """echo new > 'é"quote'""")))
    assert [change.path for change in (await run).changes] == ['é"quote']
    if opencode.major == 1:
        with pytest.raises(oc.RevertError, match="cannot restore"):
            await run.revert()
    else:
        await run.revert()
        assert files(repo) == FILES


async def test_names_that_git_quotes_or_takes_as_patterns_are_restored(opencode, server, repo):
    mine = {"é.txt": "e\n", "ü.txt": "u\n", "[ab].txt": "ab\n", "i.txt": "i\n"}
    for name, text in mine.items():
        (repo / name).write_text(text)
    edits = "echo 2 | tee -a é.txt ü.txt sub/c.txt", "echo 2 >> '[ab].txt'", "echo new > '[id].txt'"
    seen = []
    with server.frames.pipe(op.standard()).subscribe(seen.append):
        run = await finished(server.run(shell(opencode.model, *edits)))
        later = {"a.txt": "by hand\n", "i.txt": "by hand\n"}
        for name, text in later.items():
            (repo / name).write_text(text)
        await run.revert()
        assert files(repo) == FILES | mine | later
        await server.run("Hello", session=run.session_id)
        await until(lambda: len(of(seen, oc.Result)) == 2)
    assert_invariants(seen)
    assert of(seen, oc.Result)[1].changes == ()


@pytest.mark.parametrize(
    ("line", "path"),
    [("echo build > .gitignore; echo 2 >> x.log; touch new", "x.log"), ("mv x.log x.txt", "x.txt")],
)
@pytest.mark.parametrize("is_aborted", [False, True])
async def test_a_file_that_no_snapshot_has_is_not_deleted(opencode, server, repo, line, path, is_aborted):
    (repo / "x.log").write_text("the only copy\n")
    if is_aborted:
        run = await aborted(opencode, server, line)
    else:
        run = await finished(server.run(shell(opencode.model, line)))
    with pytest.raises(oc.RevertError, match="none of OpenCode's snapshots") as caught:
        await run.revert()
    assert caught.value.files == (path,)


async def test_a_renaming_and_a_new_rule_to_ignore_are_reverted(opencode, server, repo):
    (repo / "mine").write_text("mine")
    lines = "mv a.txt y.txt; mv b.txt z.txt; echo mine >> .gitignore", "touch b.txt; rm -r sub; echo 1 > sub"
    await (await finished(server.run(shell(opencode.model, *lines)))).revert()
    assert files(repo) == {**FILES, "mine": "mine"}


@pytest.mark.parametrize(("line", "path"), [("rm b.txt", "b.txt/mine"), ("rm -r sub", "sub")])
async def test_what_a_person_has_put_in_a_deleted_files_way_is_kept(opencode, server, repo, line, path):
    run = await finished(server.run(shell(opencode.model, line)))
    (repo / path).parent.mkdir(exist_ok=True)
    (repo / path).write_text("by hand\n")
    with pytest.raises(oc.RevertError, match=f"later edits to {path}\\."):
        await run.revert()


async def test_a_file_that_became_a_folder_is_restored_or_refused(opencode, server, repo):
    run = await finished(server.run(shell(opencode.model, "rm b.txt; mkdir b.txt; echo x > b.txt/in")))
    if opencode.major == 2:
        with pytest.raises(oc.RevertError, match="back into a file"):
            await run.revert(overwrite=True)
    else:
        await run.revert()
        assert files(repo) == FILES


@pytest.mark.parametrize("major", [2])
async def test_a_change_too_large_for_a_diff_has_no_patch_and_is_reverted(opencode, server, repo):
    run = await finished(server.run(shell(opencode.model, "seq 1500000 >> a.txt; seq 9 > z.txt")))
    assert [(each.additions, each.patch) for each in (await run).changes] == [(1500000, None), (9, None)]
    await run.revert()
    assert files(repo) == FILES


@pytest.mark.parametrize("major", [1])
async def test_a_revert_that_another_client_left_open_resets_no_other_file(opencode, server, repo):
    id = oc.new_prompt_id()
    run = await finished(server.run("Hello", prompt_id=id))
    await server.request("POST", f"/session/{run.session_id}/revert", {"messageID": id})
    (repo / "a.txt").write_text("by hand\n")
    await run.revert()
    assert files(repo) == {**FILES, "a.txt": "by hand\n"}


@pytest.mark.parametrize("major", [1])
async def test_a_turn_whose_snapshots_may_be_gone_is_not_reverted(opencode, server, monkeypatch):
    monkeypatch.setattr("opencode_rx.client.api.v1.actions._SNAPSHOTS_KEPT", timedelta(0))
    run = await finished(server.run(shell(opencode.model, "echo two >> a.txt")))
    with pytest.raises(oc.RevertError, match="only a week"):
        await run.revert(overwrite=True)


async def test_a_commands_subagent_is_reverted(opencode, tmp_path):
    repo = repos.with_command(tmp_path)
    server = opencode.server.within(repo)
    first = await server.run(shell(opencode.model, "echo two >> a.txt"), command="fix")
    line = shell(opencode.model, "echo three >> a.txt")
    await (await finished(server.run(line, command="fix", session=first.session_id))).revert()
    assert (repo / "a.txt").read_text() == "one\ntwo\n"
    past = await server.session(first.session_id).history.pipe(op.standard(), to_list())
    assert len(of(past, oc.TurnStarted)) == 1 and "three" not in repr(past)


async def test_a_command_that_was_aborted_in_its_subagent_is_reverted(opencode, tmp_path):
    repo, stall = repos.with_command(tmp_path), Stall()
    prompt = opencode.model.script(Step("", tools.shell("echo two >> a.txt")), Step([stall]))
    run = opencode.server.within(repo).run(prompt, command="fix")
    await stall.reached()
    await run.abort()
    await run.revert()
    assert (repo / "a.txt").read_text() == "one\n"
    with pytest.raises(oc.RevertError, match="reverted already"):
        await run.revert()


@pytest.mark.parametrize("major", [2])
@pytest.mark.parametrize("is_resumed", [False, True])
async def test_files_that_a_background_subagent_and_its_parent_took_turns_at_are_reverted(
    opencode, server, repo, is_resumed
):
    model, stall = opencode.model, Stall()
    earlier = server.run(model.script(Step("", tools.subagent(shell(model, "echo 0 > kept"))), "Done."))
    [child] = [event.child_session_id async for event in earlier if isinstance(event, oc.SubagentStarted)]
    job = model.script(Step([stall], tools.shell("echo 2 | tee -a a.txt b.txt; rm -r sub")), "Done.")
    prompt = model.script(
        Step("", tools.shell("echo 1 >> a.txt")),
        Step("", tools.subagent(job, background=True, resume=child if is_resumed else None)),
        "Started.",
        Step("", tools.shell("echo 3 >> b.txt")),
        "Done.",
    )
    id = oc.new_prompt_id()
    run = await finished(server.run(prompt, session=earlier.session_id, prompt_id=id))
    await stall.reached()
    stall.release()
    await finished(server.attach(run.session_id, after=id, skip=1))
    assert (repo / "b.txt").read_text() == "bee\n2\n3\n"
    await run.revert()
    assert files(repo) == {**FILES, "kept": "0\n"}


async def test_the_subagent_of_an_earlier_aborted_run_is_not_reverted(opencode, server, repo):
    model, stall = opencode.model, Stall()
    job = model.script(Step("", tools.shell("echo 0 > kept")), Step([stall]))
    earlier = server.run(model.script(Step("", tools.subagent(job))))
    await stall.reached()
    await earlier.abort()
    run = await finished(server.run(shell(model, "echo two >> a.txt"), session=earlier.session_id))
    await run.revert()
    assert files(repo) == {**FILES, "kept": "0\n"}


async def test_the_subagent_of_a_run_that_was_reverted_is_not_reverted_again(opencode, server, repo):
    model = opencode.model
    prompt = model.script(Step("", tools.subagent(shell(model, "echo two >> a.txt"))), "Done.")
    first = await finished(server.run(prompt))
    await first.revert()
    (repo / "a.txt").write_text("by hand\n")
    await (await finished(server.run(shell(model, "rm b.txt"), session=first.session_id))).revert()
    assert files(repo) == {**FILES, "a.txt": "by hand\n"}


async def aborted(opencode, server, *lines, **options):
    """Runs each line in a step of its own, and aborts the last step once its line has run."""
    run = server.run(shell(opencode.model, *lines[:-1], f"{lines[-1]}; echo started; sleep 60"), **options)
    async for event in run:
        if isinstance(event, oc.ToolOutput) and event.output:
            await run.abort()
    return run


async def test_an_aborted_run_is_reverted(opencode, server, repo):
    run = await aborted(opencode, server, "echo two >> a.txt")
    assert [change.path for change in (await run).changes] == ["a.txt"]
    await run.revert()
    assert files(repo) == FILES


async def test_files_that_an_aborted_step_has_renamed_come_back(opencode, server, repo):
    mine = {"long é.txt": LONG, "gone.txt": "gone\n"}
    for name, text in mine.items():
        (repo / name).write_text(text)
    line = "mv 'long é.txt' z.txt; echo more >> z.txt; mv y.txt x.txt; mv sub top; echo new > new.txt"
    run = await aborted(opencode, server, "mv a.txt y.txt", line)
    (repo / "gone.txt").unlink()
    await server.run("Hello")  # which takes a snapshot without that file
    await run.revert()
    assert files(repo) == {**FILES, "long é.txt": LONG}


async def test_a_renamed_file_comes_back_over_a_later_edit_of_its_new_name(opencode, server, repo):
    run = await aborted(opencode, server, "mv a.txt z.txt")
    (repo / "z.txt").write_text("by hand\n")
    await server.run("Hello")
    with pytest.raises(oc.RevertError, match=r"later edits to z\.txt"):
        await run.revert()
    await run.revert(overwrite=True)
    assert files(repo) == FILES


async def test_a_file_that_was_renamed_and_put_back_is_not_lost(opencode, server, repo):
    run = await finished(server.run(shell(opencode.model, "mv a.txt z.txt", "cp z.txt a.txt; rm z.txt")))
    await run.revert()
    assert files(repo) == FILES


@pytest.mark.parametrize("major", [1])
async def test_an_aborted_step_is_not_reverted_without_its_snapshots(opencode, server, repo, monkeypatch):
    monkeypatch.setattr("opencode_rx.client.api.v1.unfinished._repositories", AsyncMock(return_value=[]))
    (repo / "long.txt").write_text(LONG)
    run = await aborted(opencode, server, "mv long.txt z.txt; echo more >> z.txt")
    with pytest.raises(oc.RevertError, match=r"renamed files to z\.txt"):
        await run.revert()


@pytest.mark.parametrize("major", [1])
async def test_a_renaming_from_a_name_with_a_quote_is_not_reverted(opencode, server, repo):
    (repo / 'a"b').write_text(LONG)
    run = await finished(server.run(shell(opencode.model, """mv 'a"b' z.txt; echo more >> z.txt""")))
    with pytest.raises(oc.RevertError, match="cannot restore"):
        await run.revert()


async def test_runs_are_reverted_last_first_and_keep_what_a_person_did_between(opencode, server, repo):
    steps = Step("", tools.shell("echo two >> a.txt")), "Done.", Step("", tools.shell("rm b.txt")), "Done."
    first = await finished(server.run(opencode.model.script(*steps)))
    second = await finished(server.run("More", session=first.session_id))
    with pytest.raises(oc.RevertError, match="later turns"):
        await first.revert()
    await second.revert()
    (repo / "sub/c.txt").write_text("by hand\n")
    await first.revert()
    assert files(repo) == {**FILES, "sub/c.txt": "by hand\n"}


async def test_a_session_is_reverted_by_prompt_id_from_any_directory(opencode, repo):
    id = oc.new_prompt_id()
    inside = opencode.server.within(repo / "sub")
    run = await finished(inside.run(shell(opencode.model, "echo two >> c.txt"), prompt_id=id))
    await opencode.server.session(run.session_id).revert(id)
    assert files(repo) == FILES


@pytest.mark.parametrize("overwrite", [False, True])
async def test_outside_git_nothing_is_reverted(opencode, overwrite):
    run = await finished(opencode.server.run(f"Pears {shell(opencode.model, 'touch file')}"))
    with pytest.raises(oc.RevertError, match="only in a git repository"):
        await run.revert(overwrite=overwrite)
    assert await remembers(opencode, run.session_id, "Pears")


async def test_a_run_that_is_under_way_is_not_reverted(opencode, server):
    stall = Stall()
    run = server.run(opencode.model.script(Step(["One ", stall, "two"])))
    await stall.reached()
    with pytest.raises(oc.RevertError, match="under way"):
        await run.revert()
    stall.release()
    assert (await run).output == "One two"


@pytest.mark.parametrize("major", [2])
async def test_a_command_in_the_background_prevents_a_revert_until_its_session_is_deleted(opencode, server):
    call = tools.call("shell", command="sleep 60", background=True)
    run = await finished(server.run(opencode.model.script(Step("", call), "Started.")))
    with pytest.raises(oc.RevertError, match="still at work"):
        await run.revert()
    await server.session(run.session_id).delete()
    assert (await server.request("GET", "/api/shell"))["data"] == []
