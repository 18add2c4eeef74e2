"""The load: recorded turns under fresh ids, their texts lengthened until four frames in five are deltas."""

import json
import re
from collections import defaultdict
from pathlib import Path

from attrs import frozen

RECORDINGS = Path(__file__).parent.parent / "tests/recordings"
VERSIONS = {1: "1.19.5", 2: "2.2.5"}
TUNED = ("text", "tools", "todos", "subagent", "parallel-subagents")
UNTUNED = ("nested-subagent", "question", "permission-feedback", "compaction", "retry", "two-turns")
_ID = re.compile(rb"\b((?:ses|msg|prt|call|evt|per|que|frm)_[0-9A-Za-z]+)")


@frozen
class Load:
    frames: list[bytes]  # each with its `data: ` and its blank line
    results: int
    characters: int  # of text and reasoning


def load(major: int, size: int, scenarios: tuple[str, ...] = TUNED, at_once: int = 1) -> Load:
    """About `size` frames. The frames of `at_once` copies of the scenarios take turns, one by one."""
    folders = [RECORDINGS / VERSIONS[major] / name for name in scenarios]
    events = [event for folder in folders for event in _events(folder / "stream.sse")]
    deltas = sum(_part(event) is not None and "delta" in _body(event) for event in events)
    times = round(4 * (len(events) - deltas) / deltas)
    turns = b"".join(map(frame, _lengthened(events, times)))
    truths = [json.loads((folder / "truth.json").read_text()) for folder in folders]
    said = sum(len(s["text"] + s["reasoning"]) for truth in truths for s in truth["sessions"].values())
    rounds = max(size // turns.count(b"\n\n"), 1)
    copies = [_ID.sub(rb"\g<1>r%d" % number, turns).split(b"\n\n")[:-1] for number in range(rounds)]
    groups = (zip(*copies[start : start + at_once], strict=True) for start in range(0, rounds, at_once))
    frames = [each + b"\n\n" for group in groups for together in group for each in together]
    results = sum(len(truth.get("results", truth["turns"])) for truth in truths)
    return Load(frames, rounds * results, rounds * times * said)


def frame(event: dict) -> bytes:
    return b"data: %s\n\n" % json.dumps(event, ensure_ascii=False, separators=(",", ":")).encode()


def _events(path: Path) -> list[dict]:
    """Without what a server says once, as it starts."""
    events = [json.loads(line[6:]) for line in path.read_bytes().split(b"\n") if line.startswith(b"data: ")]
    return [
        event
        for event in events
        if re.match("session|message|permission|question|form|todo|shell", event["type"])
    ]


def _body(event: dict) -> dict:
    body = event.get("properties") or event["data"]
    return body.get("part", body)


def _part(event: dict) -> object:
    body = _body(event)
    if "ordinal" in body:
        return body["assistantMessageID"], event["type"].split(".")[1], body["ordinal"]
    return body.get("partID") or (body["id"] if body.get("type") in ("text", "reasoning") else None)


def _lengthened(events: list[dict], times: int):
    texts = defaultdict(str)
    for event in events:
        body, part = _body(event), _part(event)
        if part and "delta" in body:
            texts[part] += body["delta"] * times
            yield from [event] * times
        else:
            if part in texts and body.get("text"):
                body["text"] = texts[part]
            yield event
