"""Rewrites a JSON Schema into what providers accept. Values are checked against the original."""

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import msgspec

from mastrad.core.messages import ToolSpec
from mastrad.core.schema import JsonSchema

Rewrite = Callable[[JsonSchema], msgspec.Raw | None]

MAX_REFS = 100

_UNIONS = ("allOf", "anyOf", "oneOf")
_HOLD_SCHEMAS = (*_UNIONS, "items", "prefixItems", "additionalProperties", "not", "then", "else")
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_NOT_AT_THE_ROOT = (*_UNIONS, "$ref", "$schema", "enum", "const", "not")


def cached_rewrite(rewrite: Callable[[JsonSchema], JsonSchema | None]) -> Rewrite:
    """Caches a rewrite and its encoding, since every request repeats the same schemas."""

    @functools.lru_cache(2048)
    def cached(schema: bytes) -> msgspec.Raw | None:
        rewritten = rewrite(msgspec.json.decode(schema))
        return None if rewritten is None else msgspec.Raw(msgspec.json.encode(rewritten))

    return lambda schema: cached(msgspec.json.encode(schema))


def portable(schema: JsonSchema) -> JsonSchema:
    """Rewrites a tool's parameters to the current draft, with a plain object at the root."""
    root: JsonSchema = _modernize(schema)
    properties, required = _fields(root, root, set())
    target = resolve(root, root.get("$ref"))
    flat = {key: value for key, value in (target | root).items() if key not in _NOT_AT_THE_ROOT}
    flat |= {"type": "object", "properties": properties}
    return flat | {"required": required} if required else flat


_parameters = cached_rewrite(portable)


def declare(tool: ToolSpec, key: str, rewrite: Rewrite = _parameters) -> dict[str, Any]:
    """Declares a tool: its name, its description, and its parameters under `key`."""
    return {"name": tool.name, "description": tool.description, key: rewrite(tool.parameters)}


def resolve(root: JsonSchema, reference: object) -> JsonSchema:
    """Follows a `$ref` within `root`. Returns an empty schema if it points anywhere else."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return {}
    node: Any = root
    for key in unquote(reference).split("/")[1:]:
        node = node.get(key.replace("~1", "/").replace("~0", "~")) if type(node) is dict else None
    return node if isinstance(node, dict) else {}


def _fields(node: Any, root: JsonSchema, followed: set[str]) -> tuple[JsonSchema, list[str]]:
    """Collects the properties of every branch, and the names that all branches require."""
    if not isinstance(node, dict):
        return {}, []
    properties, required = dict(node.get("properties", {})), list(node.get("required", ()))
    groups = [[member] for member in node.get("allOf", ())]
    groups += [node[union] for union in ("anyOf", "oneOf") if node.get(union)]
    if (reference := node.get("$ref")) and reference not in followed and len(followed) < MAX_REFS:
        followed.add(reference)
        groups.append([resolve(root, reference)])
    for group in groups:
        branches = [_fields(member, root, followed) for member in group]
        for name in dict.fromkeys(name for fields, _ in branches for name in fields):
            forms = {msgspec.json.encode(f[name]): f[name] for f, _ in branches if name in f}
            either = {"anyOf": [*forms.values()]} if len(forms) > 1 else forms.popitem()[1]
            properties.setdefault(name, either)
        required += [name for name in branches[0][1] if all(name in each for _, each in branches)]
    return properties, [*dict.fromkeys(required)]


def _modernize(node: Any) -> Any:
    if isinstance(node, list):
        return [_modernize(member) for member in node]
    if not isinstance(node, dict):
        return node
    schema = {k: _modernize(value) if k in _HOLD_SCHEMAS else value for k, value in node.items()}
    for key in _NAME_SCHEMAS:
        if isinstance(named := schema.get(key), dict):
            schema[key] = {name: _modernize(value) for name, value in named.items()}
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    kinds = schema.get("type")
    is_array = kinds == "array" or (isinstance(kinds, list) and "array" in kinds)
    if is_array and not isinstance(schema.get("items"), dict):  # OpenAI insists on one
        schema["items"] = {}
    return schema
