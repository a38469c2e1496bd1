"""A provider's config: its defaults, its check against the schema, and its secrets."""

import contextlib
import copy
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mastrad.core.convert import Fault
from mastrad.core.errors import MastradError, suggest
from mastrad.core.secrets import EnvRef, is_secret_name
from mastrad.workspace.providers import Provider

Keys = tuple[str, ...]
JsonSchema = Mapping[str, Any]

MASK = "********"

_PASSWORD_IN_URL = re.compile(r"://[^/@:]*:[^/@]+@")


def faults(provider: Provider, config: Mapping[str, Any]) -> Iterator[Fault]:
    """Checks a config against its provider's schema. `{env = ...}` passes for any value."""
    import jsonschema_rs

    schema = dict(provider.config_schema or {})
    references = {keys for keys, value, _ in _leaves(provider, config) if _is_reference(value)}
    validator = jsonschema_rs.validator_for(schema, offline=True, mask="the value")
    for error in validator.iter_errors(with_defaults(schema, config)):
        keys = tuple(map(str, error.instance_path))
        if any(keys[:n] in references for n in range(len(keys) + 1)):
            continue
        if error.kind.name == "required":
            keys = (*keys, getattr(error.kind, "property", ""))
        if not keys and error.kind.name == "additionalProperties":
            for name in getattr(error.kind, "unexpected", ()):
                yield (name,), "unknown key", suggest(name, schema.get("properties", ()))
        else:
            yield keys, error.message[:300], f"See the config of provider {provider.id!r}."


def with_defaults(schema: JsonSchema, value: Any) -> Any:
    if not isinstance(value, Mapping) or _is_reference(value):
        return value
    parts = {name: _subschema(schema, name) for name in schema.get("properties", ())}
    defaults = {name: copy.deepcopy(p["default"]) for name, p in parts.items() if "default" in p}
    return {k: with_defaults(_subschema(schema, k), v) for k, v in {**defaults, **value}.items()}


def literal_secrets(provider: Provider, config: Mapping[str, Any]) -> list[Keys]:
    return [k for k, v, secret in _leaves(provider, config) if secret and not _is_reference(v)]


def masked(provider: Provider, config: Mapping[str, Any]) -> dict[str, Any]:
    def hide(keys: Keys, value: Any, schema: JsonSchema, secret: bool) -> Any:
        return MASK if secret and not _is_reference(value) else value

    return _rewrite(provider, config, hide)


def resolve(provider: Provider, config: Mapping[str, Any], secrets: list[str]) -> dict[str, Any]:
    """Fills in the defaults and the environment's values, and adds each secret to `secrets`."""

    def look_up(keys: Keys, value: Any, schema: JsonSchema, secret: bool) -> Any:
        if _is_reference(value):
            name = value["env"]
            if (value := EnvRef(name).read(verbatim=True)) is None:
                message = f"{'.'.join(keys)} needs the variable {name}. Set it, or add it to .env."
                raise MastradError("invalid_config", message)
            secret = secret or is_secret_name(name)
            if schema.get("type") in ("integer", "number", "boolean", "array", "object"):
                with contextlib.suppress(ValueError):  # the schema will say what is wrong
                    value = json.loads(value)
        if secret and value:
            secrets.append(str(value))
        return value

    complete = with_defaults(provider.config_schema or {}, config)
    return _rewrite(provider, complete, look_up)


def _is_reference(value: object) -> bool:
    return isinstance(value, Mapping) and len(value) == 1 and isinstance(value.get("env"), str)


def _subschema(schema: JsonSchema, name: str) -> JsonSchema:
    part = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
    return part if isinstance(part, Mapping) else {}


def _leaves(provider: Provider, config: Mapping[str, Any]) -> list[tuple[Keys, Any, bool]]:
    found: list[tuple[Keys, Any, bool]] = []
    _rewrite(provider, config, lambda keys, value, _, secret: found.append((keys, value, secret)))
    return found


def _rewrite(
    provider: Provider,
    config: Mapping[str, Any],
    change: Callable[[Keys, Any, JsonSchema, bool], Any],
) -> dict[str, Any]:
    """Puts each scalar and reference through `change`, which is told whether it is a secret."""
    root = provider.config_schema or {}

    def visit(keys: Keys, value: Any, schema: JsonSchema, write_only: bool) -> Any:
        write_only = write_only or schema.get("writeOnly") is True
        if isinstance(value, Mapping) and not _is_reference(value):
            return {
                k: visit((*keys, k), v, _subschema(schema, k), write_only) for k, v in value.items()
            }
        if isinstance(value, list | tuple):
            items = schema.get("items")
            inner = items if isinstance(items, Mapping) else {}
            return [visit((*keys, str(n)), v, inner, write_only) for n, v in enumerate(value)]
        # By name only text counts, or `max_tokens = 5` would be a secret.
        named = isinstance(value, str | Mapping) and any(map(is_secret_name, keys))
        in_url = isinstance(value, str) and _PASSWORD_IN_URL.search(value)
        return change(keys, value, schema, bool(write_only or named or in_url))

    return {
        key: visit((key,), value, _subschema(root, key), False) for key, value in config.items()
    }
