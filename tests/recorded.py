"""The recordings of real servers, and ways to play bytes and events through operators."""

import json
from pathlib import Path

import reactivex as rx
from reactivex import operators as rxop

import opencode_rx as oc
from opencode_rx import operators as op

ROOT = Path(__file__).parent / "recordings"
NAMES = sorted(f"{path.parent.parent.name}/{path.parent.name}" for path in ROOT.glob("*/*/truth.json"))


def stream(name):
    return (ROOT / name / "stream.sse").read_bytes()


def truth(name):
    return json.loads((ROOT / name / "truth.json").read_text())


def through(items, *operators):
    return rx.from_iterable(items).pipe(*operators, rxop.to_list()).run()


def frames(name, origin=""):
    return through([stream(name)], oc.parse(origin))


def events(name):
    return through(frames(name), op.standard())


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def text(events, kind=oc.TextDelta, **having):
    chosen = (event for event in of(events, kind) if all(getattr(event, k) == v for k, v in having.items()))
    return "".join(event.text for event in chosen)
