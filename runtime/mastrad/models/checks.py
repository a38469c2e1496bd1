"""Checks the models that a definition names."""

from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.models.base import Model
from mastrad.models.catalog import Catalog, UnknownModel


def check_models(model: object, catalog: Catalog, location: Location) -> tuple[str | Model, ...]:
    models = tuple(model) if isinstance(model, list | tuple) else (model,)
    fix = 'Give it one: config = agent_config(model="openai/gpt-5.6-sol").'
    if not model:
        raise ConfigError(location, "the agent has no model", fix=fix)
    for entry in models:
        if isinstance(entry, str):
            try:
                catalog.check(entry)
            except UnknownModel as error:
                raise ConfigError(location, error.fault, fix=error.fix) from None
        elif not isinstance(entry, Model):
            raise ConfigError(location, f"a model cannot be a {type(entry).__name__}", fix=fix)
    return models


def check_usable(
    model: object, catalog: Catalog, location: Location, problems: Problems
) -> tuple[str | Model, ...]:
    """Does as `check_models`, and warns of each model that has no key."""
    models = check_models(model, catalog, location)
    for name in models:
        if isinstance(name, str) and (variables := catalog.missing_variables(name)):
            fix = f"Set {variables} in the environment or in .env."
            problems.warn(location, f"model {name!r} has no API key", fix=fix)
    return models
