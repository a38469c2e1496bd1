"""What Anthropic asks of a schema, beyond what every provider does."""

import re
from typing import Any

import msgspec

from mastrad.core.schema import JsonSchema
from mastrad.models.schemas import portable, remembered, resolve

MAX_OPTIONAL, MAX_UNIONS = 24, 16  # past these, Anthropic refuses to compile a schema
MAX_NODES = 300

_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_KEPT = ("type", "enum", "const", "required", "description")
_NEEDLESS = ("$defs", "definitions", "$schema", "$id", "title", "additionalProperties")


@remembered
def input_schema(schema: JsonSchema) -> JsonSchema:
    """A parameter with an odd name is refused, but the same thing can be said with a pattern."""
    schema = portable(schema)
    for name in [name for name in schema["properties"] if not _PROPERTY.fullmatch(name)]:
        pattern = re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", name)
        schema.setdefault("patternProperties", {})[f"^{pattern}$"] = schema["properties"].pop(name)
    return schema


@remembered
def output_schema(schema: JsonSchema) -> JsonSchema | None:
    """Closed records, with each bound told in words. `None` if that would shut out good answers."""
    try:
        return _Closer(schema).close(schema, ())
    except _Inexpressible:
        return None


class _Inexpressible(Exception):
    pass


class _Closer:
    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._optional = self._unions = self._nodes = 0

    def close(self, node: Any, inside: tuple[str, ...]) -> JsonSchema:
        self._nodes += 1
        if not isinstance(node, dict) or self._nodes > MAX_NODES or node.get("$ref") in inside:
            raise _Inexpressible
        rest = dict(node)
        if reference := rest.pop("$ref", None):
            return self.close(resolve(self._root, reference) | rest, (*inside, reference))

        closed = {key: rest.pop(key) for key in _KEPT if key in rest}
        kinds = closed.get("type", [])
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if members := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            closed["anyOf"] = [self.close(member, inside) for member in members]
        elif not kinds and "enum" not in closed and "const" not in closed:
            raise _Inexpressible
        if "object" in kinds:
            if not (fields := rest.pop("properties", None)) or rest.get("additionalProperties"):
                raise _Inexpressible
            closed["properties"] = {name: self.close(each, inside) for name, each in fields.items()}
            closed["additionalProperties"] = False
            self._optional += len(fields.keys() - closed.get("required", ()))
        if "array" in kinds:
            closed["items"] = self.close(rest.pop("items", None), inside)
        self._unions += bool(members) or len(kinds) > 1
        if self._optional > MAX_OPTIONAL or self._unions > MAX_UNIONS:
            raise _Inexpressible
        if bounds := {key: value for key, value in rest.items() if key not in _NEEDLESS}:
            words = msgspec.json.encode(bounds).decode()
            closed["description"] = f"{closed.get('description', '')} {words}".lstrip()
        return closed
