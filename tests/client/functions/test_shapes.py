import dataclasses
import datetime
import socket
from pathlib import Path
from typing import Annotated, Literal, TypedDict

import attrs
import jsonschema
import pydantic
import pytest

import opencode_rx as oc
from opencode_rx.client.functions.shapes import shape_of, to_json


class Line(pydantic.BaseModel):
    number: int = pydantic.Field(gt=0)


class Finding(pydantic.BaseModel):
    lines: list[Line]


@dataclasses.dataclass
class AsDataclass:
    ok: bool
    finding: Finding | None


@attrs.frozen
class AsAttrs:
    ok: bool
    finding: Finding | None


class AsTypedDict(TypedDict):
    ok: bool
    finding: Finding | None


class AsModel(pydantic.BaseModel):
    ok: bool
    finding: Finding | None


GOOD = {"ok": True, "finding": {"lines": [{"number": 3}]}}


@pytest.mark.parametrize("kind", [AsDataclass, AsAttrs, AsTypedDict, AsModel])
def test_each_kind_of_class_gives_a_schema_and_a_check_that_agree(kind):
    shape = shape_of(kind)
    assert shape.parse(GOOD) == kind(ok=True, finding=Finding(lines=[Line(number=3)]))
    assert to_json(shape.parse(GOOD)) == GOOD
    for checked in shape, shape_of(shape.schema):
        checked.parse(GOOD)
        with pytest.raises(ValueError, match="ok"):
            checked.parse({"finding": None})
        with pytest.raises(ValueError):
            checked.parse({"ok": True, "finding": {"lines": [{"number": 0}]}})


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (int, 3, "3"),
        (list[Line], [{"number": 1}], [{"number": -1}]),
        (Literal["yes", "no"], "no", "maybe"),
        (Annotated[int, pydantic.Field(le=5)], 5, 6),
        (datetime.date, "2027-01-04", "soon"),
        (Line | Finding, {"lines": []}, {}),
    ],
)
def test_other_types_are_checked_too(kind, good, bad):
    shape = shape_of(kind)
    jsonschema.validate(good, shape.schema)
    assert to_json(shape.parse(good)) == good
    with pytest.raises(ValueError):
        shape.parse(bad)


def test_a_validator_of_the_class_applies():
    @attrs.frozen
    class Score:
        points: int = attrs.field(validator=attrs.validators.le(10))

    with pytest.raises(ValueError, match="<= 10"):
        shape_of(Score).parse({"points": 11})


@pytest.mark.parametrize(
    "kind",
    [
        socket.socket,
        "Verdict",
        AsDataclass(True, None),
        {"type": "objekt"},
        {"$schema": 4},
        {"properties": {"a": {"$ref": "#/$defs/missing"}}},
        {"items": {"$ref": "other.json"}},
        {"default": object()},
    ],
)
def test_what_json_cannot_express_is_refused_at_once(kind):
    with pytest.raises(oc.OptionError):
        shape_of(kind)


def test_an_older_draft_of_json_schema_is_read_as_such():
    shape = shape_of({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"type": "integer"}]})
    with pytest.raises(ValueError, match=r"at `\$\[0\]`"):
        shape.parse(["one"])


def test_a_path_is_text_to_the_model():
    shape = shape_of(list[Path])
    assert shape.schema == {"type": "array", "items": {"type": "string"}}
    assert shape.parse(["a/b.txt"]) == [Path("a/b.txt")]
    with pytest.raises(ValueError, match="Expected `str`"):
        shape.parse([7])
