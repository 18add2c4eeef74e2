import pytest

from opencode_rx import Choice, Question
from opencode_rx.engine import Invalid, checks

COLOURS = (Choice("red", "Red"), Choice("blue", "Blue"))
CLOSED = {"options": COLOURS, "custom": False}


@pytest.mark.parametrize(
    ("shape", "good", "bad"),
    [
        ({"kind": "text"}, ["", "anything"], [1, ["a"], "\ud83d"]),
        ({"kind": "text", "required": True}, ["a"], ["", None]),
        ({"kind": "choice", "options": COLOURS}, ["red", "mauve"], [["red"]]),
        ({"kind": "choice", **CLOSED}, ["red"], ["Red", "mauve"]),
        ({"kind": "choices", **CLOSED}, [[], ["red", "blue"]], ["red", ["mauve"], [1], [["red"]]]),
        ({"kind": "number", "minimum": 0, "maximum": 1}, [0, 0.5, 1], [-0.1, 2, "1", True, float("nan")]),
        ({"kind": "integer", "required": True}, [0, -3], [1.5, False, 10**400]),
        ({"kind": "boolean", "required": True}, [True, False], [0, "true", None]),
    ],
)
def test_an_answer_must_fit_its_question(shape, good, bad):
    form = [Question("q", "?", **shape)]
    for answer in good:
        assert checks.answers(form, {"q": answer}) == {"q": answer}
    for answer in bad:
        with pytest.raises(Invalid, match="The answer to q"):
            checks.answers(form, {"q": answer})


def test_a_question_that_is_left_out_takes_its_default():
    form = [Question("a", "?", "integer", default=3, required=True), Question("b", "?")]
    assert checks.answers(form, {}) == {"a": 3}


@pytest.mark.parametrize("answers", [{"other": "x"}, ["x"], None])
def test_answers_are_by_the_ids_of_the_form(answers):
    with pytest.raises(Invalid):
        checks.answers([Question("q", "?")], answers)
