"""Sending from the page: files, drafts, the queue, and a connection that fails."""

import asyncio
import json

import pytest
from playwright.async_api import expect

from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Stall, Step, tools
from tests.web.service import ACTORS, serving
from tests.web.static.page import button, double_click, ended, replies, say


async def test_a_file_is_attached_reaches_the_model_and_is_shown_with_its_message(real, opencode, visit):
    page = await visit(real)
    async with page.expect_file_chooser() as choosing:
        await button(page, "Attach files").click()
    files = [{"name": name, "mimeType": "text/plain", "buffer": b"kiwi"} for name in ("nöte.txt", "b.txt")]
    await (await choosing.value).set_files(files)
    await button(page, "Remove b.txt").click()
    await say(page, "Read this")
    await ended(page)
    assert any("kiwi" in json.dumps(request.body) for request in opencode.model.requests)
    await page.reload()
    await ended(page)
    await expect(page.locator(".chip")).to_have_text(["nöte.txt"])
    await expect(page.locator(".prompt")).to_have_text(["Read this"])


@pytest.mark.parametrize(("control", "status"), [("Approve", "completed"), ("Stop", "aborted")])
async def test_what_is_done_offline_takes_effect_when_the_connection_is_back(
    service, fake, visit, control, status
):
    page = await visit(service)
    await say(page, fake.script(Step("", tools.shell("ls")), "Done."))
    await expect(button(page, "Approve")).to_be_visible()
    await page.context.set_offline(True)
    await button(page, control).click()
    await expect(page.get_by_role("alert")).to_contain_text("Trying again")
    await page.context.set_offline(False)
    await ended(page, status)
    await expect(page.get_by_role("alert")).to_be_hidden()


async def test_the_page_and_a_message_outlast_a_restart_of_the_service(server, store, fake, visit):
    async with Engine(store, Host(server)) as engine:
        async with serving(engine) as first:
            page = await visit(first)
            await say(page, fake.script(Step(["One ", stall := Stall(), "two."])))
            await expect(page.locator(".text")).to_have_text("One")
        await say(page, "Never mind")
        await say(page, fake.script("Next."))
        await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        await button(page, "Cancel").first.click()
        await expect(page.get_by_label("Message")).to_have_value("Never mind")
        stall.release()
        async with serving(engine, port=first.server.port):
            await ended(page, count=2)
            assert await replies(page) == ["One two.", "Next."]


async def test_two_quick_messages_whose_responses_are_lost_make_one_thread_and_two_runs(service, visit):
    page, lost, link = await visit(service), set(), asyncio.Event()

    async def lose_first_response(route):
        await link.wait()
        if route.request.post_data_json["message"] in lost:
            return await route.continue_()
        lost.add(route.request.post_data_json["message"])
        await route.fetch()
        return await route.abort()

    await page.route("**/chat", lose_first_response)
    await say(page, "One")
    await say(page, "Two")
    await page.get_by_label("Message").fill("Three, unfinished")
    link.set()
    await expect(page.locator(".unsent")).to_have_count(0)
    await ended(page, count=2)
    [thread] = await service.ada.ok("GET", "/threads")
    runs = (await service.ada.ok("GET", f"/threads/{thread['id']}"))["runs"]
    assert ([run["message"] for run in runs], thread["queue"]) == (["One", "Two"], [])
    await expect(page.get_by_label("Message")).to_have_value("Three, unfinished")


async def test_a_refused_message_becomes_a_draft_again(server, store, fake, visit):
    async with Engine(store, Host(server), max_runs=1) as engine, serving(engine) as service:
        await service.ada.send(fake.script(Step(["Hm", Stall()])))
        page = await visit(service)
        await say(page, "One too many")
        await expect(page.get_by_role("alert")).to_be_visible()
        await expect(page.get_by_label("Message")).to_have_value("One too many")


async def test_seven_tabs_on_waiting_turns_leave_connections_for_actions(service, fake, visit):
    tabs = []
    for _ in range(7):
        tabs.append(await visit(service, beside=tabs[0] if tabs else None))
        await say(tabs[-1], fake.script(Step("", tools.shell("ls")), "Done."))
        await expect(button(tabs[-1], "Approve")).to_be_visible()
    await button(tabs[-1], "Approve").click()
    await ended(tabs[-1])


async def test_a_double_click_removes_one_queued_message_and_a_long_one_is_shown_whole(service, fake, visit):
    long = "Second, " * 40 + "to its end"
    page = await visit(service)
    for message in fake.script(Step(["Hm", Stall()])), long, "Third":
        await say(page, message)
    await expect(button(page, "Remove")).to_have_count(2)
    assert await page.locator("#queue .prompt").first.evaluate("p => p.scrollWidth <= p.clientWidth")
    await double_click(page, button(page, "Remove").last, 200)
    await button(page, "Stop").click()
    await ended(page, "aborted")
    await expect(page.locator("#queue .prompt")).to_have_text([long])


async def test_a_draft_stays_with_its_thread_through_a_reload_and_outlives_the_thread(service, visit):
    for name in "one", "two":
        await service.engine.send(ACTORS["ada"], name, thread_id=name, create=True)
    page = await visit(service, "token=ada&thread=one")
    box = page.get_by_label("Message")
    await box.fill("For one")
    await page.get_by_role("link", name="New thread").click()
    await expect(box).to_have_value("")
    await page.go_back()
    await page.reload()
    await expect(box).to_have_value("For one")
    await service.ada.ok("DELETE", "/threads/one")
    await expect(page.get_by_text("This thread does not exist")).to_be_visible()
    await expect(box).to_be_hidden()
    await page.get_by_role("link", name="Start a new thread").click()
    await expect(box).to_have_value("For one")
