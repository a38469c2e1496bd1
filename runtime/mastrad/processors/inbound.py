"""Calls processors' hooks, and screens what goes to the model: input, requests and tool results."""

import functools
import logging
from typing import Any

import attrs

from mastrad.core.errors import MastradError
from mastrad.core.events import TripwireFired
from mastrad.core.messages import Message, ToolResult
from mastrad.core.secrets import redact
from mastrad.job.job import Job
from mastrad.job.run import Hook
from mastrad.models.base import ModelRequest
from mastrad.processors.definition import INPUT_TEXT, Tripwire
from mastrad.tools.invoke import UserCodeError, invoke, plain

log = logging.getLogger(__name__)


class Tripped(Exception):
    def __init__(self, trip: TripwireFired) -> None:
        self.trip = trip


async def call_hook(
    job: Job, hook: Hook, *args: Any, returns: Any = object, final: bool = False
) -> Any:
    """Returns the hook's replacement for the last of `args`. Raises `Tripped`."""
    extras: dict[str, Any] = {name: final for name, _ in hook.wants}
    for name, what in hook.wants:
        if what == "context":
            extras[name] = job.context()
        elif what == "judge" and hook.judge:
            extras[name] = functools.partial(hook.judge.ask, job.run.models, record=job.record)
    try:
        value = await invoke(functools.partial(hook.function, *args, **extras), job.threads)
    except UserCodeError as error:
        if isinstance(cause := error.__cause__, Tripwire):
            raise Tripped(TripwireFired(cause.reason, hook.processor, cause.retry)) from None
        if isinstance(cause, MastradError):
            raise failure(hook, f"failed: {error.message}") from None
        # An exception may quote the very text that was to be removed, so no client reads it.
        log.error("%s: %s", hook.location, redact(error.message, job.run.context))
        raise failure(hook, f"raised {type(cause).__name__}. The log has its message.") from None
    if value is None:
        return args[-1]
    if not isinstance(value, returns):
        raise failure(hook, f"returned a {type(value).__name__}. See its hook in the docs.")
    return value


def failure(hook: Hook, what: str) -> MastradError:
    return MastradError("processor_failed", f"{hook.location}: processor {hook.processor!r} {what}")


async def screen_input(job: Job) -> bool:
    """Replaces a new job's input with what its hooks pass. Returns False if a tripwire fires."""
    if job.progress.messages or job.progress.tripwire is not None:
        return True
    if not job.input:
        message = "the run stopped before its processors had passed its input. Send it again."
        raise MastradError("input_lost", message)
    messages = list(job.input)
    try:
        for hook in job.hooks_of("process_input", INPUT_TEXT):
            if hook.kind == INPUT_TEXT:
                messages = [await _each_text(job, hook, message) for message in messages]
            else:
                messages = await call_hook(job, hook, messages, returns=list)
            if not messages or not all(map(_is_message, messages)):
                raise failure(hook, "returned no list of messages. To stop a run, raise Tripwire.")
    except Tripped as tripped:
        job.begin(())
        job.record(attrs.evolve(tripped.trip, retry=False))
        return False
    job.input = messages
    return True


def _is_message(value: object) -> bool:
    return isinstance(value, Message) and isinstance(value.content, str | tuple)


async def _each_text(job: Job, hook: Hook, message: Message) -> Message:
    if isinstance(content := message.content, str):
        return attrs.evolve(message, content=await call_hook(job, hook, content, returns=str))
    parts = [
        attrs.evolve(part, text=await call_hook(job, hook, part.text, returns=str))
        if part.text
        else part
        for part in content
    ]
    return attrs.evolve(message, content=tuple(parts))


async def screen_request(job: Job, request: ModelRequest) -> ModelRequest:
    try:
        for hook in job.hooks_of("process_step"):
            request = await call_hook(job, hook, request, returns=ModelRequest)
    except Tripped as tripped:  # there is no answer to try again
        raise Tripped(attrs.evolve(tripped.trip, retry=False)) from None
    return request


async def screen_result(job: Job, result: ToolResult) -> ToolResult:
    try:
        for hook in job.hooks_of("process_tool_result"):
            value = await call_hook(job, hook, result.tool, result.result)
            result = attrs.evolve(result, result=plain(value))
    except Tripped as tripped:
        job.record(tripped.trip)
        text = f"The call ran, but its result is withheld: {tripped.trip.reason}"
        return ToolResult(result.call_id, result.tool, text, is_error=True)
    return result
