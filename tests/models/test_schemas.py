import json

import jsonschema_rs
import pytest

from mastrad.models.anthropic import input_schema, output_schema
from mastrad.models.schemas import portable

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def record(*required, **properties):
    return {"type": "object", "properties": properties} | (
        {"required": [*required]} if required else {}
    )


def rewritten(rewrite, schema):
    raw = rewrite(schema)
    return raw and json.loads(bytes(raw))


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({}, record()),
        (record("a", a=TEXT), record("a", a=TEXT)),
        ({"$ref": "#"}, record()),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": record("a", a=TEXT)}},
            record("a", a=TEXT) | {"$defs": {"A": record("a", a=TEXT)}},
        ),
        (
            {"anyOf": [record("a", "b", a=TEXT, b=TEXT), record("a", a=NUMBER)]},
            record("a", a={"anyOf": [TEXT, NUMBER]}, b=TEXT),
        ),
        (
            {"allOf": [record("a", a=TEXT), record("b", b=TEXT)]},
            record("a", "b", a=TEXT, b=TEXT),
        ),
        (record(items={"type": "array"}), record(items={"type": "array", "items": {}})),
        (
            record(a={"items": [TEXT]}, b={"minimum": 1, "exclusiveMinimum": True}),
            record(a={"prefixItems": [TEXT]}, b={"exclusiveMinimum": 1}),
        ),
    ],
)
def test_parameters_get_a_plain_object_at_the_root(schema, expected):
    assert portable(schema) == expected


def test_a_parameter_that_anthropic_cannot_name_still_binds():
    schema = rewritten(input_schema, record("$ids[]", a=TEXT, **{"$ids[]": NUMBER}))
    assert [*schema["properties"]] == ["a"]
    assert jsonschema_rs.is_valid(schema, {"$ids[]": 1})
    assert not jsonschema_rs.is_valid(schema, {"$ids[]": "x"})


def test_anthropic_gets_closed_records_with_bounds_in_words():
    schema = record("a", a={"$ref": "#/$defs/A"}) | {"$defs": {"A": NUMBER | {"minimum": 1}}}
    closed = record("a", a=NUMBER | {"description": '{"minimum":1}'})
    assert rewritten(output_schema, schema) == closed | {"additionalProperties": False}


@pytest.mark.parametrize(
    "schema",
    [
        record(a={}),
        record(a={"type": "object", "additionalProperties": TEXT}),
        record(child={"$ref": "#"}),
        record(**{f"a{n}": TEXT for n in range(25)}),
    ],
)
def test_a_schema_that_closing_would_change_is_not_enforced(schema):
    assert output_schema(schema) is None
