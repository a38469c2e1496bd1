"""Resolves a model's name or alias to the model."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import attrs
import trio

from mastrad.actors.supervisor import Supervisor
from mastrad.core.errors import MastradError, suggest
from mastrad.core.messages import Reply
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.core.secrets import EnvRef
from mastrad.models.base import Embedder, Emit, Model, ModelError, ModelRequest
from mastrad.models.local import LocalModel
from mastrad.models.providers import WELL_KNOWN, Provider, Target, missing_key
from mastrad.models.remote import RemoteModel
from mastrad.net.http import Pool

log = logging.getLogger(__name__)
LOCAL = "local"
MAX_CACHED = 1000  # a function may choose among any number of names


@attrs.frozen(eq=False)
class Catalog:
    """The names that a project can use."""

    providers: Mapping[str, Provider]
    aliases: Mapping[str, tuple[str, ...]]

    @classmethod
    def of(cls, providers: Mapping[str, Provider], aliases: Mapping[str, tuple[str, ...]]) -> Self:
        known = dict(WELL_KNOWN)
        if url := os.environ.get("OPENAI_BASE_URL"):
            # It mostly names a compatible server, and few of those have the Responses API.
            known["openai"] = attrs.evolve(known["openai"], base_url=url, api="openai-chat")
        return cls({**known, **providers}, aliases)

    def check(self, name: str) -> None:
        provider, slash, model = name.partition("/")
        if name in self.aliases or (model and (provider in self.providers or provider == LOCAL)):
            return
        if slash and model:
            hint = suggest(provider, [*self.providers, LOCAL])
            fault, fix = f"unknown provider {provider!r}", f"Or add [providers.{provider}]"
        else:
            hint = 'Write it as "provider/model".'
            hint += f" {suggest(name, self.aliases)}" if self.aliases else ""
            fault, fix = f"{name!r} is not a model's name", "Or add an alias under [models]"
        raise UnknownModel(fault, f"{hint} {fix} in mastra.toml.")

    def missing_variables(self, name: str) -> str | None:
        """Names the API key variables that `name` could use, if none of them is set."""
        keys = [self._missing_variable(entry) for entry in self.aliases.get(name, (name,))]
        return " or ".join(dict.fromkeys(filter(None, keys))) if all(keys) else None

    def choose(self, name: str) -> str:
        """Resolves an alias to its first entry whose key is set."""
        self.check(name)
        if variables := self.missing_variables(name):
            raise missing_key(variables)
        for entry in self.aliases.get(name, ()):
            if not (variable := self._missing_variable(entry)):
                return entry
            log.info("model %r: passing over %s, since %s is not set", name, entry, variable)
        return name

    def _missing_variable(self, name: str) -> str | None:
        provider = self.providers.get(name.partition("/")[0])
        variable = provider.api_key_env if provider else None
        return variable if variable and not EnvRef(variable).read() else None


class UnknownModel(MastradError):
    def __init__(self, fault: str, fix: str) -> None:
        super().__init__("unknown_model", f"{fault}. {fix}")
        self.fault, self.fix = fault, fix


@attrs.define
class Models:
    """Creates and caches models."""

    root: Path
    supervisor: Supervisor
    pool: Pool
    override: Model | None = None
    """Answers in place of every model, in users' tests."""
    _cache: dict[tuple[str, Catalog], Model] = attrs.Factory(dict)
    _onnx: trio.CapacityLimiter = attrs.Factory(lambda: trio.CapacityLimiter(1))

    def get(self, name: str | Model, catalog: Catalog) -> Model:
        if self.override:
            return self.override
        if not isinstance(name, str):
            return name
        if (name, catalog) not in self._cache:
            if len(self._cache) >= MAX_CACHED:
                self._cache.clear()
            try:
                self._cache[name, catalog] = self._make(catalog.choose(name), catalog)
            except ModelError as error:
                return _FailingModel(name, error)
        return self._cache[name, catalog]

    def embedder(self, name: str, catalog: Catalog) -> Embedder:
        from mastrad.models.embedders import LocalEmbedder, RemoteEmbedder

        name = catalog.choose(name) if name in catalog.aliases else name
        if provider := catalog.providers.get(name.partition("/")[0]):
            return RemoteEmbedder(name, provider, self.pool)
        return LocalEmbedder(name, self.root, self._onnx)

    def _make(self, name: str, catalog: Catalog) -> Model:
        names = {*catalog.providers, LOCAL}
        if provider := catalog.providers.get(name.partition("/")[0]):
            return RemoteModel(Target(name, provider, names), self.pool, provider.key())
        return LocalModel(name, self.root, names, self.supervisor, self.pool)


@attrs.frozen
class _FailingModel:
    """Fails only when it is called, so that a fallback list can skip it."""

    name: str
    error: ModelError

    async def generate(self, request: ModelRequest, emit: Emit) -> Reply:
        raise self.error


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
