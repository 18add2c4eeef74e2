"""What the engine's tests do again and again."""

import asyncio
from contextlib import aclosing

import opencode_rx as oc
from opencode_rx.engine import Actor, Host
from opencode_rx.testing import Step, tools

ADA, BOB = Actor("ada"), Actor("bob")


async def log(engine, run, actor=ADA):
    """All of the run's events, once it has ended."""
    entries = [entry async for page in await engine.follow(actor, run.id) for entry in page]
    assert [entry.seq for entry in entries] == list(range(1, len(entries) + 1))
    assert [entry.seq for entry in entries if isinstance(entry.event, oc.Result)] == [len(entries)]
    return [entry.event for entry in entries]


async def nth(engine, run, kind, n=1, actor=ADA):
    """Waits for the run's nth event of that kind."""
    seen = []
    async with aclosing(await engine.follow(actor, run.id)) as pages:
        async for page in pages:
            seen += [entry.event for entry in page]
            if len(found := of(seen, kind)) >= n:
                return found[n - 1]
    raise AssertionError(f"The run ended without it: {[event.type for event in seen]}, {seen[-1]}")


async def turn(engine, message, actor=ADA, **how):
    """Sends, and returns the run once it has ended."""
    run = await engine.send(actor, message, **how)
    await engine.result(actor, run.id)
    return await engine.run(actor, run.id)


def of(events, kind):
    return [event for event in events if isinstance(event, kind)]


def text(events):
    return "".join(event.text for event in of(events, oc.TextDelta) if not event.subagent_task_id)


def decisions(events):
    return [
        (event.decision, event.decided_by) for event in of(events, oc.ApprovalSettled | oc.UserInputSettled)
    ]


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (found := await condition()):
            await asyncio.sleep(0.02)
    return found


async def assert_exact_ledger(engine, model, actor=ADA):
    rows, spent = await engine.ledger(actor), model.spent()
    total = oc.Usage.total(row.usage for row in rows)
    assert (total.input_tokens, total.output_tokens) == (spent.input_tokens, spent.output_tokens)
    assert round(total.cost_usd, 9) == round(spent.cost_usd, 9)
    assert len(rows) == len([reply for reply in model.ledger if reply.finished])


def policy(server, decide):
    """A host whose policy is the function `decide`."""

    class Policed(Host):
        async def policy(self, turn, request):
            return decide(request)

    return Policed(server)


def shell(scripts, *commands):
    """A prompt that runs these commands, one after another."""
    return scripts.script(*[Step("", tools.shell(command)) for command in commands], "Done.")
