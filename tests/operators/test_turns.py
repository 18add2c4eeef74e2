import opencode_rx as oc
from opencode_rx import operators as op
from tests.recorded import of, through

ROOT, CHILD = oc.Scope("root", "root"), oc.Scope("child", "root", "call")
END = oc.TurnEnded(ROOT, None, "completed")


def message(scope, *blocks):
    return oc.AssistantMessage(scope, None, "message", None, blocks)


def call(scope, tokens, purpose="step"):
    return oc.UsageEvent(scope, None, "call", purpose, None, oc.Usage(tokens, 0))


def results(*events):
    return of(through(events, op.summarize_turns()), oc.Result)


def test_the_output_is_the_roots_last_message_with_text():
    said = [message(ROOT, oc.TextBlock(text, "part")) for text in ("first", "answer")]
    silent = message(ROOT, oc.ThinkingBlock("hm", "part")), message(CHILD, oc.TextBlock("child", "part"))
    assert [result.output for result in results(*said, *silent, END, END)] == ["answer", ""]


def test_usage_is_the_trees_since_the_last_result_and_context_is_the_roots():
    first, second = results(
        call(ROOT, 1), call(CHILD, 20), call(ROOT, 300, "title"), END, call(CHILD, 7), END
    )
    assert (first.usage.input_tokens, first.context_size, second.usage.input_tokens) == (321, 1, 7)


def test_todos_last_from_turn_to_turn():
    items = (oc.Todo("Write", "pending"),)
    plans = oc.TodoListUpdated(ROOT, None, items), oc.TodoListUpdated(CHILD, None, ())
    assert [result.todos for result in results(END, *plans, END, END)] == [None, items, items]
