"""Finds and checks the providers that a project registers."""

import pkgutil
from collections.abc import Mapping
from typing import Any, TypeVar

import attrs

from mastrad.core.errors import describe
from mastrad.core.problems import ConfigError, Location
from mastrad.core.schema import Schema
from mastrad.workspace.providers import Provider

P = TypeVar("P", bound=Provider)


def import_provider(name: str, location: Location) -> object:
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # a module's own code may raise anything
        fix = 'Name it as "module:attribute", and install its package.'
        raise ConfigError(location, f"cannot import {name!r}: {describe(error)}", fix=fix) from None


def adopt_all(cls: type[P], given: object, location: Location) -> dict[str, P]:
    fix = "Write it as {provider.id: provider}."
    if not isinstance(given, Mapping):
        raise ConfigError(location, "the editor's providers are not a mapping", fix=fix)
    found = {key: adopt(cls, value, location) for key, value in given.items()}
    for key, provider in found.items():
        if key != provider.id:
            raise ConfigError(
                location, f"provider {provider.id!r} is under the key {key!r}", fix=fix
            )
    return found


def adopt(cls: type[P], given: object, location: Location) -> P:
    """Any object with a provider's attributes, as that provider."""
    fields: dict[str, Any] = {name: getattr(given, name, None) for name in attrs.fields_dict(cls)}
    *_, factory = fields
    named = isinstance(fields["id"], str) and isinstance(fields["name"], str)
    if not named or not callable(fields[factory]):
        fix = f"Give it the strings `id` and `name`, and the function `{factory}`."
        raise ConfigError(location, f"a {type(given).__name__} is not a {cls.__name__}", fix=fix)
    if fields["config_schema"] is not None:
        try:
            fields["config_schema"] = Schema.of(fields["config_schema"]).schema
        except ValueError as error:
            message = f"the `config_schema` of provider {fields['id']!r}: {error}"
            raise ConfigError(location, message, fix="Correct it.") from None
    return cls(**fields)
