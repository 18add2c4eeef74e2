import pytest

from opencode_rx.client.functions.answers import read_answer
from opencode_rx.client.functions.shapes import shape_of

SHAPE = shape_of(dict[str, str])


@pytest.mark.parametrize(
    "text",
    [
        ' {"fix": "```py\\nx\\n```"}\n',
        'Here it is:\n```json\n{"fix": "```py\\nx\\n```"}\n```\nDone.',
        'I ran\r\n```sh\r\nls\r\n```\r\nand got\r\n```\r\n{"fix": "```py\\nx\\n```"}\r\n```',
    ],
)
def test_an_answer_is_the_whole_message_or_its_last_code_block(text):
    assert read_answer(text, SHAPE) == {"fix": "```py\nx\n```"}


@pytest.mark.parametrize(
    "text", ["", "It is fixed.", '{"fix": 1}', '{"fix": "a"} {"fix": "b"}', "[" * 5000], ids=len
)
def test_anything_else_is_wrong(text):
    with pytest.raises(ValueError):
        read_answer(text, SHAPE)
