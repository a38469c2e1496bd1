"""JSON Schemas: made from Python types, checked against, and turned back into those types."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import msgspec

from mastrad.core.convert import Invalid, check_json, converter, expected, loader
from mastrad.core.errors import describe

if TYPE_CHECKING:
    import jsonschema_rs

JsonSchema = dict[str, Any]

_DEFS = "#/$defs/"
_HOLDS_DATA = {"const", "default", "enum", "examples"}


class Schema:
    """What a JSON value must look like, and the Python type, if any, that it stands for."""

    def __init__(self, schema: JsonSchema, cls: Any = Any) -> None:
        self.schema, self._cls = schema, cls

    @classmethod
    def of(cls, source: Any) -> Schema:
        """Makes one from a type or a JSON Schema. Raises `ValueError` if it cannot."""
        if isinstance(source, Schema):
            return source
        if isinstance(source, Mapping):
            check_json(source)
            schema = cls(dict(source))
            schema._validator  # noqa: B018  (a bad schema is refused now, not in mid-run)
            return schema
        if isinstance(source, str | int | float | list):
            raise expected("a JSON Schema or a class", source)
        try:
            return cls(_schema_of(source), source)
        except (TypeError, NameError) as error:
            raise ValueError(str(error)) from None

    def build(self, value: object) -> Any:
        """Converts `value` to the Python type. Raises `Invalid`, with each fault."""
        if not self._validator.is_valid(value):
            errors = itertools.islice(_causes(self._validator.iter_errors(value)), 10)
            raise Invalid([(tuple(map(str, e.instance_path)), e.message[:300], "") for e in errors])
        try:
            # The schema has been strict already; what is left to forgive is 1.0 for an integer.
            return msgspec.convert(value, self._cls, strict=False, dec_hook=_build_custom)
        except BaseException as error:  # a class's own validators may raise anything, or exit
            raise Invalid([((), describe(error), "")]) from None

    @functools.cached_property
    def _validator(self) -> jsonschema_rs.Validator:
        import jsonschema_rs

        try:
            formats = self._cls is Any  # a class checks its own dates and ids, in its own way
            return jsonschema_rs.validator_for(self.schema, offline=True, validate_formats=formats)
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"not a valid JSON Schema: {error.message}") from None


def _causes(
    errors: Iterable[jsonschema_rs.ValidationError],
) -> Iterator[jsonschema_rs.ValidationError]:
    """Looks inside a union, at the member that the value came closest to."""
    for error in errors:
        members = [
            faults
            for faults in getattr(error.kind, "context", ())
            if any(f.kind.name != "type" or f.instance_path != error.instance_path for f in faults)
        ]
        yield from _causes(min(members, key=len)) if members else [error]


def _schema_of(cls: Any) -> JsonSchema:
    foreign: dict[str, JsonSchema] = {}

    def custom(kind: Any) -> JsonSchema:
        if kind is Schema:
            return {"type": "object"}
        if issubclass(kind, PurePath):
            return {"type": "string"}
        if hasattr(kind, "model_json_schema"):
            schema: JsonSchema = kind.model_json_schema(ref_template=_DEFS + "model.{model}")
            foreign.update({f"model.{k}": v for k, v in schema.pop("$defs", {}).items()})
            return schema
        raise TypeError(f"{kind.__name__} has no JSON form")

    schema = msgspec.json.schema(cls, schema_hook=custom)
    return _inline(schema, schema.pop("$defs", {}) | foreign)


def _inline(root: JsonSchema, definitions: dict[str, JsonSchema]) -> JsonSchema:
    """Spells out each `$ref`, which many models read badly, except where a type contains itself.

    Records are closed on the way, so that a misspelt field is an error and not a default.
    """
    recursive: dict[str, JsonSchema] = {}

    def expand(node: Any, inside: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            name = node["$ref"].removeprefix(_DEFS)
            if name not in inside:
                beside = {key: value for key, value in node.items() if key != "$ref"}
                return expand(definitions[name] | beside, (*inside, name))
            if name not in recursive:
                recursive[name] = {}
                recursive[name] = expand(definitions[name], inside)
            return node
        schema = {
            key: value if key in _HOLDS_DATA else expand(value, inside)
            for key, value in node.items()
            if key not in ("title", "properties", "discriminator")
        }
        if "properties" in node:
            schema["properties"] = {k: expand(v, inside) for k, v in node["properties"].items()}
            schema.setdefault("additionalProperties", False)
        return schema

    schema: JsonSchema = expand(root, ())
    return schema | {"$defs": recursive} if recursive else schema


def _build_custom(cls: Any, value: Any) -> Any:
    return cls(value) if issubclass(cls, PurePath) else cls.model_validate(value)


for each in converter, loader:
    each.register_structure_hook(Schema, lambda source, _: Schema.of(source))
converter.register_unstructure_hook(Schema, lambda schema: schema.schema)
