"""The overview and the view of one session, as a lead uses them."""

import time

import pytest
from playwright.async_api import expect

import opencode_rx as oc
from opencode_rx.engine import Engine, Host
from opencode_rx.testing import Step, tools
from tests.web.service import serving
from tests.web.static.page import MARKUP, PHONE, button, ended

DAY = 86_400_000


def turn(
    id, title, *, days_ago=0, cost=0.25, model="acme/large", project="shop", status="completed", number=0
):
    scope, turn_id = oc.Scope(id, id, None, f"{project}-machine"), f"{id}-{number}"
    when = int(time.time() * 1000) - days_ago * DAY
    usage = oc.Usage(1000, 0, 0, 0, 0, cost, complete=cost is not None)
    events = [
        oc.TurnStarted(scope, when, f"/projects/{project}", turn_id),
        oc.UserMessage(scope, when, turn_id, f"Prompt {number}"),
        oc.Title(scope, when, title),
        oc.UsageEvent(scope, when, turn_id, "step", model, usage),
    ]
    if status == "waiting":
        return [*events, oc.ApprovalRequested(scope, when, "ask", "shell", ("ls",))]
    return [*events, oc.Result(scope, when, status, usage=usage, turn_id=turn_id)]


@pytest.fixture
async def service(store):
    sessions = [
        turn("a", "Old work", days_ago=40, cost=8.0),
        turn("b", "Broken build", days_ago=0, cost=2.0, project="billing", status="failed"),
        turn("c", "Local model", days_ago=2, cost=None, model="local/tiny"),
        turn("d", MARKUP, days_ago=1, cost=1.0, status="waiting"),
    ]
    for events in sessions:
        await store.append(events[0].session_id, events)
    async with serving(store, may_view=lambda actor: True) as service:
        yield service


async def titled(page, *titles):
    await expect(page.locator("td.col-title")).to_have_text(list(titles))


async def test_the_chart_follows_the_period_and_the_split_and_unknown_is_never_free(service, visit):
    page = await visit(service)
    await expect(page.locator(".bars > li")).to_have_count(30)
    await expect(page.locator(".legend .aside")).to_have_text(
        ["$3.00 · 2K tokens", "cost unknown · 1K tokens"]
    )
    await expect(page.locator(".bars .unpriced")).to_have_count(1)
    await expect(page.locator("#cost")).to_have_text("30 days: 3K tokens · ≥ $3.00")
    tall, short = [
        (await bar.bounding_box())["height"] for bar in await page.locator(".bars .series-0").all()
    ][::-1]
    assert tall == pytest.approx(2 * short, abs=1)

    await page.get_by_label("Period").select_option("all")
    await page.get_by_label("Split").select_option("project")
    await page.reload()
    await expect(page.locator(".legend .label")).to_have_text(["/projects/shop", "/projects/billing"])
    await expect(page.locator(".legend .aside").first).to_have_text("≥ $9.00 · 3K tokens")


async def test_sessions_are_marked_sorted_filtered_and_searched(service, visit):
    page = await visit(service)
    await titled(page, "Broken build", MARKUP, "Local model", "Old work")
    await expect(page.locator("td.col-status")).to_have_text(["Failed", "Waiting", "Completed", "Completed"])
    await button(page.locator("thead"), "Cost").click()
    await expect(page.locator("td.col-cost")).to_have_text(["$8.00", "$2.00", "$1.00", "cost unknown"])
    await button(page, "billing").click()
    await titled(page, "Broken build")
    await button(page, "Show every project").click()
    await page.get_by_label("Search sessions").fill("LOCAL")
    await titled(page, "Local model")
    await page.get_by_label("Search sessions").fill("")
    await button(page, "1 session waiting for a person").click()
    await titled(page, MARKUP)


