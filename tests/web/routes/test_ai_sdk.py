"""The `ai` package's own chat client on our routes."""

import json

import pytest

from opencode_rx.testing import Refusal, Stall, Step, tools
from tests.web.service import chat


def parts(outcome, kind):
    return [part for part in outcome["messages"][-1]["parts"] if part["type"] == kind]


def said(outcome):
    return ["".join(p["text"] for p in m["parts"] if p["type"] == "text") for m in outcome["messages"]]


def submission(text, id="m1", **more):
    return {
        "id": "chat",
        "messages": [{"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}],
        **more,
    }


@pytest.mark.registry
async def test_an_approval_goes_round_and_the_chat_goes_on(real, opencode):
    first = Step("Writing. ", tools.todos({"Write": "in_progress"}), reasoning="Think.")
    prompt = opencode.model.script(first, Step("", tools.shell("echo hi | tee made.txt")), "Done <b>✓</b>")
    outcome = await chat("ai_sdk", real.ada, "Hello", prompt)
    assert said(outcome) == ["Hello", "This is a scripted reply.", prompt, "Writing. Done <b>✓</b>"]
    assert (opencode.directory / "made.txt").read_text() == "hi\n"
    [asked], [_, call] = outcome["asked"], parts(outcome, "dynamic-tool")
    assert (asked["toolCallId"], asked["input"]) == (
        call["toolCallId"],
        {"command": "echo hi | tee made.txt"},
    )
    assert (call["state"], call["output"].strip(), call["approval"]["approved"]) == (
        "output-available",
        "hi",
        True,
    )
    assert [part["text"] for part in parts(outcome, "reasoning")] == ["Think."]
    assert parts(outcome, "data-todos")[0]["data"]["items"][0]["content"] == "Write"
    runs = (await real.ada.ok("GET", "/threads/chat"))["runs"]
    assert [run["id"] for run in runs] == [message["id"] for message in outcome["messages"][1::2]]
    assert outcome["messages"][-1]["metadata"]["usage"] == runs[-1]["usage"]


@pytest.mark.registry
async def test_the_react_hook_shows_a_turn_through_an_approval_a_subagent_and_a_question(service, fake):
    steps = (
        Step("One. ", tools.shell("echo 1"), reasoning="Think."),
        Step("Two. ", tools.subagent(fake.script(Step("", tools.shell("echo 2")), "Child done."))),
        Step("", tools.question("Colour?", "Red"), tools.todos({"Ask": "completed"})),
        "Three.",
    )
    prompt = fake.script(*steps)
    outcome = await chat("ai_sdk", service.ada, prompt, react=True, answers={"q0": "Red"})
    assert (said(outcome), outcome["error"], len(outcome["asked"])) == ([prompt, "One. Two. Three."], None, 3)
    assert {call["state"] for call in parts(outcome, "dynamic-tool")} == {"output-available"}


@pytest.mark.registry
@pytest.mark.parametrize(("approve", "state"), [(True, "output-available"), (False, "output-denied")])
async def test_the_react_hook_decides_an_approval_of_a_real_turn(real, opencode, approve, state):
    prompt = opencode.model.script(Step("", tools.shell("touch made.txt")), "Very well.")
    outcome = await chat("ai_sdk", real.ada, prompt, react=True, approve=approve, reason="Because")
    assert ([call["state"] for call in parts(outcome, "dynamic-tool")], said(outcome)[-1]) == (
        [state],
        "Very well.",
    )
    assert (opencode.directory / "made.txt").exists() == approve


@pytest.mark.registry
async def test_a_refusal_reaches_the_model_and_the_command_never_runs(real, opencode):
    prompt = opencode.model.script(Step("", tools.shell("touch made.txt")), "Very well.")
    outcome = await chat("ai_sdk", real.ada, prompt, approve=False, reason="Not on Fridays")
    assert [call["state"] for call in parts(outcome, "dynamic-tool")] == ["output-denied"]
    assert "Not on Fridays" in opencode.model.requests[-1].last
    assert not (opencode.directory / "made.txt").exists()


@pytest.mark.registry
async def test_parallel_calls_each_get_their_approval(real, opencode):
    prompt = opencode.model.script(Step("", tools.shell("touch a"), tools.shell("touch b")), "All done.")
    outcome = await chat("ai_sdk", real.ada, prompt)
    assert sorted(asked["input"]["command"] for asked in outcome["asked"]) == ["touch a", "touch b"]
    assert {path.name for path in opencode.directory.iterdir()} >= {"a", "b"}


@pytest.mark.registry
@pytest.mark.parametrize("major", [2])  # on 1.x, only a server launched with the rules may delegate
async def test_a_subagent_gets_its_approval(real, opencode):
    child = opencode.model.script(Step("", tools.shell("touch c")), "Child done.")
    outcome = await chat(
        "ai_sdk", real.ada, opencode.model.script(Step("", tools.subagent(child)), "All done.")
    )
    assert (len(outcome["asked"]), said(outcome)[-1]) == (1, "All done.")
    assert (opencode.directory / "c").exists()
    assert [part["data"]["status"] for part in parts(outcome, "data-subagent")] == ["completed"]


@pytest.mark.registry
async def test_a_question_is_a_tool_that_the_client_answers(real, opencode):
    prompt = opencode.model.script(Step("", tools.question("Colour?", "Red", "Blue")), "Noted.")
    outcome = await chat("ai_sdk", real.ada, prompt, answers={"q0": "Blue"})
    assert outcome["asked"][0]["input"]["questions"][0]["text"] == "Colour?"
    assert "Blue" in opencode.model.requests[-1].last
    assert (said(outcome)[-1], outcome["requests"]) == ("Noted.", 2)


@pytest.mark.registry
async def test_regenerate_replaces_the_last_answer_and_a_file_reaches_the_model(real, opencode):
    replies = iter(["First try.", "Second try."])
    opencode.model.unscripted = lambda request: next(replies)
    file = {
        "type": "file",
        "mediaType": "text/plain",
        "filename": "a.txt",
        "url": "data:text/plain;base64,a2l3aQ==",
    }
    outcome = await chat("ai_sdk", real.ada, {"text": "Read it", "files": [file]}, "/regenerate")
    assert said(outcome) == ["Read it", "Second try."]
    assert "kiwi" in json.dumps(opencode.model.requests[-1].body)


@pytest.mark.registry
async def test_a_question_can_be_skipped(service, fake):
    prompt = fake.script(Step("", tools.question("Colour?", "Red")), "Fine.")
    outcome = await chat("ai_sdk", service.ada, prompt, answers=None)
    assert parts(outcome, "dynamic-tool")[-1]["errorText"] == "skipped"


@pytest.mark.registry
async def test_a_reloaded_chat_resumes_at_the_open_approval(service, fake):
    steps = Step("One. ", tools.shell("echo 1")), Step("Two. ", tools.shell("echo 2")), "Three."
    stream = await service.ada.send(fake.script(*steps))
    await service.ada.decide("approve", stream, await stream.until("approval_requested"))
    await stream.until("approval_requested")
    outcome = await chat("ai_sdk", service.ada, "/resume", thread=stream.thread)
    assert said(outcome) == ["One. Two. Three."]
    assert [asked["input"] for asked in outcome["asked"]] == [{"command": "echo 2"}]
    assert (await chat("ai_sdk", service.ada, "/resume", thread=stream.thread))["messages"] == []


@pytest.mark.registry
async def test_a_failed_turn_is_the_chats_error(service, fake):
    outcome = await chat("ai_sdk", service.ada, fake.script(Step(fail=Refusal(400, "No such model"))))
    assert "No such model" in outcome["error"]


@pytest.mark.registry
async def test_a_new_message_ends_the_turn_that_the_client_left(service, fake):
    left = await service.ada.open("POST", "/ai-sdk", submission(fake.script(Step(["Hm", Stall()]))))
    assert left.response.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert said(await chat("ai_sdk", service.ada, fake.script("New.")))[-1] == "New."
    assert (await left.response.read()).endswith(b'data: {"type":"abort"}\n\ndata: [DONE]\n\n')


async def test_a_message_that_is_posted_twice_is_sent_once(service):
    for _ in range(2):
        await (await service.ada.open("POST", "/ai-sdk", submission("Hello"))).response.read()
    assert len((await service.ada.ok("GET", "/threads/chat"))["runs"]) == 1
    assert await service.ada.refusal("POST", "/ai-sdk", submission("Edited")) == (409, "run_id_reused")


async def test_regenerate_sends_a_message_that_never_arrived_and_refuses_an_earlier_one(service):
    for id, text in enumerate(["One", "Two"]):
        retry = submission(text, str(id), trigger="regenerate-message")
        await (await service.ada.open("POST", "/ai-sdk", retry)).response.read()
    assert [run["message"] for run in (await service.ada.ok("GET", "/threads/chat"))["runs"]] == [
        "One",
        "Two",
    ]
    earlier = submission("One", "0", trigger="regenerate-message")
    assert await service.ada.refusal("POST", "/ai-sdk", earlier) == (400, "invalid")


async def test_a_retry_of_words_that_were_sent_before_replaces_no_answer(service):
    first = await service.ada.open("POST", "/ai-sdk", submission("Go on"))
    await first.response.read()
    retry = submission("Go on", "m2", trigger="regenerate-message")
    retry["messages"].insert(0, {"id": first.run, "role": "assistant", "parts": []})
    second = await service.ada.open("POST", "/ai-sdk", retry)
    runs = (await service.ada.ok("GET", "/threads/chat"))["runs"]
    assert [run["id"] for run in runs] == [first.run, second.run]


async def test_regenerate_after_stop_takes_the_place_of_the_turn_that_still_runs(service, fake):
    fake.answer(Step(["Hm", Stall()]))
    left = await service.ada.open("POST", "/ai-sdk", submission("Hello"))
    await left.response.content.readuntil(b"text-delta")
    left.response.close()
    fake.answer(Step("Better."))
    again = await service.ada.open("POST", "/ai-sdk", submission("Hello", trigger="regenerate-message"))
    await again.response.read()
    assert [run["reply"] for run in (await service.ada.ok("GET", "/threads/chat"))["runs"]] == ["Better."]


@pytest.mark.parametrize(
    "messages",
    [
        [],
        ["Hello"],
        [{"role": "system", "parts": []}],
        [{"role": "user", "parts": [{"type": "file", "url": "a.txt"}]}],
    ],
)
async def test_messages_that_hold_nothing_to_send_are_refused(service, messages):
    assert await service.ada.refusal("POST", "/ai-sdk", {"id": "chat", "messages": messages}) == (
        400,
        "invalid",
    )
