"""The interface of a provider API: how to build a request and read a stream, with no I/O."""

import importlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs

from mastrad.models.base import ModelRequest
from mastrad.models.providers import Provider
from mastrad.models.stream import Reader

Json = dict[str, Any]


@attrs.frozen
class Target:
    """The model that a request is for."""

    name: str
    provider: Provider
    all_providers: Collection[str] = ()

    @property
    def id(self) -> str:
        """The name as the provider knows it."""
        return self.name.partition("/")[2]


@attrs.frozen
class Api:
    path: str
    """What follows the base URL. `{model}` stands for the model's id."""
    build_body: Callable[[Target, ModelRequest], Json]
    reader: Callable[[str], Reader]
    key_header: str = "authorization"
    headers: Mapping[str, str] = attrs.Factory(dict)
    takes_stop: bool = True


def api_of(provider: Provider) -> Api:
    """Imports the module that is named after the provider's API, so that no other is loaded."""
    api: Api = importlib.import_module(f"mastrad.models.{provider.api.replace('-', '_')}").API
    return api