async def test_every_session_is_within_reach_and_new_ones_appear(service, store, visit):
    for number in range(60):
        await store.append("many", turn(f"many-{number}", f"Task {number}", days_ago=3))
    page = await visit(service, **PHONE)
    await button(page, "Show more").click()
    await expect(page.locator("td.col-title").last).to_have_text("Old work")
    await store.append("new", turn("new", "Just begun"))
    await expect(page.locator("td.col-title").first).to_have_text("Just begun")
    assert await page.evaluate("scroller.scrollWidth <= scroller.clientWidth")


async def test_a_long_session_has_its_whole_cost_its_first_turn_and_its_next(service, store, visit):
    for number in range(60):
        await store.append("long", turn("long", "Long", number=number))
    page = await visit(service)
    await page.get_by_role("link", name="Long").click()
    await expect(page.locator("#cost")).to_have_text("60K tokens · $15.00")
    await button(page, "Show earlier turns").click()
    await expect(page.locator(".prompt").first).to_have_text("Prompt 0")
    await store.append("long", turn("long", "Long", number=60))
    await ended(page, count=61)


def story(number):
    """Returns a turn's start, the guessed ending of a reader that lost it, and its true rest."""
    scope, id, when = oc.Scope("s", "s"), f"turn-{number}", number * 1000
    start = [oc.TurnStarted(scope, when, None, id), oc.UserMessage(scope, when, id, f"Prompt {number}")]
    guess = [oc.Result(scope, when + 1, "failed", error=oc.Failure("server_gone", "Lost"), turn_id=id)]
    rest = [
        oc.StepStarted(scope, when + 2, id, None, None),
        oc.TextDelta(scope, when + 2, f"Reply {number}", id, 0),
        oc.AssistantMessage(scope, when + 3, id, None, ()),
        oc.Result(scope, when + 3, "completed", turn_id=id),
    ]
    return start, guess, rest


@pytest.mark.parametrize("live", [False, True])
async def test_turns_stand_in_order_of_time_once_each_and_with_their_true_ending(service, store, visit, live):
    (old, _, old_rest), (lost, guess, found), (new, _, new_rest) = map(story, [1, 2, 3])
    await store.append("team", [*lost, *guess, *new])
    page = await visit(service, "token=ada&session=s")
    await ended(page, "failed")
    await store.append("team", [*old, *old_rest, *found, *new_rest])
    await store.append("another", [*old, *old_rest])
    await store.append("another", story(4)[0] + story(4)[2])
    if not live:
        await page.reload()
    await expect(page.locator(".prompt")).to_have_text([f"Prompt {number}" for number in (1, 2, 3, 4)])
    await ended(page, count=4)
    for number, shown in enumerate(await page.locator(".turn").all(), 1):
        await expect(shown.locator(".text")).to_have_text([f"Reply {number}"])
    await expect(page.locator(".failure")).to_have_count(0)


async def test_a_real_turn_has_a_timeline_of_its_steps_tools_and_subagents(opencode, store, visit):
    child = opencode.model.script(Step("", tools.shell("sleep 0.3")), "Slept")
    prompt = opencode.model.script(Step("", tools.subagent(child, description="Rest")), "Done")
    async with (
        Engine(store, Host(opencode.server, permissions={"shell": "allow"})) as engine,
        serving(engine, may_view=lambda actor: True) as service,
    ):
        await (await service.bob.send(prompt)).result()
        page = await visit(service, "token=ada&sessions")
        await page.locator("td.col-title a").click()
        await ended(page)
        await page.get_by_text("4 steps · 1 tool call · 1 subagent").click()
        bars = page.locator(".timeline .bar")
        await expect(bars).to_have_count(6)
        kinds = [
            name.removeprefix("bar of-")
            for name in await bars.evaluate_all("all => all.map(b => b.className)")
        ]
        assert kinds == ["step", "subagent", "step", "tool", "step", "step"]
        subagent, tool = await bars.nth(1).bounding_box(), await bars.nth(3).bounding_box()
        assert subagent["x"] <= tool["x"] and 2 < tool["width"] < subagent["width"]
