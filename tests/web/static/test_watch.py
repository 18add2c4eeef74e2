"""A stream that something else writes, on the page."""

from playwright.async_api import expect
from reactivex import operators as ops

import opencode_rx as oc
from opencode_rx import operators as op, sinks
from tests.programs import CHECKOUT
from tests.web.static.page import button, ended, replies, watching

A, B = oc.Scope("a", "a"), oc.Scope("b", "b")


def spent(scope, call, tokens, cost, time=1):
    usage = oc.Usage(tokens, 0, cost_usd=cost, complete=cost is not None)
    return oc.UsageEvent(scope, time, call, "step", None, usage)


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


async def test_a_stream_loads_once_it_exists_even_if_its_first_requests_fail(service, store, visit):
    page = await visit(service)
    for requests in "**/streams?*", "**/streams/follow?*":
        await page.route(requests, lambda route: route.abort(), times=1)
    await page.goto(f"{service.url}/#stream=team")
    await expect(page.get_by_text("no such stream yet")).to_be_visible()
    await store.append("team", [oc.TurnStarted(A, 1), oc.UserMessage(A, 1, "m", "Fix it")])
    await expect(page.locator(".prompt")).to_have_text("Fix it")


async def test_each_turn_has_its_own_todos_ending_and_cost(service, store, visit):
    done = spent(A, "2", 20, 0.02, time=2)
    page = await watching(
        visit,
        service,
        *(oc.TurnStarted(A, 1), oc.TurnStarted(B, 1), spent(A, "1", 10, 0.01)),
        oc.TodoListUpdated(B, 1, (oc.Todo("Of the second session", "pending"),)),
        *(oc.TurnStarted(A, 2), done, done, oc.Result(A, 3, "completed", usage=done.usage, duration_ms=3700)),
        oc.Result(B, 3, "aborted", usage=spent(B, "3", 30, None).usage),
    )
    status = page.locator(".status")
    await expect(status).to_contain_text(["No ending was recorded", "Stopped", "Completed"])
    await expect(status).to_contain_text(
        ["$0.0100", "30 tokens · cost unknown", "3.7 s · 20 tokens · $0.0200"]
    )
    assert [await turn.locator(".todos").is_visible() for turn in await page.locator(".turn").all()] == [
        False,
        True,
        False,
    ]
    await expect(page.locator("#cost")).to_have_text("30 tokens · $0.0300")


async def test_every_turn_of_a_long_stream_can_be_reached_and_a_partial_total_says_so(service, visit):
    events = []
    for number in range(120):
        events += [
            oc.TurnStarted(A, 1),
            oc.UserMessage(A, 1, "m", str(number)),
            spent(A, str(number), 1, 0.01),
        ]
        events += [oc.StepStarted(A, 1, "m", None, None)] * 197
    page = await watching(visit, service, *events)
    await expect(page.locator(".turn")).to_have_count(50)
    await expect(page.locator("#cost")).to_have_text("100 tokens · $1.00, not counting 4,000 earlier events")
    for shown in 100, 120:
        await button(page, "Show earlier turns").click()
        await expect(page.locator(".turn")).to_have_count(shown)
    await expect(page.locator(".prompt").first).to_have_text("0")
    await expect(page.locator("#cost")).to_have_text("120 tokens · $1.20")
    await expect(button(page, "Show earlier turns")).to_be_hidden()


async def test_a_commands_output_is_shown_while_it_runs_and_in_its_colours(service, store, visit):
    output = "10%\r100%\n\x1b[1;31mFAILED\x1b[0m \x1b]0;title\x07\x1b[38;5;31mtest\x1b[K"
    use = oc.ToolUse(A, 1, "call", "shell", {"command": "pytest"})
    page = await watching(visit, service, use, oc.ToolOutput(A, 1, "call", "shell", output))
    await expect(page.locator(".live")).to_have_text("100%\nFAILED test")
    await store.append("team", [oc.ToolResult(A, 2, "call", "shell", output, False, 1, duration_ms=61_000)])
    await expect(page.locator(".live")).to_be_hidden()
    await page.get_by_text("exit 1 · 1 min 1 s").click()
    await expect(page.locator(".tool .output .red")).to_have_text(["FAILED"])


async def test_a_turns_changed_files_unfold_to_their_diffs_however_long(service, visit):
    patch = "--- a\n+++ b\n@@ -7,2 +7,2501 @@\n same\n--- a comment\n" + "+new\n" * 2500
    changes = oc.FileChange("a.sql", "modified", 2500, 1, patch), oc.FileChange("b.png", "added")
    page = await watching(visit, service, oc.Result(A, 1, "completed", changes=changes))
    await expect(page.locator(".file summary")).to_have_text(["a.sql+2500\N{MINUS SIGN}1", "b.pngnew file"])
    await page.get_by_text("a.sql").click()
    await button(page, "Show 502 more lines").click()
    await expect(page.locator("del")).to_have_text(["8--- a comment"])
    await expect(page.locator("ins")).to_have_count(2500)


async def test_the_navigation_lists_a_few_streams_and_more_when_asked(service, store, visit):
    for number in range(30):
        await store.append(f"ses_{number}", [oc.TurnStarted(A, 1)])
    page = await visit(service)
    await expect(page.locator("#streams li")).to_have_count(20)
    await button(page, "Show more").click()
    await expect(page.locator("#streams li")).to_have_count(30)
    await expect(button(page, "Show more")).to_be_hidden()


async def test_a_turn_that_is_open_when_its_stream_ends_no_longer_looks_at_work(service, store, visit):
    page = await watching(visit, service, oc.TurnStarted(A, 1), oc.ToolUse(A, 1, "call", "read", {}))
    await expect(page.locator(".status")).to_have_text("Working")
    await store.append("team", [], end=True)
    await expect(page.locator(".status")).to_contain_text("No ending was recorded")
    await expect(page.get_by_role("img", name="running")).to_have_count(0)
