"""Reading a thread on the page."""

import pytest
from playwright.async_api import expect

import opencode_rx as oc
from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Refusal, Stall, Step, tools
from tests.client.actions import repos
from tests.programs import until
from tests.web.service import ACTORS, serving
from tests.web.static.page import MARKUP, PHONE, button, ended, replies, say


async def test_a_turn_with_an_approval_a_form_and_a_reload_ends_with_the_exact_text(real, opencode, visit):
    start, rest = f"{MARKUP} indented `co", "de` and **the** end."
    form = tools.form(
        tools.question(MARKUP, "Red", "Blue"), tools.question("Extras?", "Ham", "Kale", multiple=True)
    )
    steps = Step("First.", tools.shell("echo '<i>hi</i>' | tee made")), Step("", form)
    page = await visit(real)
    await say(page, opencode.model.script(*steps, Step([start, stall := Stall(), rest])) + MARKUP)

    await expect(page.locator(".card")).to_contain_text("echo '<i>hi</i>' | tee made")
    await button(page, "Approve").click()
    for option in ("Blue", "Ham"):
        await page.get_by_label(option).check()
    await page.get_by_label("Something else").last.fill("Figs")
    await button(page, "Answer").click()
    await expect(page.locator(".text").last).to_contain_text("indented")
    await page.reload()
    await expect(page.locator(".text").last).to_contain_text("indented")
    stall.release()
    await ended(page)

    assert await replies(page) == ["First.", f"{MARKUP} indented code and the end."]
    assert await page.locator("#transcript :is(img, script, b, i)").count() == 0
    assert (opencode.directory / "made").read_text() == "<i>hi</i>\n"
    assert all(answer in opencode.model.requests[-1].last for answer in ("Blue", "Ham", "Figs"))
    await expect(page.locator("#cost")).to_contain_text(f"${opencode.model.spent().cost_usd:.4f}")
    assert "token" not in page.url


async def test_subagents_are_a_tree_and_reasoning_and_calls_are_folded(service, fake, visit):
    inner = fake.script(Step("", tools.shell("echo deep\u202e")), "Inner done.")
    outer = fake.script(Step("", tools.subagent(inner)), "Outer done.")
    plan = tools.todos({"Look": "completed", "Fix": "in_progress"})
    page = await visit(service)
    await say(page, fake.script(Step("", plan, tools.subagent(outer), reasoning="Pondering."), "Done."))
    await expect(page.locator(".card")).to_contain_text("deep\\u{202e}")
    await button(page, "Approve").click()
    await ended(page)
    await expect(page.locator(".subagent .subagent > .activity > .text")).to_have_text("Inner done.")
    await expect(page.locator(".todos")).to_contain_text("1 of 2 done")
    await expect(page.locator(".subagent .subagent .activity .tool .output")).to_be_hidden()
    await expect(page.get_by_text("Pondering.")).to_be_hidden()
    await page.get_by_text("Reasoning").click()
    await expect(page.get_by_text("Pondering.")).to_be_visible()


async def test_stop_ends_the_turn_and_pauses_the_queue_until_it_is_resumed(service, fake, visit):
    page = await visit(service)
    await say(page, fake.script(Step(["Slow ", Stall()])))
    await expect(page.locator(".text")).to_have_text("Slow")
    await say(page, fake.script("Next."))
    await expect(page.locator("#queue")).to_contain_text("Queued")
    await button(page, "Stop").click()
    await ended(page, "aborted")
    await button(page, "Resume").click()
    await ended(page)
    assert await replies(page) == ["Slow ", "Next."]
    await expect(button(page, "Stop")).to_be_hidden()


async def test_on_a_dark_phone_nothing_overflows_and_threads_are_in_a_drawer(service, fake, visit):
    await (await service.ada.send("An earlier thread")).result()
    page = await visit(service, color_scheme="dark", **PHONE)
    inner = fake.script(Step("x" * 500, tools.shell("echo " + "y" * 500)))
    outer = fake.script(Step("", tools.subagent(inner, description="Read the parser and its tests")))
    await say(page, fake.script(Step("", tools.subagent(outer))))
    await expect(button(page, "Approve")).to_be_in_viewport()
    assert await page.evaluate("[document.body.scrollWidth, scroller.scrollWidth]") == [320, 320]
    task = page.locator(".gist", has_text="Read the parser and its tests")
    assert await task.evaluate("task => task.scrollWidth <= task.clientWidth")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(23, 25, 27)")
    await button(page, "Threads").tap()
    await page.get_by_role("link", name="An earlier thread").tap()
    await expect(page.locator(".prompt")).to_have_text("An earlier thread")
    await expect(page.get_by_role("navigation")).to_be_hidden()
    await button(page, "Threads").tap()
    await page.set_viewport_size({"width": 900, "height": 400})
    await expect(page.locator("main")).to_have_js_property("inert", False)


