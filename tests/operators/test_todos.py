import opencode_rx as oc
from opencode_rx import operators as op
from tests.recorded import through

SCOPE, ITEMS = oc.Scope("one", "one"), (oc.Todo("Write", "pending"),)


def test_only_a_change_passes_and_emptying_is_one():
    lists = [oc.TodoListUpdated(SCOPE, None, items) for items in (ITEMS, ITEMS, (), ())]
    other = oc.TodoListUpdated(oc.Scope("two", "two"), None, ())
    assert through([*lists, other], op.snapshot_todos()) == [lists[0], lists[2], other]


def test_the_message_that_changed_the_list_shows_it():
    message = oc.AssistantMessage(SCOPE, None, "message", None, ())
    _, first, second = through(
        [oc.TodoListUpdated(SCOPE, None, ITEMS), message, message], op.snapshot_todos()
    )
    assert (first.blocks, second.blocks) == ((oc.TodoListBlock(ITEMS),), ())
