"""The page's token, and its warning about the connection."""

import asyncio
import os
import signal

import pytest
from playwright.async_api import expect

from opencode_rx.engine import Actor
from opencode_rx.testing import Stall, Step, tools
from opencode_rx.web import bearer
from tests.web.service import serving
from tests.web.static.page import button, ended, say


@pytest.mark.parametrize(
    ("link", "told"), [("", ""), ("token=wrong", "is wrong"), ("token=sécret", "only ASCII")]
)
async def test_without_the_right_token_the_page_says_why_and_asks_for_it(service, visit, link, told):
    page = await visit(service, link)
    await expect(page.get_by_role("dialog")).to_contain_text(told or "needs a token")
    await expect(page.locator("#connection")).to_be_hidden()
    await page.get_by_role("textbox", name="Token").fill(" ada ")
    await button(page, "Continue").click()
    await expect(page.get_by_label("Message")).to_be_visible()


@pytest.mark.parametrize("link", ["token=a+b/c=", "token=a%2Bb%2Fc%3D"])
async def test_a_token_with_a_plus_works_in_the_link(service, visit, link):
    async with serving(service.engine, bearer("a+b/c=", Actor("ada"))) as own:
        page = await visit(own, link)
        await expect(page.get_by_label("Message")).to_be_visible()


async def test_a_frozen_server_gives_a_warning_until_it_answers_again(service, visit):
    thawed = asyncio.Event()

    async def identify(request):
        await thawed.wait()
        return Actor("ada")

    async with serving(service.engine, identify) as frozen:
        page = await visit(frozen)
        await expect(page.get_by_role("alert")).to_contain_text("not answering")
        thawed.set()
        await expect(page.get_by_role("alert")).to_be_hidden()


async def test_a_frozen_opencode_gives_a_warning_until_it_answers_again(real, opencode, visit):
    page = await visit(real)
    stall = Stall()
    await say(page, opencode.model.script(Step("", tools.shell("echo $PPID")), Step([stall, "Done"])))
    await button(page, "Approve").click()
    await stall.reached()
    [output] = [text for request in opencode.model.requests for text in request.texts("tool")]
    pid = int(output.split()[0])  # OpenCode is the shell's parent
    os.kill(pid, signal.SIGSTOP)
    try:
        await expect(page.get_by_role("alert")).to_contain_text("OpenCode is not answering")
    finally:
        os.kill(pid, signal.SIGCONT)
    stall.release()
    await ended(page)
    await expect(page.get_by_role("alert")).to_be_hidden()
