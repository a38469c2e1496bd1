"""Processors as a user writes them, and the checked hooks that the loop calls."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs

from mastrad.core.problems import Location

INPUT_TEXT = "process_input_text"  # what a plain function among the input processors is


class Processor:
    """Define any of these hooks, sync or async. Each returns a replacement, or else `None`.

    process_input(messages)             a run's input, before it is stored
    process_step(request)               each request to the model
    process_tool_call(tool, args)       each call, before it is shown, approved or run
    process_tool_result(tool, result)   each result, before it is shown or stored
    process_stream(text)                each piece of a reply; may return `(release, hold)`
    process_output(text)                each reply's whole text, which is held back until then

    A hook may also take `ctx: RunContext`, and the last two may take `final`.
    """


class Judging(Processor):
    """A built-in one that asks a model, which is checked along with the agent's own."""

    model: Any
    location: Location


class Tripwire(Exception):
    """Ends the run. With `retry`, the model is told the reason instead, and goes on."""

    def __init__(self, reason: str, *, retry: bool = False) -> None:
        super().__init__(reason)
        self.reason, self.retry = str(reason), retry


Processors = Sequence[Processor | Callable[..., Any]]


@attrs.frozen
class Hook:
    kind: str
    processor: str
    function: Callable[..., Any]
    location: Location
    wants: tuple[tuple[str, str], ...]
    """Each further parameter's name, and what it takes: `context`, `final` or `job`."""


@attrs.frozen
class Hooks:
    own: tuple[Hook, ...] = ()
    for_children: tuple[Hook, ...] = ()
    """The output processors' hooks: what a sub-agent says reaches the same clients."""

    @property
    def screens_input(self) -> bool:
        return any(hook.kind in ("process_input", INPUT_TEXT) for hook in self.own)

    @property
    def judging(self) -> list[Judging]:
        owners = (getattr(hook.function, "__self__", None) for hook in self.own)
        return [owner for owner in owners if isinstance(owner, Judging)]
