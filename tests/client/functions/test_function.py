import functools
import threading
from typing import Annotated

import pydantic
import pytest

import opencode_rx as oc
from opencode_rx.client.functions.function import Function, ToolError, as_functions


class Order(pydantic.BaseModel):
    id: str
    cents: Annotated[int, pydantic.Field(gt=0)]


async def called(body, **arguments):
    function = Function.of(body)
    return await function.call(function.parse(arguments))


def test_the_signature_is_the_schema_and_the_docstring_the_description():
    def refund(order: Order, note: str = "") -> str:
        """Refunds an order."""

    function = Function.of(refund)
    assert (function.name, function.description) == ("refund", "Refunds an order.")
    assert function.schema["required"] == ["order"]
    assert function.schema["properties"]["order"]["properties"]["cents"]["exclusiveMinimum"] == 0
    with pytest.raises(ToolError, match=r"`order`: .*greater than 0.*unknown field `other`"):
        function.parse({"order": {"id": "A1", "cents": 0}, "other": 1})


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("as it is", "as it is"),
        (None, "null"),
        ([Order(id="A1", cents=5)], '[{"id":"A1","cents":5}]'),
        ({"range": range(2)}, '{"range":"range(0, 2)"}'),
        (["\ud83d"], "['\\ud83d']"),
    ],
)
async def test_whatever_a_function_returns_reaches_the_model(output, text):
    def give():
        return output

    assert await called(give) == text


async def test_a_plain_function_runs_in_a_thread_and_a_decorated_async_one_is_awaited():
    def in_main_thread() -> bool:
        return threading.current_thread() is threading.main_thread()

    async def double(number: int) -> int:
        return 2 * number

    assert await called(in_main_thread) == "false"
    assert await called(functools.wraps(double)(lambda **given: double(**given)), number=2) == "4"


async def test_the_model_cannot_change_what_a_partial_has_bound():
    def greet(name: str, tenant: str) -> str:
        return f"{name} of {tenant}"

    bound = functools.partial(greet, tenant="north")
    assert await called(bound, name="Ada") == "Ada of north"
    with pytest.raises(ToolError, match="unknown field `tenant`"):
        await called(bound, name="Ada", tenant="south")


def test_what_cannot_be_a_tool_is_refused():
    def untyped(order): ...

    def many(*orders: str): ...

    def bash(command: str): ...

    def unknown(order: "Missing"): ...  # noqa: F821

    def limited(count: int = pydantic.Field(gt=0)): ...

    def stream():
        yield

    def fine(): ...

    for given in (
        [untyped],
        [many],
        [bash],
        [unknown],
        [limited],
        [stream],
        [lambda: 1],
        [3],
        [fine, fine],
        fine,
    ):
        with pytest.raises(oc.OptionError):
            as_functions(given)
