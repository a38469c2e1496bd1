import dataclasses
import datetime
import enum
import functools
import json
from pathlib import Path
from typing import Annotated, Literal

import attrs
import msgspec
import pydantic
import pytest

from mastrad import RunContext, tool
from mastrad.core.convert import Invalid
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.tools.definition import make_tool


class Unit(enum.Enum):
    C = "celsius"


@attrs.frozen
class Point:
    x: int = attrs.field(validator=attrs.validators.ge(0))
    title: str = "here"


@dataclasses.dataclass
class Tree:
    children: list[Tree]


class Street(pydantic.BaseModel):
    number: int = pydantic.Field(gt=0)


class Address(pydantic.BaseModel):
    street: Street


def everything(
    ctx: RunContext,
    count: int,
    point: Point | None = None,
    address: Address | None = None,
    unit: Unit = Unit.C,
    mode: Literal["a", "b"] = "a",
    day: datetime.date = datetime.date(2000, 1, 1),
    file: Path = Path("x"),
    tags: list[str] = ["x"],  # noqa: B006
    share: Annotated[float, msgspec.Meta(le=1)] = 0.5,
):
    """Does it all.

    At length.

    Args:
        count: How many.
    """


def make(function, name="t"):
    return make_tool(name, function, Location(Path("config.py")), Problems())


def test_the_schema_is_the_signature_and_the_docstring():
    spec = make(everything).spec
    assert spec.description == "Does it all.\n\nAt length."
    assert spec.parameters["required"] == ["count"]
    properties = spec.parameters["properties"]
    assert properties["count"] == {"type": "integer", "description": "How many."}
    assert properties["unit"]["default"] == "celsius"
    assert "ctx" not in properties
    assert "$ref" not in json.dumps(spec.parameters)


def test_arguments_become_the_types_that_were_asked_for():
    built = make(everything).arguments.build(
        {
            "count": 2.0,
            "point": {"x": 1, "title": "null"},
            "address": {"street": {"number": 3}},
            "unit": "celsius",
            "day": "2027-01-02",
            "file": "a/b",
        }
    )
    assert (type(built.count), built.point, built.unit) == (int, Point(1, "null"), Unit.C)
    assert built.address == Address(street=Street(number=3))
    assert (built.day, built.file, built.tags) == (datetime.date(2027, 1, 2), Path("a/b"), ["x"])


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"count": "2"}, "count"),
        ({"count": True}, "count"),
        ({"count": 1.5}, "count"),
        ({"count": None}, "count"),
        ({"cuont": 1}, "cuont"),
        ({"ctx": {}}, "ctx"),
        ({"mode": "c"}, "mode"),
        ({"share": 2}, "share"),
        ({"day": "tomorrow"}, "day"),
        ({"point": {"x": -1}}, "must be >= 0"),
        ({"point": {"x": 1, "y": 2}}, "'y' was unexpected"),
        ({"address": {"street": {"number": "3"}}}, "address.street.number"),
    ],
)
def test_validation_is_strict_and_says_where(change, said):
    with pytest.raises(Invalid, match=said):
        make(everything).arguments.build({"count": 1} | change)


def test_a_type_may_contain_itself():
    def walk(tree: Tree): ...

    arguments = make(walk).arguments
    assert arguments.build({"tree": {"children": [{"children": []}]}}).tree == Tree([Tree([])])
    with pytest.raises(Invalid):
        arguments.build({"tree": {"children": [{"children": [1]}]}})


def test_what_a_partial_binds_is_hidden_from_the_model():
    def query(key: str, text: str): ...

    assert list(make(functools.partial(query, key="k")).spec.parameters["properties"]) == ["text"]


def test_an_approval_rule_loads_whatever_its_annotations_name():
    def rule(amount: Missing, note: json.missing) -> Missing:  # noqa: F821
        return amount > 5

    @tool(require_approval=rule)
    def pay(amount: int, note: str): ...

    assert make(pay).options.require_approval({"amount": 6, "note": ""})


def spread(*args: int): ...
def opaque(problems: pytest.MonkeyPatch): ...
def undefined(x: Missing): ...  # noqa: F821
def failing(x: [][0]): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "name", "said"),
    [
        (everything, "has space", "providers refuse"),
        (everything, "x" * 65, "providers refuse"),
        (spread, "t", "cannot be passed by name"),
        (opaque, "t", "MonkeyPatch has no JSON form"),
        (undefined, "t", "Missing"),
        (failing, "t", "no JSON Schema: list index"),
        (generator, "t", "is a generator"),
        (tool(require_approval=lambda cmd: True)(lambda command: None), "t", "any of: command"),
        (42, "t", "Make it a function"),
        (tool(require_approval=lambda a, b: True)(lambda a: None), "t", "Take any of: a"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_at_load(function, name, said):
    with pytest.raises(ConfigError, match=said):
        make(function, name)
