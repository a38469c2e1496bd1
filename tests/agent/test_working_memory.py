import dataclasses
import json
from typing import Literal, TypedDict

import attrs
import pydantic
import pytest
import trio

from mastrad import Memory
from mastrad.memory.working import MAX_NOTES, TOOL
from tests.support.provider import obey, order


def profile(record):
    @record
    class Point:
        x: int
        y: int

    @record
    class Home:
        street: str
        city: str
        at: Point | None

    @record
    class Profile:
        name: str
        diet: Literal["vegan", "any"]
        home: Home | None
        visited: list[Point]

    return Profile


def model(cls):
    return pydantic.create_model(cls.__name__, **cls.__annotations__)


def typed_dict(cls):
    return TypedDict(cls.__name__, cls.__annotations__)


def closed(**properties):
    required = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **required}


TEXT, NUMBER, NULL = ({"type": kind} for kind in ("string", "integer", "null"))
POINT = {"$ref": "#/definitions/Point"}
SCHEMA = {
    "$ref": "#/definitions/Profile",
    "definitions": {
        "Point": closed(x=NUMBER, y=NUMBER),
        "Home": closed(street=TEXT, city=TEXT, at={"oneOf": [POINT, NULL]}),
        "Profile": closed(
            name=TEXT,
            diet={"enum": ["vegan", "any"]},
            home={"anyOf": [{"allOf": [{"$ref": "#/definitions/Home"}]}, NULL]},
            visited={"type": "array", "items": POINT},
        ),
    },
}
FORMS = [*map(profile, [dataclasses.dataclass, attrs.define, model, typed_dict]), SCHEMA]


@pytest.fixture
def updated(open_agent, provider):
    """Return the notes after these updates, and the tool's answer to each."""

    async def update(form, *updates):
        provider.always(obey)
        async with open_agent(memory=Memory(working_memory=form)) as app:
            runs = [await app.run("main", order(TOOL, **each), resource="ada") for each in updates]
            notes = await app.call("memory.get", agent="main", resource="ada")
        return json.loads(notes), [run.text for run in runs]

    return update


@pytest.mark.parametrize("form", FORMS)
async def test_null_keeps_a_field_objects_merge_and_erase_removes(updated, form):
    notes, answers = await updated(
        form,
        {"name": "Ada", "home": {"city": "Rome", "at": {"x": 1}}, "visited": [{"x": 0, "y": 0}]},
        {"name": None, "diet": "vegan", "home": None, "visited": None, "erase": None},
        {"diet": None, "home": {"street": "Oak", "city": None, "at": {"x": None, "y": 0}}},
        {"visited": [{"x": 5}]},
        {"home": {"at": {"x": "far"}}},
        {"home": {"town": "Pisa"}},
    )
    assert answers[:3] == ["Saved."] * 3 and all("invalid" in each for each in answers[3:])
    home = {"city": "Rome", "street": "Oak", "at": {"x": 1, "y": 0}}
    assert notes == {"name": "Ada", "diet": "vegan", "home": home, "visited": [{"x": 0, "y": 0}]}
    notes, _ = await updated(form, {"erase": ["name", "home.at", "no.such"], "visited": []})
    assert notes == {"diet": "vegan", "home": {"city": "Rome", "street": "Oak"}, "visited": []}


@dataclasses.dataclass
class Person:
    name: str
    parent: Person | None = None


async def test_a_class_may_contain_itself(updated):
    updates = {"parent": {"parent": {"name": "Eve"}}}, {"parent": {"name": "Bo", "parent": {}}}
    notes, _ = await updated(Person, *updates)
    assert notes == {"parent": {"name": "Bo", "parent": {"name": "Eve"}}}


async def test_another_member_of_a_union_replaces_the_first(updated):
    form = closed(pay={"oneOf": [closed(card=TEXT, name=TEXT), closed(voucher=TEXT)]}, erase=TEXT)
    first = {"pay": {"card": "1"}, "erase": "A field of that name"}
    notes, _ = await updated(form, first, {"pay": {"voucher": "2"}, "erase_": ["erase"]})
    assert notes == {"pay": {"voucher": "2"}}


MAP = closed(facts={"type": "object", "additionalProperties": TEXT})


async def test_notes_cannot_grow_past_their_limit(updated):
    filler = "x" * (MAX_NOTES - len('{"facts":{"a.b":"","c":""}}'))
    updates = [{"facts": each} for each in ({"a.b": filler}, {"c": ""}, {"c": "1"})]
    notes, answers = await updated(MAP, *updates, {"erase": ["facts.a.b"], "facts": {"d": "2"}})
    assert [each == "Saved." for each in answers] == [True, True, False, True]
    assert "20,000 characters at most" in answers[2]
    assert notes == {"facts": {"c": "", "d": "2"}}


async def test_runs_at_once_keep_each_others_fields(open_agent, provider):
    provider.always(obey)
    memory = Memory(working_memory=MAP)
    async with open_agent(memory=memory) as app, open_agent(memory=memory) as other:

        async def tell(caller, key):
            await caller.run("main", order(TOOL, facts={key: "yes"}), resource="ada")

        async with trio.open_nursery() as nursery:
            for number in range(10):
                nursery.start_soon(tell, (app, other)[number % 2], str(number))
        notes = await app.call("memory.get", agent="main", resource="ada")
    assert len(json.loads(notes)["facts"]) == 10
