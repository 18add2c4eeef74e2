"""The page in headless Chromium. Any error in its console, or request to another origin, fails a test."""

import json
import shutil

import pytest
from playwright.async_api import async_playwright, expect
from reactivex import operators as ops

import opencode_rx as oc
from opencode_rx import operators as op, sinks
from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Refusal, Stall, Step, tools
from tests.programs import CHECKOUT
from tests.web.service import ACTORS, OnAiohttp, serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script> &amp; <b>👩‍💻</b>'

expect.set_options(timeout=60_000)


@pytest.fixture
def on():
    return OnAiohttp


@pytest.fixture(scope="module")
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
    faults = []

    async def visit(service, place="token=ada", **device):
        page = await browser.new_page(**device)
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: line.text.startswith("Failed to load") or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(service.url) or faults.append(request.url))
        await page.goto(f"{service.url}#{place}")
        return page

    yield visit
    for context in browser.contexts:
        await context.close()
    assert faults == []


async def say(page, message):
    await page.get_by_label("Message").fill(message)
    await page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def ended(page, status="completed", count=1):
    await expect(page.locator(f".turn[data-status={status}]")).to_have_count(count)


async def replies(page):
    return await page.locator(".turn > .activity > .text").all_text_contents()


async def test_a_turn_with_an_approval_a_form_and_a_reload_ends_with_the_exact_text(real, opencode, visit):
    start, rest = f"{MARKUP}\n\n  indented `code` ", "and\n```sh\nls <dir>\n```\n**the** end."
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

    assert await replies(page) == ["First.", start + rest]
    assert await page.locator("#transcript :is(img, script, b, i)").count() == 0
    assert (opencode.directory / "made").read_text() == "<i>hi</i>\n"
    assert all(answer in opencode.model.requests[-1].last for answer in ("Blue", "Ham", "Figs"))
    await expect(page.locator("#cost")).to_contain_text(f"${opencode.model.spent().cost_usd:.4f}")
    assert "token" not in page.url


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
    await expect(page.locator(".decision")).to_contain_text(
        "How many? 0 · What ratio? 0.5 · Any spare? · Sure? No"
    )
    answer = (await http.request("GET", f"{forms}/{form}"))["data"]["state"]["answer"]
    assert json.dumps(answer, sort_keys=True) == '{"count": 0, "ratio": 0.5, "sure": false}'


async def test_markdown_is_set_in_its_own_type_and_keeps_every_character(service, fake, visit):
    table, fence = "| a | `b` |\n|---|-----|\n", "   ```sh\n   # **not** a heading\n   ```\n"
    reply = f"## The `plan`\n\n1. **Run** 2 ** 3, [it](javascript:1)\n{fence}\n{table}\n"
    reply += "# " * 20_000 + "\n```\nopen"
    page = await visit(service)
    await say(page, fake.script(reply))
    await ended(page)
    assert await replies(page) == [reply]
    kinds = (".heading", ".strong", "code", "pre", "a")
    assert [await page.locator(f".text {kind}").all_text_contents() for kind in kinds] == [
        ["## The `plan`"],
        ["**Run**"],
        ["`plan`"],
        [fence, table, "```\nopen"],
        [],
    ]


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
    await expect(page.locator("#todos")).to_contain_text("1 of 2 done")
    await expect(page.locator(".subagent .subagent .activity .output")).to_be_hidden()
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


async def test_the_keyboard_alone_sends_and_rejects(service, fake, visit):
    page = await visit(service)
    await expect(page.get_by_label("Message")).to_be_focused()
    await page.keyboard.type(fake.script(Step("", tools.shell("ls")), "Fine.") + "\n")
    await expect(button(page, "Reject")).to_be_visible()
    for key in ("Shift+Tab", "Shift+Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator(".call .aside")).to_contain_text("rejected")


async def test_on_a_dark_phone_nothing_overflows_and_threads_are_in_a_drawer(service, fake, visit):
    await (await service.ada.send("An earlier thread")).result()
    phone = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
    page = await visit(service, color_scheme="dark", **phone)
    await say(page, fake.script(Step("x" * 500, tools.shell("echo " + "y" * 500))))
    await expect(button(page, "Approve")).to_be_in_viewport()
    assert await page.evaluate("[document.body.scrollWidth, scroller.scrollWidth]") == [360, 360]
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
    page.on("dialog", lambda dialog: dialog.accept(MARKUP))
    await button(page, "Rename thread").click()
    await expect(page.locator("#threads")).to_have_text(MARKUP)
    await button(page, "Delete thread").click()
    await expect(page.locator("#threads li")).to_have_count(0)


async def test_the_page_outlasts_a_restart_of_the_service(server, store, fake, visit):
    async with Engine(store, Host(server)) as engine:
        async with serving(engine) as first:
            page, port = await visit(first), first.server.port
            await say(page, fake.script(Step(["One ", stall := Stall(), "two."])))
            await expect(page.locator(".text")).to_have_text("One")
        await say(page, "Keep this")
        await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        await expect(page.get_by_label("Message")).to_have_value("Keep this")
        stall.release()
        async with serving(engine, port=port):
            await ended(page)
            assert await replies(page) == ["One two."]
            await expect(page.get_by_role("alert")).to_be_hidden()


async def test_without_the_token_the_page_asks_for_it_and_a_failure_is_shown(service, fake, visit):
    page = await visit(service, "")
    await page.get_by_role("textbox", name="Token").fill("ada")
    async with page.expect_navigation():
        await button(page, "Continue").click()
    await say(page, fake.script(Step(fail=Refusal(400, "No such model"))))
    await expect(page.locator(".failure")).to_contain_text("No such model")


async def test_a_watched_stream_is_shown_live_and_read_only(service, store, visit):
    recording = CHECKOUT / "tests/recordings/2.2.5/permission/stream.sse"
    events = oc.from_file(recording).pipe(op.standard(), ops.to_list()).run()
    asked = 1 + next(at for at, event in enumerate(events) if isinstance(event, oc.ApprovalRequested))
    log = sinks.Log(store, "team")
    await log.write(events[:asked])
    page = await visit(service)
    await page.get_by_role("link", name="team").click()
    await expect(page.locator(".card")).to_contain_text("echo one")
    await expect(page.locator("main").get_by_role("button")).to_have_count(0)
    await log.write(events[asked:])
    await ended(page, events[-1].status)
    assert "".join(await replies(page)) == "".join(e.text for e in events if isinstance(e, oc.TextDelta))


async def test_a_watched_stream_keeps_its_latest_turns_and_counts_a_call_once(service, store, visit):
    scopes = [oc.Scope(f"ses_{number}", f"ses_{number}") for number in range(510)]
    call = oc.UsageEvent(scopes[-1], 1, "call", "step", None, oc.Usage(input_tokens=7, output_tokens=0))
    turns = [oc.TurnStarted(scope, 1) for scope in (oc.Scope(), *scopes)]
    await store.append("team", [*turns, call, call, oc.Title(scopes[-1], 1, "The last")])
    page = await visit(service, "token=ada&stream=team")
    await expect(page.locator(".session").last).to_have_text("The last")
    await expect(page.locator(".session")).to_have_count(500)
    await expect(page.locator(".note")).to_have_count(1)
    await expect(page.locator("#cost")).to_have_text("7 tokens")
