"""The method table. A method is a function, and its annotations are its schema.

It returns one attrs value, or else plain data.
"""

import importlib
import inspect
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

from mastrad.core.convert import converter, parse
from mastrad.core.errors import MastradError, describe, log_fault, suggest
from mastrad.core.events import Sink
from mastrad.runtime import Runtime

log = logging.getLogger(__name__)

Handler = Callable[[Runtime, Any, Sink], Awaitable[Any]]


@attrs.frozen
class NoParams:
    pass


@attrs.frozen
class Method:
    handler: Handler
    params: type
    description: str


_METHODS: dict[str, Method] = {}
_MODULES = (
    "daemon",
    "agents",
    "runs",
    "threads",
    "workspaces",
    "workflows",
    "scores",
    "schedules",
    "stored_workspaces",
    "stored_agents",
)


def methods() -> Mapping[str, Method]:
    _find("")
    return _METHODS


def _find(name: str) -> Method | None:
    """Finds a method, importing no more modules than it must, so that a first run starts soon."""
    for module in _MODULES:
        if name in _METHODS:
            break
        importlib.import_module(f"mastrad.api.{module}")
    return _METHODS.get(name)


def method[H: Handler](name: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        params = inspect.get_annotations(handler)["params"]
        _METHODS[name] = Method(handler, params, inspect.getdoc(handler) or "")
        return handler

    return register


async def dispatch(runtime: Runtime, name: str, params: object, sink: Sink) -> Any:
    """Calls a method with plain data, and returns plain data. Raises only `MastradError`."""
    if not (found := _find(name)):
        message = f"there is no method {name[:100]!r}. {suggest(name, _METHODS)}"
        raise MastradError("method_not_found", message)
    try:
        result = await found.handler(runtime, parse(found.params, params), sink)
        return converter.unstructure(result) if attrs.has(type(result)) else result
    except MastradError:
        raise
    except Exception as error:
        log_fault(log, name, error)
        raise MastradError("internal_error", describe(error)) from None
