import re

from opencode_rx.engine.turn import briefing
from tests.engine.support import ADA, turn


async def test_a_long_conversation_is_told_from_its_end_and_no_more_of_it_is_read():
    numbers = iter(range(9, -1, -1))

    async def turns():
        for n in numbers:
            yield f"question {n}", "x" * 50_000

    told = await briefing.conversation(turns())
    assert "left out" in told and told.index("question 7") < told.index("question 9")
    assert len(told) < briefing.HISTORY_LIMIT + 1000 and next(numbers) == 5


async def test_a_new_session_is_told_many_short_turns_in_order(fake, server, engine, monkeypatch):
    for n in range(40):
        await turn(engine, f"<{n}>", thread_id="long", create=True)
    told, run = [], server.run
    monkeypatch.setattr(server, "run", lambda text, **how: told.extend(how["context"]) or run(text, **how))
    await engine.result(ADA, (await engine.regenerate(ADA, "long")).id)

    assert re.findall(r"<(\d+)>", told[0]) == [str(n) for n in range(39)]
