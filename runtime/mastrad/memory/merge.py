"""Partial updates of a JSON object: their schema, and how they are merged into it."""

from typing import Any

from mastrad.core.convert import Invalid
from mastrad.core.schema import JsonSchema, Schema
from mastrad.models.schemas import portable, resolve

_SAME_VALUE = ("allOf", "anyOf", "oneOf")
_FIELDS = ("properties", "patternProperties")
_WHOLE_VALUES = ("items", "prefixItems", "contains", "propertyNames", "not", "if", "then", "else")
_DEFINITIONS = ("$defs", "definitions", "$id")
# A model that is shown a default sends it, and overwrites what was there.
_NOT_OF_A_PART = {"required", "default", "minProperties", "maxProperties", "if", "then", "else"}
_NOT_OF_A_PART |= {"dependentRequired", "dependentSchemas", "dependencies", "discriminator"}


def partial_schema(root: JsonSchema) -> JsonSchema:
    """Lets any field be absent or null, at any depth, except inside a list."""
    names: dict[tuple[str, bool], str] = {}
    definitions: JsonSchema = {}

    def rewrite(node: Any, partial: bool) -> Any:
        if isinstance(node, list):
            return [rewrite(member, partial) for member in node]
        if not isinstance(node, dict):
            return node
        schema: JsonSchema = {}
        for key, value in node.items():
            if key in _DEFINITIONS or (partial and key in _NOT_OF_A_PART):
                continue
            if key == "$ref":  # one definition may serve both as a field and as a list's item
                if (value, partial) not in names:
                    name = names[value, partial] = f"d{len(names)}"
                    definitions[name] = rewrite(resolve(root, value), partial)
                schema[key] = f"#/$defs/{names[value, partial]}"
            elif key in _FIELDS:
                schema[key] = {name: field(each, partial) for name, each in value.items()}
            elif key == "additionalProperties":
                schema[key] = field(value, partial)
            elif key in _SAME_VALUE:  # a part may fit more than one member of a union
                schema["anyOf" if partial and key == "oneOf" else key] = rewrite(value, partial)
            else:
                schema[key] = rewrite(value, False) if key in _WHOLE_VALUES else value
        return schema

    def field(node: Any, partial: bool) -> Any:
        schema = rewrite(node, partial)
        return _or_null(schema) if partial and isinstance(schema, dict) else schema

    schema = rewrite(root, True)
    return portable(schema | {"$defs": definitions} if definitions else schema)


def _or_null(schema: JsonSchema) -> JsonSchema:
    null, limits = {"type": "null"}, schema.keys() & {"type", "enum", "const", "$ref", "not"}
    limits |= schema.keys() & set(_SAME_VALUE)
    if limits == {"type"}:
        kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
        return schema | {"type": [*dict.fromkeys([*kinds, "null"])]}
    if limits == {"anyOf"}:
        return schema if null in schema["anyOf"] else schema | {"anyOf": [*schema["anyOf"], null]}
    return {"anyOf": [schema, null]} if limits else schema


def merge(old: Any, update: dict[str, Any], schema: Schema, path: tuple[str, ...] = ()) -> Any:
    """Merges objects, keeps what is null in `update`, and replaces any other value."""
    old = old if isinstance(old, dict) else {}
    changes = {}
    for key, value in update.items():
        new = merge(old.get(key), value, schema, (*path, key)) if type(value) is dict else value
        if new not in (None, {}):
            changes[key] = new
    if path and not _fits(old | changes, path, schema) and _fits(old, path, schema):
        return changes  # it has become another member of a union
    return old | changes


def _fits(value: Any, path: tuple[str, ...], schema: Schema) -> bool:
    for key in reversed(path):
        value = {key: value}
    try:
        schema.build(value)
    except Invalid:
        return False
    return True


def erase(value: Any, path: str) -> None:
    """Removes the field at a dotted path, if it is there. A key may hold dots itself."""
    if not isinstance(value, dict):
        return
    if path in value:
        del value[path]
        return
    for at, character in enumerate(path):
        if character == "." and path[:at] in value:
            erase(value[path[:at]], path[at + 1 :])
