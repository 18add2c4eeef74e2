import copy
import gc
import pickle

import attrs
import cattrs
import pytest

import opencode_rx as oc

ASK = oc.ApprovalRequested(oc.Scope("ses_1", "ses_1"), 1, "per_1", "shell", ("ls",))


def test_attrs_takes_an_event_for_one_of_its_own():
    assert attrs.has(oc.ApprovalRequested)
    assert attrs.evolve(ASK, time=2) == oc.ApprovalRequested(ASK.scope, 2, "per_1", "shell", ("ls",))
    assert attrs.asdict(ASK)["scope"]["session_id"] == "ses_1"
    assert cattrs.structure(cattrs.unstructure(ASK), oc.ApprovalRequested) == ASK


def test_each_class_has_its_own_fields_with_their_types_and_defaults():
    assert [field.name for field in attrs.fields(oc.BaseEvent)] == ["scope", "time"]
    fields = attrs.fields(oc.ApprovalRequested)
    assert (fields.action.type, fields.action.default) == (str, attrs.NOTHING)
    assert (fields.approver.default, fields.arguments.default) == (None, attrs.Factory(dict))


@pytest.mark.parametrize(
    ("value", "name"), [(ASK, "action"), (ASK.scope, "origin"), (oc.Usage(), "cost_usd")]
)
def test_no_field_can_be_set_or_deleted(value, name):
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        setattr(value, name, None)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        delattr(value, name)


def test_events_are_equal_by_class_and_fields_and_survive_a_copy():
    fields = ASK.scope, 1, "Hi", "prt_1", 0
    assert len({oc.TextDelta(*fields), oc.TextDelta(*fields), oc.Thinking(*fields)}) == 2
    assert pickle.loads(pickle.dumps(ASK)) == copy.deepcopy(ASK) == ASK


def test_a_subclass_needs_no_decorator():
    class Scored(oc.Title):
        score: int = 0

    assert attrs.evolve(Scored(ASK.scope, 1, "Hi"), score=2) == Scored(ASK.scope, 1, "Hi", score=2)


def test_the_garbage_collector_does_not_walk_events():
    assert not gc.is_tracked(ASK)
