"""The imitation is held against the recordings, so that it cannot drift into a protocol of its own."""

import json
from functools import cache
from itertools import groupby

import aiohttp
import pytest
from hypothesis import given

from opencode_rx.testing import Drop, FakeServer, Refusal, Step, Story, Tokens, recordings, tools
from tests.guarantees.support import frames_of
from tests.recorded import ROOT

VERSIONS = {1: "1.19.5", 2: "2.2.5"}
FREE_FORM = {"input", "answer", "questions", "todos"}  # the model's or the user's own


def body(frame):
    return frame.get("properties", frame.get("data"))


def kind(frame):
    """A frame's type, down to the role of its message, the type of its part, and their state."""
    data = body(frame)
    info, part = data.get("info", {}), data.get("part", {})
    done = "completed" in info.get("time", {}) or "end" in part.get("time", {})
    status = part.get("state", {}).get("status") or (
        frame["type"] == "session.status" and data["status"]["type"]
    )
    return " ".join(
        filter(None, [frame["type"], info.get("role"), part.get("type"), status, done and "done"])
    )


def shape(value, path=""):
    """The path and JSON type of every leaf."""
    if isinstance(value, dict):
        inside = ((key, item) for key, item in value.items() if key not in FREE_FORM or "tokens" in path)
        return {leaf for key, item in inside for leaf in shape(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {leaf for item in value for leaf in shape(item, f"{path}[]")}
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


@cache
def real_shapes(major):
    frames = [frame for folder in (ROOT / VERSIONS[major]).iterdir() for frame in frames_of(folder)]
    return {(kind(frame), leaf) for frame in frames for leaf in shape(frame)}


@pytest.mark.slow
@given(recordings())
def test_every_field_of_a_generated_frame_is_in_a_real_frame_of_its_kind(recording):
    generated = {(kind(frame), leaf) for frame in recording.frames for leaf in shape(frame)}
    # No recording aborts a 1.x tool. test_fake_server.py plays that on the real server.
    invented = {pair for pair in generated - real_shapes(recording.major) if "interrupted" not in pair[1][0]}
    assert not invented


def order(frames):
    """The kinds in order, without repeats, and without those whose place varies from run to run."""
    varies = (
        "session.updated",
        "session.diff",
        "message.updated user",
        "session.status busy",
        "session.usage",
    )
    varies += ("session.renamed", "session.instructions", "message.part.updated tool running")
    ours = ("session.", "message.", "permission.", "question.", "form.", "todo.")
    kinds = (kind(frame) for frame in frames if frame["type"].startswith(ours))
    return [name for name, _ in groupby(name for name in kinds if not name.startswith(varies))]


def story(*steps, **more):
    return Story([steps], **more)


SHELL, QUESTION = tools.shell("echo hi"), tools.question("Go on?", "Yes", "No")
CHILD = Step("Delegating.", tools.subagent("[[child]]"))
TWINS = {
    "text": story(Step("Hello there", reasoning="Let me see")),
    "retry": story(Step("It worked", fail=Refusal(429, times=1))),
    "provider-error": story(Step(fail=Refusal())),
    "abort": story("word " * 99, aborts={0: 20}),
    "question": story(Step("A question.", QUESTION), "Thanks."),
    "question-rejected": story(Step("A question.", QUESTION), choices=["stop"]),
    "permission-feedback": story(Step("A command.", SHELL), "Understood.", choices=["no"]),
    "subagent-permission": story(CHILD, "Done.", children={"[[child]]": [Step("A shell.", SHELL), "Done."]}),
    "abort-subagent": story(CHILD, children={"[[child]]": ["word " * 99]}, aborts={0: 40}),
    "compaction": story(Step("Filling.", tools.write("a", "b"), usage=Tokens(199_000)), "Carrying on."),
    "retry-mid-text": story(Step(["Before ", Drop(), "after"])),
}


@pytest.mark.parametrize(
    ("major", "name"),
    [(major, name) for major in VERSIONS for name in TWINS if (ROOT / VERSIONS[major] / name).exists()],
)
def test_each_session_of_a_story_has_the_frames_of_its_recorded_twin_in_their_order(major, name):
    def by_session(frames):
        owner = [body(frame).get("form", body(frame)).get("sessionID") for frame in frames]
        mine = lambda id: (frame for frame, its in zip(frames, owner, strict=True) if its == id)  # noqa: E731
        return [order(mine(id)) for id in dict.fromkeys(filter(None, owner))]

    real = frames_of(ROOT / VERSIONS[major] / name)
    assert by_session(TWINS[name].record(major).frames) == by_session(real)


def essence(value):
    """Without what is on no frame, or is read from a clock of its own."""
    if isinstance(value, dict):
        unseen = ("snapshot", "native", "cursor", "updated", "variant")
        return {key: essence(item) for key, item in value.items() if key not in unseen}
    return [essence(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "folder",
    [folder for version in VERSIONS.values() for folder in sorted((ROOT / version).iterdir())],
    ids=lambda f: f"{f.parent.name}/{f.name}",
)
async def test_a_recorded_stream_folds_into_the_rest_answers_recorded_after_it(folder):
    exchanges = [json.loads(line) for line in (folder / "http.jsonl").read_text().split("\n") if line]
    last_write = max(n for n, exchange in enumerate(exchanges) if exchange["method"] != "GET")
    async with FakeServer(int(folder.parent.name[0])) as fake, aiohttp.ClientSession(fake.url) as http:
        fake.publish(*frames_of(folder))
        assert exchanges[last_write + 1 :]
        for exchange in exchanges[last_write + 1 :]:
            async with http.get(exchange["path"]) as response:
                got, real = (
                    essence(await response.json()),
                    essence(exchange.get("response", exchange.get("body"))),
                )
            if "children" in exchange["path"] or "parentID" in exchange["path"]:  # in no promised order
                got, real = (
                    sorted(x["data"] if type(x) is dict else x, key=lambda s: s["id"]) for x in (got, real)
                )
            assert got == real, exchange["path"]
