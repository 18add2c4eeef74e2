"""Deciding on the page: approvals and questions."""

import json

import pytest
from playwright.async_api import expect

import opencode_rx as oc
from opencode_rx import stores, testing
from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Stall, Step, tools
from tests.web.service import serving
from tests.web.static.page import button, double_click, ended, say


@pytest.mark.parametrize("gap", [0, 200])
async def test_a_double_click_approves_one_command_of_two(service, fake, visit, gap):
    page = await visit(service)
    await say(page, fake.script(Step("", tools.shell("echo 1"), tools.shell("echo 2")), "Done."))
    await expect(page.locator(".card")).to_have_count(2)
    await double_click(page, button(page, "Approve").first, gap)
    await expect(page.locator(".card .subject")).to_have_text(["echo 2"])
    await button(page, "Reject").click()
    await expect(page.locator(".call .aside")).to_contain_text(["approved", "rejected"])


@pytest.mark.parametrize("replace_all", [False, True])
async def test_a_change_is_one_coloured_diff_under_the_files_name(real, opencode, visit, replace_all):
    file = opencode.directory / "list.txt"
    file.write_text("old\n" * 40)
    change = tools.write(file, "new\n" * 40)
    if replace_all:
        edit = tools.edit(file, "old", "new")
        change = tools.ToolCall(
            *[(name, {**input, "replaceAll": True}) for name, input in (edit.v1, edit.v2)]
        )
    page = await visit(real)
    await say(page, opencode.model.script(Step("", tools.read(file)), Step("", change), "Done."))
    card = page.locator(".card")
    await expect(card.locator("del")).to_contain_text(["old"] * 40)
    await expect(card.locator("ins")).to_contain_text(["new"] * 40)
    text = await card.inner_text()
    assert text.count("list.txt") == 1 and "oldString" not in text and "any change to this file" in text
    colour = "line => getComputedStyle(line).backgroundColor"
    assert await card.locator("ins").first.evaluate(colour) != await card.locator("del").first.evaluate(
        colour
    )


async def test_a_shell_card_shows_the_line_that_will_run(real, opencode, visit):
    line = "cd sub && echo hi > out.txt && ls | wc -l"
    (opencode.directory / "sub").mkdir()
    page = await visit(real)
    await say(page, opencode.model.script(Step("", tools.shell(line)), "Done."))
    await expect(page.locator(".card .subject")).to_have_text(line)
    await expect(page.get_by_label("Remember: allow this exact command in this thread")).to_be_visible()


async def test_a_card_names_the_subagent_that_asks(service, fake, visit):
    child = fake.script(Step("", tools.shell("ls")), "Seen.")
    page = await visit(service)
    await say(page, fake.script(Step("", tools.subagent(child, agent="explore", description="Look around"))))
    await expect(page.locator(".card")).to_contain_text("Asked by the explore subagent: Look around")


async def test_a_reason_for_rejecting_is_sent_by_keyboard_and_shown_and_the_focus_stays_near(
    service, fake, visit
):
    page = await visit(service)
    await expect(page.get_by_label("Message")).to_be_focused()
    await page.keyboard.type(fake.script(Step("", tools.shell("ls")), "Fine.") + "\n")
    await expect(button(page, "Reject")).to_be_visible()
    await page.keyboard.press("Shift+Tab")
    await page.keyboard.type("Not on Fridays\n")
    await ended(page)
    await expect(page.locator(".asks")).to_be_focused()
    await page.reload()
    await expect(page.locator(".call")).to_contain_text("rejected")
    await expect(page.get_by_text("Reason: Not on Fridays")).to_be_visible()


async def test_a_form_is_not_sent_empty_nor_from_its_first_box_and_its_answers_are_shown_whole(
    service, fake, visit
):
    long = "A long answer, " * 30 + "to its end"
    form = tools.form(tools.question("Colour?", "Red"), tools.question("Size?", "Large"))
    page = await visit(service)
    await say(page, fake.script(Step("", form), "Noted."))
    await button(page, "Answer").click()
    await expect(page.locator(".card").get_by_role("alert")).to_contain_text("Colour?")
    await page.get_by_label("Something else").first.fill(long)
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Large")).to_be_focused()
    assert len(await service.ada.ok("GET", "/asks")) == 1
    for key in "Space", "Enter":
        await page.keyboard.press(key)
    await expect(page.locator(".decision p")).to_have_text([f"Colour? {long}", "Size? Large"])
    assert await page.locator(".details").evaluate("details => details.scrollWidth <= details.clientWidth")


@pytest.mark.parametrize("major", [2])  # 1.x has only choices and text
async def test_numbers_and_booleans_are_checked_and_reach_opencode_typed(real, opencode, visit):
    stream = await real.ada.send(opencode.model.script(Step(["Hm", Stall()])))
    session = (await stream.until("text_delta"))["session_id"]
    fields = [
        {
            "key": "count",
            "title": "How many?",
            "type": "integer",
            "minimum": 0,
            "maximum": 9,
            "required": True,
        },
        {"key": "ratio", "title": "What ratio?", "type": "number", "default": 0.5},
        {"key": "spare", "title": "Any spare?", "type": "number"},
        {"key": "sure", "title": "Sure?", "type": "boolean", "default": True},
    ]
    http, forms = opencode.server._project.client.http, f"/api/session/{session}/form"
    form = (await http.request("POST", forms, {"title": "Order", "fields": fields}))["data"]["id"]
    page = await visit(real, f"token=ada&thread={stream.thread}")
    await expect(page.get_by_label("Yes")).to_be_checked()
    await page.get_by_label("No", exact=True).check()
    for count in ("", "10", "1.5", "0"):
        await page.get_by_label("How many?").fill(count)
        await button(page, "Answer").click()
    await expect(page.locator(".decision p")).to_have_text(
        ["How many? 0", "What ratio? 0.5", "Any spare?", "Sure? No"]
    )
    answer = (await http.request("GET", f"{forms}/{form}"))["data"]["state"]["answer"]
    assert json.dumps(answer, sort_keys=True) == '{"count": 0, "ratio": 0.5, "sure": false}'


async def test_after_a_restart_of_opencode_a_decided_card_is_gone_for_good(binary, tmp_path, visit):
    database = f"sqlite:///{tmp_path}/agent.db"
    async with testing.ScriptedModel() as model, stores.open(database) as kept:
        launching = {"binary": binary, "config": model.config, "env": testing.offline(tmp_path / "home")}
        (tmp_path / "project").mkdir()
        async with (
            oc.launch(tmp_path / "project", **launching) as server,
            Engine(kept, Host(server), lease=1) as engine,
            serving(engine) as first,
        ):
            page = await visit(first)
            await say(page, model.script(Step("", tools.shell("touch a"), tools.shell("touch b")), "Done."))
            await expect(page.locator(".card")).to_have_count(2)
        async with (
            oc.launch(tmp_path / "project", **launching) as server,
            Engine(kept, Host(server), lease=1) as engine,
            serving(engine, port=first.server.port),
        ):
            await button(page, "Approve").first.click()
            for _ in "live", "after a reload":
                await expect(page.locator(".call .aside").filter(has_text="approved")).to_have_count(1)
                await expect(page.locator(".card")).to_have_count(1)
                await page.reload()