async def test_a_long_thread_shows_its_end_first_and_can_be_renamed_and_deleted(service, visit):
    for number in range(23):
        run = await service.engine.send(ACTORS["ada"], str(number), thread_id="long", create=True)
        await service.engine.result(ACTORS["ada"], run.id)
    page = await visit(service, "token=ada&thread=long")
    await ended(page, count=20)
    await button(page, "Show earlier turns").click()
    await expect(page.locator(".prompt")).to_have_text([str(number) for number in range(23)])
    page.on("dialog", lambda dialog: dialog.accept())
    await button(page, "Rename thread").click()
    await page.get_by_role("textbox", name="Name").fill("x" * 201)
    await button(page, "Save").click()
    await expect(page.get_by_role("alert")).to_contain_text("the limit is 200")
    await expect(page.get_by_role("textbox", name="Name")).to_have_value("x" * 201)
    await page.get_by_role("textbox", name="Name").fill(MARKUP)
    await button(page, "Save").click()
    await expect(page.locator("#threads")).to_have_text(MARKUP)
    await button(page, "Delete thread").click()
    await expect(page.locator("#threads li")).to_have_count(0)


async def test_the_list_and_the_tab_tell_waiting_from_working_and_a_turn_says_that_it_completed(
    service, fake, visit
):
    page = await visit(service)
    await say(page, fake.script(Step(["Hm", stall := Stall()], tools.shell("ls")), "Done."))
    await expect(page.locator("#threads").get_by_role("img", name="working")).to_be_visible()
    assert (await page.title()).startswith("Working")
    stall.release()
    await expect(page.locator("#threads .badge")).to_have_text("Waiting")
    await page.wait_for_function("() => document.title.includes('Waiting for you')")
    await button(page, "Approve").click()
    await expect(page.locator(".status")).to_contain_text("Completed")
    await expect(page.locator("#threads :is(.badge, .pulse)")).to_have_count(0)


async def test_the_headers_cost_is_all_that_the_thread_has_spent_with_a_regenerated_answer(
    real, opencode, visit
):
    page = await visit(real)
    await say(page, opencode.model.script("An answer."))
    await ended(page)
    await button(page, "Regenerate").click()
    await until(lambda: len([reply for reply in opencode.model.ledger if reply.finished]) > 1)
    await expect(button(page, "Regenerate")).to_be_visible()
    await ended(page)
    total = oc.Usage.total(row.usage for row in await real.engine.ledger(ACTORS["ada"]))
    await expect(page.locator("#cost")).to_contain_text(f"${total.cost_usd:.4f}")
    assert f"${total.cost_usd:.4f}" not in await page.locator(".status").inner_text()


@pytest.mark.parametrize("major", [2])  # 1.x has no background subagents
async def test_a_background_subagent_runs_until_it_ends_and_keeps_its_name(real, opencode, visit):
    child = opencode.model.script(Step(["Looking", stall := Stall(), " done."]))
    start = tools.subagent(child, description="Look around", background=True)
    page = await visit(real)
    await say(page, opencode.model.script(Step("", start), "Started.", "It is back."))
    await ended(page)
    rows = page.locator(".subagent > .tool > summary")
    await expect(rows.first).to_contain_text("in the background")
    await expect(rows.first.get_by_role("img")).to_have_accessible_name("running")
    stall.release()
    await ended(page, count=2)
    for _ in "live", "after a reload":
        await expect(rows.locator(".gist")).to_have_text(["Look around"] * 2)
        await expect(rows.get_by_role("img", name="done")).to_have_count(2)
        await page.reload()


async def test_a_failed_turn_shows_why(service, fake, visit):
    page = await visit(service)
    await say(page, fake.script(Step(fail=Refusal(400, "No such model"))))
    await expect(page.locator(".failure")).to_contain_text("No such model")


async def test_a_running_commands_output_is_shown_before_it_ends(real, opencode, visit):
    page = await visit(real)
    line = "printf 'so %s' far; until test -e go; do sleep 0.1; done"
    await say(page, opencode.model.script(Step("", tools.shell(line)), "Done."))
    await button(page, "Approve").click()
    await expect(page.locator(".live")).to_have_text("so far")
    (opencode.directory / "go").touch()
    await ended(page)
    await expect(page.locator(".live")).to_be_hidden()


async def test_a_turns_changes_are_shown_and_undone_unless_someone_has_edited_them(
    opencode, store, tmp_path, visit
):
    file = repos.make(tmp_path) / "a.txt"
    async with Engine(store, Host(opencode.server.within(tmp_path))) as engine, serving(engine) as service:
        page = await visit(service)
        await say(page, repos.shell(opencode.model, "echo two >> a.txt"))
        await button(page, "Approve").click()
        await page.locator(".turn > .changes").get_by_text("a.txt").click()
        await expect(page.locator("ins")).to_contain_text("two")
        file.write_text("mine\n")
        await button(page, "Undo its changes and regenerate").click()
        await expect(page.get_by_role("alert")).to_contain_text("a.txt")
        file.write_text("one\ntwo\n")
        await button(page, "Undo its changes and regenerate").click()
        await expect(button(page, "Approve")).to_be_visible()
        assert file.read_text() == "one\n"
