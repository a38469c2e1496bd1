"""Processors as a user writes them."""

from collections.abc import Callable, Sequence
from typing import Any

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
