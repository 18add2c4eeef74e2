"""A made-up month of a small team's sessions, so that the demo's overview has something to show."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta

from opencode_rx.events import types as ev
from opencode_rx.events.content import Failure, FileChange, Scope
from opencode_rx.events.times import to_millis
from opencode_rx.events.usage import Usage

_DOLLARS_A_TOKEN = {"demo/large": 6e-6, "demo/medium": 2e-6, "demo/small": 6e-7}
_ORIGINS = ("laptop", "desktop", "ci")
_TASKS = (  # the project, the prompt, the file, and its line before and after
    ("shop", "Round prices to whole cents", "prices.py", "return total", "return round(total, 2)"),
    ("shop", "Refuse an empty cart at checkout", "checkout.py", "if cart is None:", "if not cart:"),
    ("shop", "Show the newest orders first", "orders.py", "orders.sort()", "orders.sort(reverse=True)"),
    ("billing", "Use UTC for invoice dates", "invoice.py", "datetime.now()", "datetime.now(UTC)"),
    ("billing", "Give the bank's API a timeout", "bank.py", "post(url)", "post(url, timeout=10)"),
    ("search", "Ignore case in queries", "query.py", "text.split()", "text.casefold().split()"),
    ("search", "Fix the last page of results", "pages.py", "count // size", "ceil(count / size)"),
)


def made_up_sessions() -> Iterator[list[ev.Event]]:
    """Yields the events of each session, the oldest first."""
    chance = random.Random(0)
    now = datetime.now().astimezone()
    for days_ago in range(29, -1, -1):
        day = now - timedelta(days=days_ago)
        for number in range(chance.randint(0, 2) if day.weekday() > 4 else chance.randint(3, 8)):
            start = day - timedelta(minutes=chance.randint(10, 300))
            yield list(_session(f"demo_{days_ago}_{number}", to_millis(start), chance))


def _session(id: str, start: int, chance: random.Random) -> Iterator[ev.Event]:
    project, prompt, path, before, after = chance.choice(_TASKS)
    model = chance.choice(list(_DOLLARS_A_TOKEN))
    scope = Scope(id, id, None, chance.choice(_ORIGINS))
    fails = chance.random() < 0.1
    steps = [
        ("I will read the code first.", ("read", "read", path, before)),
        ("One line has to change.", ("edit", "write", path, "Edit applied.")),
        ("Now the tests.", ("shell", "shell", "pytest -q", "24 passed")),
        (f"Done: {path} is changed, and the tests pass.", None),
    ]
    yield ev.TurnStarted(scope, start, f"/projects/{project}", id)
    yield ev.UserMessage(scope, start, id, prompt)
    yield ev.Title(scope, start, prompt)

    time, spent = start, []
    for number, (text, call) in enumerate(steps[:1] if fails else steps):
        step, took = f"{id}_{number}", chance.randint(2000, 9000)
        tokens_in, tokens_out = chance.randint(20_000, 90_000), chance.randint(200, 2000)
        cost = (tokens_in + 5 * tokens_out) * _DOLLARS_A_TOKEN[model]
        spent.append(Usage(tokens_in, tokens_out, 0, 0, 0, cost, complete=True))
        yield ev.StepStarted(scope, time, step, model, "build")
        yield ev.TextDelta(scope, time, text, step, 0)
        time += took
        if call:
            tool, kind, target, output = call
            own = chance.randint(3000, 15_000) if kind == "shell" else chance.randint(10, 90)
            yield ev.ToolUse(scope, time, step, tool, {}, kind, target)
            time += own
            yield ev.ToolResult(scope, time, step, tool, output, False, duration_ms=own)
        yield ev.UsageEvent(scope, time, step, "step", model, spent[-1], "provider", duration_ms=took)

    patch = f"--- a/{path}\n+++ b/{path}\n@@ -12 +12 @@\n-    {before}\n+    {after}\n"
    yield ev.Result(
        scope,
        time,
        "failed" if fails else "completed",
        text,
        Usage.total(spent),
        error=Failure("provider", "The provider is overloaded.") if fails else None,
        turn_id=id,
        duration_ms=time - start,
        changes=() if fails else (FileChange(path, "modified", 1, 1, patch),),
    )
