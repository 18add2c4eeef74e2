"""The page in headless Chromium. Any error in its console, or request to another origin, fails a test."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.web.service import OnAiohttp

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]

expect.set_options(timeout=60_000)


@pytest.fixture
def on():
    """The page is the same on both web servers, so its tests use one."""
    return OnAiohttp


@pytest.fixture(scope="session")
async def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        pytest.fail("The page's tests need `chromium` on PATH, from the system's package manager.")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        await browser.close()


@pytest.fixture
async def visit(browser):
    """Opens the page in a new browser, or in a new tab `beside` another page."""
    faults = []

    async def visit(service, place="token=ada", beside=None, **device):
        context = beside.context if beside else await browser.new_context(**device)
        page = await context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: line.text.startswith("Failed to load") or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(service.url) or faults.append(request.url))
        await page.goto(f"{service.url}/#{place}")
        return page

    yield visit
    for context in browser.contexts:
        await context.close()
    assert faults == []
