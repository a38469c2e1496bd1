"""Calls processors' hooks on what goes to the model, and on what comes from it."""

import functools
from typing import Any

import attrs
import msgspec

from mastrad.core.convert import Invalid, parse_json
from mastrad.core.errors import MastradError, outline
from mastrad.core.events import ReasoningDelta, Retry, TextDelta, ToolCall, TripwireFired
from mastrad.core.messages import Call, Message, Reply, ToolResult
from mastrad.core.scrubber import output_scrubber
from mastrad.job.job import Job
from mastrad.job.run import Hook
from mastrad.models.base import ModelRequest
from mastrad.processors.definition import INPUT_TEXT, Tripwire
from mastrad.tools.invoke import UserCodeError, invoke, plain

MAX_RETRIES = 2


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
            reason = output_scrubber().mask(str(cause.reason))
            raise Tripped(TripwireFired(reason, hook.processor, cause.retry)) from None
        if isinstance(cause, MastradError):
            raise failure(hook, f"failed: {error.message}") from None
        # Its message may quote the very text that was to be removed.
        raise failure(hook, f"raised {outline(error)}.") from error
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


@attrs.define
class _Stage:
    hook: Hook
    held: list[str] = attrs.Factory(list)


class Screen:
    """Passes one step's reply through the hooks, and on to the job."""

    def __init__(self, job: Job) -> None:
        self._job, self._received = job, 0
        self._stages = [_Stage(hook) for hook in job.hooks_of("process_stream", "process_output")]
        self._reply: Reply | None = None

    async def stream(self, event: TextDelta | ReasoningDelta | Retry) -> None:
        if isinstance(event, Retry):
            self._stages, self._received = [_Stage(stage.hook) for stage in self._stages], 0
        if isinstance(event, Retry) or not self._stages:
            await self._job.stream(event)
        elif isinstance(event, TextDelta):  # reasoning could give away what a hook removes
            self._received += len(event.text)
            await self._pass(event.text, None)

    async def record(self, reply: Reply) -> Reply:
        """Records the screened reply, or raises `Tripped`, after which `trip` is to be called."""
        job, self._reply = self._job, reply
        screened = [await self._screen_call(call) for call in reply.calls]
        reply = attrs.evolve(reply, calls=tuple(call for call, _ in screened))
        if self._stages:
            await self._pass(reply.text[self._received :], reply)
            reply = attrs.evolve(reply, text=job.draft.text())
        job.record(reply)
        for call, trip in screened:
            if trip:
                text = f"The call was refused, so it did not run: {trip.reason}"
                job.record(ToolCall(call.id, call.tool, {}))
                job.record(trip)
                job.record(ToolResult(call.id, call.tool, text, is_error=True))
        return reply

    def trip(self, trip: TripwireFired) -> Reply:
        """Records the tripwire, the reply's cost, and the text that had been passed."""
        job, whole = self._job, self._reply or Reply(self._job.draft.model)
        trip = attrs.evolve(trip, retry=trip.retry and job.progress.corrections < MAX_RETRIES)
        if trip.retry and job.draft.deltas:
            job.record(Retry(job.draft.model, 0, trip.reason))
        reply = Reply(whole.model, job.draft.text(), usage=whole.usage, cost=whole.cost)
        job.record(reply)
        job.record(trip)
        if trip.retry:
            job.record(Message(f"Your answer was withheld: {trip.reason}\nAnswer again."))
        return reply

    async def _pass(self, text: str, whole: Reply | None) -> None:
        job = self._job
        for stage in self._stages:
            if not (text or whole):
                return
            hook = stage.hook
            stage.held.append(text)
            if hook.kind == "process_output" and not whole:
                return
            text, stage.held = "".join(stage.held), []
            if hook.kind == "process_stream":
                text = await self._release(stage, text, final=bool(whole))
            elif whole and (text or not whole.calls):
                final = not whole.calls and hook in job.spec.hooks.own
                text = await call_hook(job, hook, text, returns=str, final=final)
        if text:
            await job.stream(TextDelta(text))

    async def _release(self, stage: _Stage, text: str, *, final: bool) -> str:
        match await call_hook(self._job, stage.hook, text, final=final):
            case str(release):
                return release
            case (str(release), str(hold)) if not (final and hold):
                stage.held.append(hold)
                return release
        raise failure(stage.hook, "must return text or (release, hold), and hold none when final.")

    async def _screen_call(self, call: Call) -> tuple[Call, TripwireFired | None]:
        """Returns the screened call, and a tripwire if it is refused."""
        for hook in self._job.hooks_of("process_tool_call"):
            try:
                args = parse_json(call.arguments.strip() or "{}")
            except Invalid:
                args = None
            if not isinstance(args, dict):  # no hook can judge it, and no tool would take it
                trip = TripwireFired(
                    "its arguments are not a JSON object.", hook.processor, retry=True
                )
                return attrs.evolve(call, arguments="{}"), trip
            try:
                args = await call_hook(self._job, hook, call.tool, args, returns=dict)
            except Tripped as tripped:
                if not tripped.trip.retry:
                    raise
                return attrs.evolve(call, arguments="{}"), tripped.trip
            call = attrs.evolve(call, arguments=msgspec.json.encode(plain(args)).decode())
        return call, None
