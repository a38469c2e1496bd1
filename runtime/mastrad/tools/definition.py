"""Makes a tool of a function: its signature is the schema, and its docstring the description."""

import copy
import enum
import functools
import inspect
import math
import re
import typing
from annotationlib import Format
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, Literal, overload

import attrs
import msgspec
from attrs.validators import in_, instance_of

from mastrad.core.context import RunContext
from mastrad.core.messages import ToolSpec
from mastrad.core.options import positive
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.core.schema import Schema

Backend = Literal["trio", "asyncio"]

DEFAULT_TIMEOUT = 600.0
_ALL_ARGUMENTS = re.compile("args|arguments|kwargs|params|inputs?|[a-z]")
SAFE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts


def _check_rule(_: object, __: object, rule: object) -> None:
    if not isinstance(rule, bool) and not callable(rule):
        raise ValueError("require_approval must be True, False or a function of the arguments")


@attrs.frozen
class ToolOptions:
    require_approval: bool | Callable[..., Any] = attrs.field(default=False, validator=_check_rule)
    idempotent: bool = attrs.field(default=False, validator=instance_of(bool))
    timeout: float = attrs.field(default=DEFAULT_TIMEOUT, validator=positive)
    backend: Backend = attrs.field(default="trio", validator=in_(typing.get_args(Backend)))


@overload
def tool[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def tool[F: Callable[..., Any]](
    *,
    require_approval: bool | Callable[..., Any] = ...,
    idempotent: bool = ...,
    timeout: float | None = ...,
    backend: Backend = ...,
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, timeout: float | None = DEFAULT_TIMEOUT, **others: Any) -> Any:
    """Sets a tool's options. Returns the function itself, which can still be called directly."""
    options = ToolOptions(timeout=math.inf if timeout is None else timeout, **others)

    def mark(function: Any) -> Any:
        function.tool_options = options
        return function

    return mark if function is None else mark(function)


@attrs.frozen
class Tool:
    spec: ToolSpec
    arguments: Schema
    function: Callable[..., Any]
    options: ToolOptions
    context_parameters: tuple[str, ...]
    location: Location


def check_name(name: object, location: Location) -> None:
    if not isinstance(name, str) or not SAFE_NAME.fullmatch(name):
        fix = "Rename it: up to 64 ASCII letters, digits, `_` and `-`, starting with a letter."
        raise ConfigError(location, f"providers refuse {name!r} as a tool's name", fix=fix)


def location_of(function: object, fallback: Location) -> Location:
    code = getattr(_innermost(function), "__code__", None)
    return Location(Path(code.co_filename), code.co_firstlineno) if code else fallback


def make_tool(name: str, function: object, owner: Location, problems: Problems) -> Tool:
    """Raises `ConfigError` if `function` cannot be a tool; `problems` takes the warnings."""
    location = location_of(function, owner)
    check_name(name, location)
    inner = _innermost(function)
    if not callable(function) or not inspect.isroutine(inner):
        message = f"tool {name!r} is a {type(function).__name__}"
        raise ConfigError(location, message, fix="Make it a function.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        fix = "Return the result, and report progress with `RunContext.emit`."
        raise ConfigError(location, f"tool {name!r} is a generator", fix=fix)
    options = getattr(function, "tool_options", getattr(inner, "tool_options", ToolOptions()))

    description, notes = _read_docstring(inner)
    if not description:
        fix = "Add one: the model reads it to decide when to call the tool."
        problems.warn(location, f"tool {name!r} has no docstring", fix=fix)
    try:
        fields, contexts = _read_signature(function, location, problems)
        arguments = Schema.of(msgspec.defstruct("Arguments", fields, kw_only=True))
    except ConfigError:
        raise
    except Exception as error:  # annotations are evaluated only now, and may raise anything
        fix = (
            "Use JSON types, enums, literals, dataclasses, attrs classes or pydantic models, "
            "defined or imported at the top level of a module, and not under `TYPE_CHECKING`."
        )
        message = f"the signature of tool {name!r} has no JSON Schema: {error}"
        raise ConfigError(location, message, fix=fix) from None
    for parameter, schema in arguments.schema["properties"].items():
        if note := notes.get(parameter):
            schema["description"] = note
    if callable(rule := options.require_approval):
        adapted = _adapt_rule(rule, arguments.schema["properties"], location)
        options = attrs.evolve(options, require_approval=adapted)
    spec = ToolSpec(name, description, arguments.schema)
    return Tool(spec, arguments, function, options, contexts, location)


def _adapt_rule(
    rule: Callable[..., Any], names: Collection[str], location: Location
) -> Callable[[dict[str, Any]], Any]:
    """Adapts an approval rule, which takes some arguments by name or else all in one dict."""
    parameters = inspect.signature(rule, annotation_format=Format.FORWARDREF).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    named = [name for name, each in parameters.items() if each.kind is not each.VAR_KEYWORD]
    if all(name in names for name in named):
        wanted = names if takes_all else named
        return lambda arguments: rule(**{name: arguments[name] for name in wanted})
    # The name must say so, or a misspelt parameter would get the dict and skip the approval.
    if len(parameters) == 1 and _ALL_ARGUMENTS.fullmatch(next(iter(parameters))):
        return rule
    message = "the `require_approval` function takes an argument that the tool does not"
    raise ConfigError(location, message, fix=f"Take any of: {', '.join(names)}; or all, as `args`.")


def _innermost(function: Any) -> Any:
    return inspect.unwrap(function.func if isinstance(function, functools.partial) else function)


def _read_docstring(function: object) -> tuple[str, dict[str, str | None]]:
    """Returns the description and each parameter's, from Google's, NumPy's or Sphinx's style."""
    text = inspect.getdoc(function) or ""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {note.arg_name: note.description for note in parsed.params}
    only_parameters = notes and len(parsed.meta) == len(parsed.params)
    return ((parsed.description or "").strip() if only_parameters else text), notes


def _read_signature(
    function: Callable[..., Any], location: Location, problems: Problems
) -> tuple[list[Any], tuple[str, ...]]:
    """Returns the fields that the model fills in, and the names of `RunContext` parameters."""
    fields: list[tuple[Any, ...]] = []
    contexts = []
    hints = typing.get_type_hints(_innermost(function), include_extras=True)
    bound = function.keywords if isinstance(function, functools.partial) else {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            fix = "Give each argument a name of its own: the model passes them by name."
            message = f"parameter `{parameter}` cannot be passed by name"
            raise ConfigError(location, message, fix=fix)
        if name in bound:
            continue
        if name not in hints:
            fix = "Annotate it, so that the model knows what to pass and the value is checked."
            problems.warn(location, f"parameter {name!r} has no type", fix=fix)
        hint, default = hints.get(name, Any), parameter.default
        if hint in (RunContext, RunContext | None):
            contexts.append(name)
        elif default is parameter.empty:
            fields.append((name, hint))
        elif isinstance(default, str | int | float | enum.Enum | None):
            fields.append((name, hint, default))
        else:  # msgspec takes no mutable default, and can show few others in a schema
            fresh = functools.partial(copy.copy, default)
            fields.append((name, hint, msgspec.field(default_factory=fresh)))
    return fields, tuple(contexts)
