"""What goes to the model: the input, each request, and each tool's result."""

from collections.abc import Sequence

import attrs

from mastrad.agent.job import Job
from mastrad.core.messages import Message, ToolResult
from mastrad.models.base import ModelRequest
from mastrad.processors.calling import Tripped, call_hook, failure, hooks_of
from mastrad.processors.definition import INPUT_TEXT, Hook
from mastrad.tools.invoke import plain


async def screen_input(job: Job) -> Sequence[Message]:
    """No input is left if a tripwire stops it."""
    messages = list(job.input)
    try:
        for hook in hooks_of(job, "process_input", INPUT_TEXT):
            if hook.kind == INPUT_TEXT:
                messages = [await _each_text(job, hook, message) for message in messages]
            else:
                messages = await call_hook(job, hook, messages, returns=list)
            if not messages or not all(map(_is_message, messages)):
                raise failure(hook, "returned no list of messages. To stop a run, raise Tripwire.")
    except Tripped as tripped:
        job.begin(())
        job.record(attrs.evolve(tripped.trip, retry=False))
        return ()
    return messages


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
        for hook in hooks_of(job, "process_step"):
            request = await call_hook(job, hook, request, returns=ModelRequest)
    except Tripped as tripped:  # there is no answer to try again
        raise Tripped(attrs.evolve(tripped.trip, retry=False)) from None
    return request


async def screen_result(job: Job, result: ToolResult) -> ToolResult:
    try:
        for hook in hooks_of(job, "process_tool_result"):
            value = await call_hook(job, hook, result.tool, result.result)
            result = attrs.evolve(result, result=plain(value))
    except Tripped as tripped:
        job.record(tripped.trip)
        text = f"The call ran, but its result is withheld: {tripped.trip.reason}"
        return ToolResult(result.call_id, result.tool, text, is_error=True)
    return result
