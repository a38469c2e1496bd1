"""Checks a workflow's function, and makes a `WorkflowSpec` of it."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import msgspec

from mastrad.core.convert import Invalid, check_json
from mastrad.core.messages import Message
from mastrad.core.options import RunOptions
from mastrad.core.problems import ConfigError, Location, signature_of
from mastrad.core.schema import Schema
from mastrad.job.delegation import tool_name
from mastrad.job.run import WORKFLOW, Hooks
from mastrad.tools.definition import check_name, location_of


@attrs.frozen(eq=False)
class WorkflowSpec:
    """A `Runnable`. Its job's input is JSON that fits `arguments`."""

    name: str
    definition: Callable[..., Any]
    location: Location
    arguments: Schema
    output: Schema
    options: RunOptions = attrs.Factory(RunOptions)
    hooks: Hooks = attrs.Factory(Hooks)

    @property
    def id(self) -> str:
        return WORKFLOW + self.name

    @property
    def address(self) -> str:
        return self.id

    @property
    def description(self) -> str:
        return inspect.getdoc(self.definition) or f"Runs the workflow {self.name}."

    @property
    def parameters(self) -> dict[str, Any]:
        return self.arguments.schema

    def prompt(self, arguments: Any) -> str:
        self.arguments.build(arguments)
        return msgspec.json.encode(arguments).decode()

    def messages(self, input: Any) -> Sequence[Message]:
        """Checks a run's input, and encodes it as its one message."""
        try:
            check_json(input)
        except ValueError as error:
            raise Invalid([(("input",), str(error), "")]) from None
        return [Message(self.prompt({} if input is None else {"input": input}))]


def is_meant_as_workflow(function: object) -> bool:
    """Tells a workflow from a helper that happens to have its file's name."""
    if not inspect.isfunction(function):
        return False
    names = list(signature_of(function).parameters)
    return names[:1] == ["ctx"] or (inspect.iscoroutinefunction(function) and len(names) == 2)


def check_workflow(key: str, function: Any, owner: Location) -> WorkflowSpec:
    location = location_of(function, owner)
    check_name(tool_name(WORKFLOW + key), location)
    names = list(signature_of(function).parameters) if callable(function) else []
    if not inspect.iscoroutinefunction(function) or len(names) != 2:
        message = f"workflow {key!r} is not an async function of two parameters"
        raise ConfigError(location, message, fix="Write it as `async def name(ctx, input):`.")
    try:
        arguments, output = _schemas(function, names[1])
    except (ValueError, TypeError, NameError, AttributeError, SyntaxError) as error:
        raise ConfigError(
            location,
            f"the input or output of workflow {key!r} has no JSON Schema: {error}",
            fix="Use JSON types, enums, literals, dataclasses, attrs classes or pydantic models.",
        ) from None
    return WorkflowSpec(key, function, location, arguments, output)


def _schemas(function: Callable[..., Any], name: str) -> tuple[Schema, Schema]:
    hints = typing.get_type_hints(function, include_extras=True)
    field: tuple[Any, ...] = "input", hints.get(name, Any)
    default = signature_of(function).parameters[name].default
    if default is not inspect.Parameter.empty:
        field += (msgspec.field(default_factory=lambda: default),)
    elif field[1] in (Any, type(None)) or type(None) in typing.get_args(field[1]):
        field += (None,)
    return Schema.of(msgspec.defstruct("Arguments", [field])), Schema.of(hints.get("return", Any))
