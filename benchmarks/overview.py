"""`opencode-rx view` in Chromium: from opening the link to the first screen, and on to a session."""

import asyncio
import os
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.async_api import Browser, async_playwright

import opencode_rx as oc
from benchmarks.commands import COMMAND
from benchmarks.database import generate
from opencode_rx import operators as op, sinks, stores

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@asynccontextmanager
async def viewing(database: Path, *arguments: str) -> AsyncIterator[str]:
    """Runs the command, and yields its link."""
    env = {**os.environ, "OPENCODE_DB": str(database)}
    command = COMMAND, "view", "--port", "0", *arguments
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
    try:
        yield (await process.stdout.readline()).decode().removeprefix("Open ").strip()
    finally:
        process.terminate()
        await process.wait()


async def visit(browser: Browser, link: str, cost: float) -> str:
    """Opens the page on all time in a new browser, and checks its total against the true `cost`."""
    page = await browser.new_page()
    began = time.perf_counter()
    await page.goto(f"{link}&sessions&days=all")
    await page.wait_for_function("() => document.querySelector('.bars') && document.querySelector('tbody a')")
    opened = time.perf_counter()
    shown = await page.locator("#cost").text_content()
    assert abs(float(shown.rpartition("$")[2]) - cost) < 0.01, (shown, cost)
    clicked = time.perf_counter()
    await page.evaluate("document.querySelector('tbody a').click()")
    await page.wait_for_function("() => document.querySelector('.turn[data-status]')")
    done = time.perf_counter()
    await page.close()
    return f"first screen {opened - began:.2f} s, a session {done - clicked:.2f} s"


async def measure(folder: Path) -> list[tuple[str, str, str]]:
    table = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for calls in 6_500, 65_000:
            database, url = folder / f"{calls}/opencode.db", f"sqlite:///{folder}/{calls}.db"
            cost = generate(database, 2, calls)["cost"]
            async with stores.open(url) as store:
                await oc.drain(oc.from_history(database).pipe(op.standard()), sinks.Log(store))
            count = len(oc.History(database).sessions())
            for source, arguments in ("OpenCode's database", ()), ("SQLite", ("--store", url)):
                async with viewing(database, *arguments) as link:
                    measured = await visit(browser, link, cost)
                table.append((f"`view` on {source}, {count:,} sessions", measured, "1 s"))
        await browser.close()
    return table


def rows() -> Iterator[tuple[str, str, str]]:
    with TemporaryDirectory() as folder:
        yield from asyncio.run(measure(Path(folder)))
