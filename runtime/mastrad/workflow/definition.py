"""Checks a workflow's function, and makes of it a blueprint that runs as an agent's does."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from mastrad.agent.definition import Agent
from mastrad.agent.spec import WORKFLOW, AgentSpec, Body, workflow_tool_name
from mastrad.core.problems import ConfigError, Location
from mastrad.core.schema import Schema
from mastrad.models.catalog import Catalog
from mastrad.tools.definition import check_name, location_of
from mastrad.workflow.perform import perform


def is_meant_as_workflow(function: object) -> bool:
    """Else it is a helper that happens to have its file's name."""
    if not inspect.isfunction(function):
        return False
    names = list(inspect.signature(function).parameters)
    return names[:1] == ["ctx"] or (inspect.iscoroutinefunction(function) and len(names) == 2)


def check_workflow(key: str, function: Any, catalog: Catalog, owner: Location) -> AgentSpec:
    location = location_of(function, owner)
    check_name(workflow_tool_name(key), location)
    names = list(inspect.signature(function).parameters) if callable(function) else []
    if not inspect.iscoroutinefunction(function) or len(names) != 2:
        message = f"workflow {key!r} is not an async function of two parameters"
        raise ConfigError(location, message, fix="Write it as `async def name(ctx, input):`.")
    try:
        arguments, output = _shapes(function, names[1])
    except (ValueError, TypeError, NameError, AttributeError, SyntaxError) as error:
        raise ConfigError(
            location,
            f"the input or output of workflow {key!r} has no JSON Schema: {error}",
            fix="Use JSON types, enums, literals, dataclasses, attrs classes or pydantic models.",
        ) from None
    return AgentSpec(
        definition=Agent(location=location),
        id=WORKFLOW + key,
        name=key,
        description=inspect.getdoc(function) or f"Runs the workflow {key}.",
        address=WORKFLOW + key,
        catalog=catalog,
        body=Body(arguments, output, functools.partial(perform, function)),
    )


def _shapes(function: Callable[..., Any], name: str) -> tuple[Schema, Schema]:
    hints = typing.get_type_hints(function, include_extras=True)
    field: tuple[Any, ...] = "input", hints.get(name, Any)
    default = inspect.signature(function).parameters[name].default
    if default is not inspect.Parameter.empty:
        field += (msgspec.field(default_factory=lambda: default),)
    elif field[1] in (Any, type(None)) or type(None) in typing.get_args(field[1]):
        field += (None,)
    return Schema.of(msgspec.defstruct("Arguments", [field])), Schema.of(hints.get("return", Any))
