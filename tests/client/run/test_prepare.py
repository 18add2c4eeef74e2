"""What a prompt can carry, by what the model behind the real servers then receives."""

import asyncio
import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Site

import opencode_rx as oc
from opencode_rx.testing import Stall, Step, tools

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
PNG = base64.b64decode(PIXEL)


def steps(opencode):
    return [request for request in opencode.model.requests if request.purpose == "step"]


def received(opencode):
    return json.dumps(steps(opencode)[-1].body["messages"], ensure_ascii=False)


async def refusal(opencode, **options):
    result = await opencode.server.run("Hello", **options)
    assert (result.status, result.error.phase) == ("failed", "init")
    assert not opencode.model.requests
    return result.error


@pytest.mark.parametrize(
    "options", [{"model": "scripted/small"}, {"model": "small"}, {"model": "small", "provider": "scripted"}]
)
async def test_model_picks_the_model(opencode, options):
    events = [event async for event in opencode.server.run("Hello", **options)]
    assert steps(opencode)[0].model == "small" and events[0].model == "scripted/small"


@pytest.mark.parametrize("model", ["scripted/smal", "smal", "elsewhere/small"])
async def test_an_unknown_model_is_refused_with_near_matches_and_leaves_no_session(opencode, model):
    assert "Near matches: scripted/small" in (await refusal(opencode, model=model)).message
    assert (await opencode.server.run("Hello", model=model)).session_id is None


async def test_an_unknown_agent_is_refused_with_those_that_there_are(opencode):
    assert "plan" in (await refusal(opencode, agent="nobody")).message


async def test_an_unknown_session_is_refused(opencode):
    assert (await refusal(opencode, session="ses_nonesuch")).kind == "unknown_session"


async def test_a_session_goes_on_with_its_history_and_keeps_the_last_model_and_agent(opencode):
    session, used = None, []
    for prompt, options in {"One": {}, "Two": {"model": "small", "agent": "plan"}, "Three": {}}.items():
        events = [event async for event in opencode.server.run(prompt, session=session, **options)]
        used += [event.agent for event in events if isinstance(event, oc.StepStarted)]
        session = events[0].session_id
    assert used == ["build", "plan", "plan"]
    assert [request.model for request in steps(opencode)] == ["priced", "small", "small"]
    assert "One" in received(opencode)


async def test_title_names_the_session_and_saves_a_model_call(opencode):
    session = None
    for title in ("First", "Second"):
        session = (await opencode.server.run("Hello", title=title, session=session)).session_id
        assert (await opencode.server._project.client.info(session)).title == title
    assert steps(opencode) == opencode.model.requests


async def test_system_is_for_one_run(opencode):
    session = (await opencode.server.run("Hello", system="Speak like Ada.")).session_id
    assert "Speak like Ada." in steps(opencode)[-1].system
    await opencode.server.run("Hello", session=session, system="Speak like Bob.")
    assert "Speak like Bob." in received(opencode)
    await opencode.server.run("Hello", session=session)
    assert (
        "no longer applies" in received(opencode)
        if opencode.major == 2
        else "Speak like" not in received(opencode)
    )


async def test_context_goes_ahead_of_the_prompt_once_and_gets_no_reply(opencode):
    options = {"context": ["Fact one.", "Fact two."], "prompt_id": oc.new_prompt_id()}
    result = await opencode.server.run("The prompt.", **options)
    await opencode.server.run("The prompt.", session=result.session_id, **options)
    assert len(steps(opencode)) == 1
    assert "\n".join(steps(opencode)[0].texts("user")) == "Fact one.\nFact two.\nThe prompt."


async def test_context_can_be_added_between_runs(opencode):
    session = (await opencode.server.run("One", model="small")).session_id
    await opencode.server.session(session).add_context("A fact.")
    assert (await opencode.server.run("Two", session=session)).status == "completed"
    assert [request.texts("user") for request in steps(opencode)] == [["One"], ["One", "A fact.", "Two"]]
    assert steps(opencode)[-1].model == "small"


@pytest.mark.parametrize("calls", [(), (tools.shell("true"),)], ids=["last step", "earlier step"])
async def test_steering_joins_the_turn_under_its_options(opencode, calls):
    prompt = opencode.model.script(Step(["Wait", stall := Stall()], *calls), "Steered.")
    id = oc.new_prompt_id()
    run = opencode.server.run(
        prompt, model="small", system="Speak like Ada.", context="A fact.", prompt_id=id
    )
    await stall.reached()
    await run.steer("Turn left.")
    stall.release()
    assert (await run).output == "Steered."
    assert received(opencode).count("Turn left.") == received(opencode).count("A fact.") == 1
    assert steps(opencode)[-1].model == "small" and "Speak like Ada." in steps(opencode)[-1].system
    assert (await opencode.server.attach(run.session_id, after=id)).output == "Steered."
    with pytest.raises(oc.Error, match="ended"):
        await run.steer("Too late.")


async def test_files_come_from_paths_urls_and_bytes(opencode, tmp_path):
    async def serve(request):
        assert "Authorization" not in request.headers
        return web.Response(body=PNG)

    (app := web.Application()).router.add_get("/a.png", serve)
    (tmp_path / "no-suffix").write_bytes(PNG)
    (tmp_path / "notes é.txt").write_text("From a path: é %41")
    async with Site(app) as site:
        images = [PNG, tmp_path / "no-suffix", str(site.make_url("/a.png")), f"data:image/png;base64,{PIXEL}"]
        texts = [str(tmp_path / "notes é.txt"), oc.File(b"From bytes", "b.md")]
        assert (await opencode.server.run("Look", files=images + texts)).status == "completed"
    assert received(opencode).count(f"data:image/png;base64,{PIXEL}") == 4
    assert all(
        text in received(opencode) for text in ("From a path: é %41", "notes é.txt", "From bytes", "b.md")
    )


async def test_a_pdf_reaches_a_model_that_reads_it_and_is_refused_for_another(opencode):
    files = [oc.File(b"%PDF-1.4\n", "a.pdf")]
    if opencode.major == 1:  # the scripted model is declared with PDF input there alone
        await opencode.server.run("Look", files=files)
        assert "data:application/pdf;base64," in received(opencode)
    else:
        assert "takes no pdf" in (await refusal(opencode, files=files)).message


@pytest.mark.parametrize(
    ("file", "said"), [("nonesuch.png", "no file"), (b"PK\x03\x04\0\xff", "not Unicode")]
)
async def test_a_file_that_cannot_be_sent_is_refused(opencode, file, said):
    assert said in (await refusal(opencode, files=[file])).message


async def test_a_dollar_limit_on_a_model_with_no_price_is_refused(opencode):
    assert "needs a price" in (await refusal(opencode, model="unpriced", max_cost_usd=1)).message


async def test_price_fills_in_or_replaces_opencodes_cost(opencode):
    table = dict.fromkeys(["scripted/priced", "scripted/unpriced"], oc.Rate(1, 20))
    runs = [
        opencode.server.run("Hello", title="t", model=model, price=price)
        for price in (None, oc.Prices(table), oc.Prices(table, prefer=True))
        for model in table
    ]
    costs = [result.usage.cost_usd for result in await asyncio.gather(*runs)]
    assert costs == pytest.approx([0.00375, None, 0.00375, 0.002, 0.002, 0.002])
