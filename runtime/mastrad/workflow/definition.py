"""Checks a workflow's function, and makes of it a blueprint that runs as an agent's does."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from mastrad.agent.definition import Agent
from mastrad.agent.spec import WORKFLOW, Blueprint, Body, workflow_tool_name
from mastrad.core.problems import ConfigError, Place
from mastrad.core.schema import Shape
from mastrad.models.catalog import Catalog
from mastrad.tools.definition import check_name, place_of
from mastrad.workflow.perform import perform


def is_meant_as_workflow(function: object) -> bool:
    """Else it is a helper that happens to have its file's name."""
    if not inspect.isfunction(function):
        return False
    names = list(inspect.signature(function).parameters)
    return names[:1] == ["ctx"] or (inspect.iscoroutinefunction(function) and len(names) == 2)


def check_workflow(key: str, function: Any, catalog: Catalog, owner: Place) -> Blueprint:
    place = place_of(function, owner)
    check_name(workflow_tool_name(key), place)
    names = list(inspect.signature(function).parameters) if callable(function) else []
    if not inspect.iscoroutinefunction(function) or len(names) != 2:
        message = f"workflow {key!r} is not an async function of two parameters"
        raise ConfigError(place, message, fix="Write it as `async def name(ctx, input):`.")
    try:
        arguments, output = _shapes(function, names[1])
    except (ValueError, TypeError, NameError, AttributeError, SyntaxError) as error:
        raise ConfigError(
            place,
            f"the input or output of workflow {key!r} has no JSON Schema: {error}",
            fix="Use JSON types, enums, literals, dataclasses, attrs classes or pydantic models.",
        ) from None
    return Blueprint(
        definition=Agent(place=place),
        id=WORKFLOW + key,
        name=key,
        description=inspect.getdoc(function) or f"Runs the workflow {key}.",
        address=WORKFLOW + key,
        catalog=catalog,
        body=Body(arguments, output, functools.partial(perform, function)),
    )


def _shapes(function: Callable[..., Any], name: str) -> tuple[Shape, Shape]:
    hints = typing.get_type_hints(function, include_extras=True)
    field: tuple[Any, ...] = "input", hints.get(name, Any)
    default = inspect.signature(function).parameters[name].default
    if default is not inspect.Parameter.empty:
        field += (msgspec.field(default_factory=lambda: default),)
    elif field[1] in (Any, type(None)) or type(None) in typing.get_args(field[1]):
        field += (None,)
    return Shape.of(msgspec.defstruct("Arguments", [field])), Shape.of(hints.get("return", Any))
