"""A provider's config: its defaults, its check against the schema, and its secrets."""

import contextlib
import copy
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import attrs

from mastrad.core import scrubber
from mastrad.core.convert import Fault
from mastrad.core.errors import MastradError, suggest
from mastrad.core.secrets import EnvRef, check_variable, holds_secret, is_secret_name
from mastrad.models.schemas import resolve as follow_reference
from mastrad.workspace.providers import Provider

Keys = tuple[str, ...]
JsonSchema = Mapping[str, Any]

MASK = "********"

_UNIONS = ("anyOf", "oneOf")
_NOT_TEXT = ("integer", "number", "boolean", "array", "object")


@attrs.frozen
class _Schemas:
    """The parts of a JSON Schema that may describe one value, with references followed."""

    root: dict[str, Any]
    parts: tuple[JsonSchema, ...]

    @classmethod
    def of(cls, provider: Provider) -> Self:
        return cls(root := dict(provider.config_schema or {}), (root,))

    def expand(self, choose: Callable[[list[Any]], list[Any]] = list) -> Self:
        """Adds the parts that these refer to or combine. `choose` picks a union's members."""
        parts = list(self.parts)
        for part in parts:
            more = [follow_reference(self.root, part.get("$ref")) or None, *part.get("allOf", ())]
            more += [member for key in _UNIONS for member in choose(part.get(key, []))]
            parts += [m for m in more if isinstance(m, Mapping) and all(m is not p for p in parts)]
        return attrs.evolve(self, parts=tuple(parts))

    def child(self, key: str | int) -> Self:
        found = [each for part in self.parts for each in _subschemas(part, key)]
        return attrs.evolve(self, parts=tuple(each for each in found if isinstance(each, Mapping)))

    def values(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    def best_match(self, members: list[Any], value: Any) -> list[Any]:
        """Picks the member of a union that the value is for: the one it has fewest faults by."""
        shared: JsonSchema = {
            key: self.root[key] for key in ("$defs", "definitions") if key in self.root
        }

        def misfit(member: JsonSchema) -> tuple[bool, int]:
            errors = list(_errors({**shared, **member}, value))
            return any(e.kind.name == "type" and not e.instance_path for e in errors), len(errors)

        return sorted((each for each in members if isinstance(each, Mapping)), key=misfit)[:1]


def faults(provider: Provider, config: Mapping[str, Any]) -> Iterator[Fault]:
    """Checks a config against its provider's schema. `{env = ...}` passes for any value."""
    schema = provider.config_schema or {}
    for keys, value, _ in _leaves(provider, config):
        if _is_reference(value) and not _names_variable(value):
            fault = "`env` takes the name of an environment variable, not the key"
            yield keys, fault, "Put the key in the environment or in .env, and name it here."
    for error in _errors(schema, with_defaults(provider, config)):
        keys = tuple(map(str, error.instance_path))
        if error.kind.name == "required":
            keys = (*keys, getattr(error.kind, "property", ""))
        if not keys and error.kind.name == "additionalProperties":
            for name in getattr(error.kind, "unexpected", ()):
                yield (name,), "unknown key", suggest(name, schema.get("properties", ()))
        else:
            yield keys, error.message[:300], f"See the config of provider {provider.id!r}."


def with_defaults(provider: Provider, config: Mapping[str, Any]) -> dict[str, Any]:
    def fill(value: Any, schemas: _Schemas) -> Any:
        if not _is_container(value):
            return value
        own = schemas.expand(lambda members: schemas.best_match(members, value))
        if not isinstance(value, Mapping):
            return [fill(item, own.child(n)) for n, item in enumerate(value)]
        names = (name for each in own.values("properties") for name in each)
        found = {name: own.child(name).expand(lambda _: []).values("default") for name in names}
        defaults = {name: copy.deepcopy(each[0]) for name, each in found.items() if each}
        return {key: fill(item, own.child(key)) for key, item in {**defaults, **value}.items()}

    return dict(fill(config, _Schemas.of(provider)))


def literal_secrets(provider: Provider, config: Mapping[str, Any]) -> list[Keys]:
    return [keys for keys, value, secret in _leaves(provider, config) if _is_literal(value, secret)]


def masked(provider: Provider, config: Mapping[str, Any]) -> dict[str, Any]:
    def hide(keys: Keys, value: Any, schemas: _Schemas, secret: bool) -> Any:
        return MASK if _is_literal(value, secret) else value

    return _rewrite(provider, config, hide)


def register_secrets(provider: Provider, config: Mapping[str, Any]) -> None:
    for keys, value, secret in _leaves(provider, with_defaults(provider, config)):
        name = next((key for key in reversed(keys) if not key.isdigit()), keys[-1])
        if _is_reference(value):
            scrubber.register(name, EnvRef(value["env"]), secret=secret)
        elif value is not None:
            scrubber.register(name, str(value), secret=secret)


def resolve(provider: Provider, config: Mapping[str, Any]) -> dict[str, Any]:
    """Fills in the defaults and the environment's values."""

    def look_up(keys: Keys, value: Any, schemas: _Schemas, secret: bool) -> Any:
        if not _is_reference(value):
            return value
        if (text := EnvRef(name := value["env"]).read(verbatim=True)) is None:
            message = f"{'.'.join(keys)} needs the variable {name}. Set it, or add it to .env."
            raise MastradError("invalid_config", message)
        types = [t for each in schemas.values("type") for t in _as_list(each)]
        if "string" not in types and any(each in _NOT_TEXT for each in types):
            with contextlib.suppress(ValueError):  # the schema will say what is wrong
                return json.loads(text)
        return text

    values = _rewrite(provider, with_defaults(provider, config), look_up)
    for each in config, values:  # a variable may hold JSON, with secrets of its own inside
        register_secrets(provider, each)
    return values


def _errors(schema: JsonSchema, value: Any) -> Iterator[Any]:
    """Validates a value, and yields the errors that are not about a reference."""
    import jsonschema_rs

    def is_real(error: Any) -> bool:
        inner = value
        for key in error.instance_path:
            inner = inner if _is_reference(inner) else inner[key]
        members = getattr(error.kind, "context", None) or [()]
        all_fail = all(not member or any(map(is_real, member)) for member in members)
        return all_fail and not _is_reference(inner)

    validator = jsonschema_rs.validator_for(dict(schema), offline=True, mask="the value")
    return filter(is_real, validator.iter_errors(value))


def _subschemas(schema: JsonSchema, key: str | int) -> list[Any]:
    if isinstance(key, int):
        items = schema.get("items")
        by_position = items if isinstance(items, list) else schema.get("prefixItems", [])
        return by_position[key : key + 1] or [items]
    found = [each for p, each in schema.get("patternProperties", {}).items() if re.search(p, key)]
    if key in schema.get("properties", ()):
        found.append(schema["properties"][key])
    return found or [schema.get("additionalProperties")]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_reference(value: object) -> bool:
    return isinstance(value, Mapping) and len(value) == 1 and isinstance(value.get("env"), str)


def _is_container(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple) and not _is_reference(value)


def _names_variable(reference: Mapping[str, str]) -> bool:
    try:
        check_variable(reference["env"])
    except ValueError:
        return False
    return True


def _is_literal(value: Any, secret: bool) -> bool:
    """Says whether a value spells out a secret."""
    if _is_reference(value):
        return not _names_variable(value)
    return (secret and value is not None) or (isinstance(value, str) and holds_secret(value))


def _leaves(provider: Provider, config: Mapping[str, Any]) -> list[tuple[Keys, Any, bool]]:
    found: list[tuple[Keys, Any, bool]] = []
    _rewrite(provider, config, lambda keys, value, _, secret: found.append((keys, value, secret)))
    return found


def _rewrite(
    provider: Provider,
    config: Mapping[str, Any],
    change: Callable[[Keys, Any, _Schemas, bool], Any],
) -> dict[str, Any]:
    """Puts each scalar and reference through `change`, which is told whether it is a secret."""

    def visit(keys: Keys, value: Any, schemas: _Schemas, write_only: bool) -> Any:
        schemas = schemas.expand()  # a value is a secret if any member of a union says so
        write_only = write_only or True in schemas.values("writeOnly")
        if keys and not _is_container(value):
            # By name only text counts, or `max_tokens = 5` would be a secret.
            named = isinstance(value, str | Mapping) and any(map(is_secret_name, keys))
            return change(keys, value, schemas, write_only or named)
        if isinstance(value, Mapping):
            return {k: visit((*keys, k), v, schemas.child(k), write_only) for k, v in value.items()}
        return [
            visit((*keys, str(n)), v, schemas.child(n), write_only) for n, v in enumerate(value)
        ]

    return dict(visit((), config, _Schemas.of(provider), False))
