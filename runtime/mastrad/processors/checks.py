"""Checks an agent's processors, and finds their hooks."""

import functools
import inspect
import typing
from collections.abc import Iterator
from typing import Any, Literal

import attrs

from mastrad.core.context import RunContext
from mastrad.core.errors import suggest
from mastrad.core.problems import ConfigError, Location, Problems, signature_of
from mastrad.job.run import Hook, Hooks
from mastrad.models.judge import CheckJudge, Judge
from mastrad.processors.definition import INPUT_TEXT, Judging, Processor
from mastrad.tools.definition import location_of

Side = Literal["input", "output"]

# Each hook's positional parameters, and the lists in which it is called.
HOOKS: dict[str, tuple[tuple[str, ...], tuple[Side, ...]]] = {
    "process_input": (("messages",), ("input",)),
    "process_step": (("request",), ("input",)),
    "process_tool_call": (("tool", "args"), ("input", "output")),
    "process_tool_result": (("tool", "result"), ("input", "output")),
    "process_stream": (("text",), ("output",)),
    "process_output": (("text",), ("output",)),
}
TOOL_HOOKS = "process_tool_call", "process_tool_result"


def check_processors(
    inputs: object, outputs: object, location: Location, check_judge: CheckJudge, problems: Problems
) -> Hooks:
    before, after = (
        list(_side(given, side, location, check_judge, problems))
        for given, side in ((inputs, "input"), (outputs, "output"))
    )
    screens_input = any(hook.kind in ("process_input", INPUT_TEXT) for hook in before)
    # One processor may be in both lists, and its tool hooks still run once.
    return Hooks(tuple(dict.fromkeys(before + after)), tuple(after), screens_input)


def for_one_tool(hook: Hook, name: str) -> Hook:
    """Narrows a hook on tools' calls or results, so that it passes those of other tools."""

    def call(tool: str, value: object, /, **extras: object) -> Any:
        return hook.function(tool, value, **extras) if tool == name else None

    async def call_async(tool: str, value: object, /, **extras: object) -> Any:
        return await hook.function(tool, value, **extras) if tool == name else None

    is_async = inspect.iscoroutinefunction(hook.function)
    return attrs.evolve(hook, function=call_async if is_async else call)


def _side(
    given: object, side: Any, location: Location, check_judge: CheckJudge, problems: Problems
) -> Iterator[Hook]:
    if not isinstance(given, list | tuple):
        message = f"`{side}_processors` is a {type(given).__name__}"
        problems.error(location, message, fix="Make it a list.")
        return
    for processor in given:
        with problems.collect():
            asks = isinstance(processor, Judging)
            judge = check_judge(processor.model, processor.location) if asks else None
            yield from _hooks(processor, side, location, judge)


def _hooks(processor: object, side: Side, location: Location, judge: Judge | None) -> list[Hook]:
    if inspect.isroutine(processor) or isinstance(processor, functools.partial):
        kind = INPUT_TEXT if side == "input" else "process_output"
        name = getattr(getattr(processor, "func", processor), "__name__", "?")
        return [_hook(kind, name, processor, location, None)]
    if not isinstance(processor, Processor):
        what = "a class" if isinstance(processor, type) else f"a {type(processor).__name__}"
        fix = "Give a function of the text, or an instance of a Processor."
        raise ConfigError(location, f"a processor cannot be {what}", fix=fix)

    defined = {name: getattr(processor, name) for name in dir(processor) if name[:8] == "process_"}
    for name in defined.keys() - HOOKS:
        where = location_of(defined[name], location)
        raise ConfigError(where, f"there is no hook {name!r}", fix=suggest(name, HOOKS))
    title = str(getattr(processor, "name", type(processor).__name__))
    fitting = [kind for kind, (_, sides) in HOOKS.items() if side in sides]
    if defined.keys().isdisjoint(fitting):
        message = f"{title} would do nothing among the {side} processors"
        raise ConfigError(
            location, message, fix=f"Move it, or define one of: {', '.join(fitting)}."
        )
    return [
        _hook(kind, title, defined[kind], location, judge) for kind in fitting if kind in defined
    ]


def _hook(kind: str, name: str, function: Any, owner: Location, judge: Judge | None) -> Hook:
    given = HOOKS[kind][0] if kind in HOOKS else ("text",)
    location, wants = location_of(function, owner), {}
    try:
        signature = signature_of(function)
    except ValueError:  # a built-in, such as str.strip may be
        return Hook(kind, name, function, location, ())
    for parameter in list(signature.parameters.values())[len(given) :]:
        if parameter.name == "ctx" or _is_context(parameter.annotation):
            wants[parameter.name] = "context"
        elif parameter.name == "final" and kind in ("process_stream", "process_output"):
            wants["final"] = "final"
        elif parameter.name == "judge" and judge:
            wants["judge"] = "judge"
    try:
        signature.bind(*given, **wants)
    except TypeError:
        message = f"processor {name!r} does not take what it is called with"
        fix = (
            f"Give it the parameters ({', '.join(given)}), and then `ctx: RunContext` if you like."
        )
        raise ConfigError(location, message, fix=fix) from None
    return Hook(kind, name, function, location, tuple(wants.items()), judge)


def _is_context(annotation: object) -> bool:
    name = getattr(annotation, "__forward_arg__", annotation)
    return RunContext in (annotation, *typing.get_args(annotation)) or name == "RunContext"
