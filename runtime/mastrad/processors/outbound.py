"""Screens what comes from the model, before it is streamed or recorded."""

import attrs
import msgspec

from mastrad.core.convert import Invalid, parse_json
from mastrad.core.events import ReasoningDelta, Retry, TextDelta, ToolCall, TripwireFired
from mastrad.core.messages import Call, Message, Reply, ToolResult
from mastrad.job.job import Job
from mastrad.job.run import Hook
from mastrad.processors.inbound import Tripped, call_hook, failure
from mastrad.tools.invoke import plain

MAX_RETRIES = 2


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
