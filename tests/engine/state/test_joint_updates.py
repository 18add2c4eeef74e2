import asyncio

from opencode_rx.engine.state.joint_updates import JointUpdates
from opencode_rx.engine.state.tables import Table


async def test_a_batch_is_judged_again_if_another_writer_gets_in_between(store):
    table = Table(store, "seats", list[str])

    def take(name):
        async def change(seats):
            if seats is None:
                await table.put(["other"], "row")
            if len(seats or ()) == 2:
                raise LookupError(name)
            return [*(seats or ()), name]

        return change

    batches = JointUpdates(table)
    first, second = await asyncio.gather(
        batches.update(take("first"), "row"), batches.update(take("second"), "row"), return_exceptions=True
    )
    assert first == await table.get("row") == ["other", "first"]
    assert second.args == ("second",)
