"""Runs a workflow's function with its `ctx`, each of whose methods is a step."""

import contextlib
import datetime
import functools
import math
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import attrs
import msgspec
import trio

from mastrad.core.convert import Invalid
from mastrad.core.errors import MastradError, describe, suggest
from mastrad.core.events import RepeatStep, ResumeValue, ToolCall, ToolStart
from mastrad.core.ids import idempotency_key
from mastrad.core.messages import Call, ToolResult
from mastrad.core.options import RunOptions
from mastrad.core.problems import Location
from mastrad.core.results import RunResult, Waiting
from mastrad.core.schema import Schema
from mastrad.job.delegation import delegate, tool_name
from mastrad.job.job import Job
from mastrad.job.run import WORKFLOW
from mastrad.models.retry import backoff
from mastrad.tools.definition import Backend, ToolOptions
from mastrad.tools.invoke import UserCodeError, invoke
from mastrad.tools.threads import Slot
from mastrad.workflow import values
from mastrad.workflow.definition import WorkflowSpec
from mastrad.workflow.steps import Halt, StepFailed, Steps, Work
from mastrad.workflow.values import Fingerprint

SHORT_SLEEP = 5.0  # seconds; a workflow that sleeps longer is suspended
_DEFAULT_OPTIONS = ToolOptions()


Function = Callable[..., Any]
Bound = functools.partial[Any]


@attrs.frozen
class _Policy:
    retries: int
    idempotent: bool
    timeout: float = math.inf


class WorkflowContext:
    def __init__(self, job: Job, steps: Steps) -> None:
        self._job, self._steps = job, steps
        self.run_id, self.resource = job.run.id, job.run.resource
        self.context, self.deps = job.run.context, job.run.deps

    @property
    def idempotency_key(self) -> str:
        """The same at this point on every try, and different in or after any other step."""
        return idempotency_key(self.run_id, f"{self._job.id}:{self._steps.next_key()}")

    async def step(
        self,
        function: Function,
        /,
        *args: Any,
        retries: int = 0,
        idempotent: bool = False,
        timeout: float = math.inf,
        **kwargs: Any,
    ) -> Any:
        """Calls a function, sync or async, unless this run has its result. Raises `StepFailed`."""
        bound = functools.partial(_checked(function), *args, **kwargs)
        with self._steps.next_position() as position:
            policy = _Policy(retries, idempotent, timeout)
            return await self._call(position, bound, self._identify(bound), policy)

    async def map(
        self,
        function: Function,
        items: Iterable[Any],
        *,
        concurrency: int = 8,
        retries: int = 0,
        idempotent: bool = False,
    ) -> list[Any]:
        """Takes a step for each item, so many at once. The results are in the items' order."""
        fingerprint = self._identify(_checked(function))
        calls = [(functools.partial(function, x), fingerprint.with_item(x)) for x in items]
        return await self._each(calls, concurrency, _Policy(retries, idempotent))

    async def parallel(
        self, *functions: Function, retries: int = 0, idempotent: bool = False
    ) -> list[Any]:
        """Takes a step for each function, all at once. They take no arguments."""
        calls = [(functools.partial(_checked(each)), self._identify(each)) for each in functions]
        return await self._each(calls, len(calls) or 1, _Policy(retries, idempotent))

    async def agent(self, name: str, prompt: str, *, output: Any = None) -> Any:
        """Runs a top-level agent. Returns its text, or with `output=SomeClass`, one of those."""
        runnables, schema = self._job.run.runnables, _schema(output)
        if name not in runnables or name.startswith(WORKFLOW):
            agents = [id for id in runnables if not id.startswith(WORKFLOW)]
            message = f"there is no agent {name!r}. {suggest(name, agents)}"
            raise MastradError("agent_not_found", message)
        if not isinstance(prompt, str) or not prompt:
            raise MastradError("workflow_misuse", "an agent's prompt must be text, and not empty.")

        async def work(call: ToolCall) -> ToolResult | None:
            asked, options = Call(call.call_id, call.tool, ""), RunOptions(output_schema=schema)
            return await delegate(self._job, asked, name, runnables[name], prompt, options)

        return _typed(name, await self._take(tool_name(name), work, prompt, {}), schema)

    async def sleep(self, until: float | datetime.timedelta | datetime.datetime) -> None:
        """Waits so many seconds, or until a time."""
        if isinstance(until, datetime.timedelta):
            until = until.total_seconds()
        wake = until.timestamp() if isinstance(until, datetime.datetime) else time.time() + until
        if not abs(wake) < 2**40:
            raise MastradError("workflow_misuse", "ctx.sleep needs a time that will come.")

        async def work(call: ToolCall) -> ToolResult | None:
            first = self._job.progress.calls[call.call_id]  # on a resume, the time that was set
            assert isinstance(first, ToolCall)
            if (left := first.args["until"] - time.time()) > SHORT_SLEEP:
                self._job.waiting.append(Waiting(call.call_id, until=first.args["until"]))
                return None
            await trio.sleep(max(left, 0))
            return ToolResult(call.call_id, call.tool, None)

        await self._take("sleep", work, None, {"until": wake})

    async def suspend(self, payload: Any = None, *, output: Any = None) -> Any:
        """Stops the run until `workflows.resume` gives it a value, which must fit `output`."""
        payload, schema = values.as_data(payload), _schema(output)

        async def work(call: ToolCall) -> ToolResult | None:
            return self._value_or_wait(call, schema, Waiting(call.call_id, payload))

        value = await self._take("suspend", work, payload, {"payload": payload})
        return _typed("suspend", value, schema)

    async def _take(self, name: str, work: Work, identity: Any, shown: dict[str, Any]) -> Any:
        with self._steps.next_position() as position:
            fingerprint = Fingerprint.of(name, identity)
            return await self._steps.take(position, name, fingerprint, work, shown)

    def _identify(self, function: Function) -> Fingerprint:
        return Fingerprint.of_function(function, self.deps)

    def _value_or_wait(
        self, call: ToolCall, schema: Schema | None, waiting: Waiting
    ) -> ToolResult | None:
        if isinstance(given := self._job.progress.calls[call.call_id], ResumeValue):
            with contextlib.suppress(StepFailed):  # a class may have checks beyond its schema
                _typed(call.tool, given.value, schema)
                return ToolResult(call.call_id, call.tool, given.value)
        self._job.waiting.append(attrs.evolve(waiting, schema=schema.schema if schema else None))
        return None

    async def _call(
        self, position: str, bound: Bound, fingerprint: Fingerprint, policy: _Policy
    ) -> Any:
        job, name, schema = self._job, values.name_of(bound), values.result_schema(bound)
        options = getattr(bound.func, "tool_options", _DEFAULT_OPTIONS)
        may_repeat = policy.idempotent or policy.retries or options.idempotent

        async def work(call: ToolCall) -> ToolResult | None:
            last = job.progress.calls[call.call_id]
            must_ask = not may_repeat or isinstance(last, ResumeValue)
            if isinstance(last, RepeatStep):
                job.record(ToolStart(call.call_id))  # which uses up the permission
            elif must_ask and self._steps.was_cut_short(position):
                waiting = Waiting(call.call_id, interrupted=True, name=name)
                return self._value_or_wait(call, schema, waiting)
            await job.run.journal.commit()  # after a crash, we know that it may have run
            try:
                value = values.as_data(await self._try(bound, slot, options.backend, policy))
            except MastradError as error:
                return ToolResult(call.call_id, call.tool, describe(error), is_error=True)
            return ToolResult(call.call_id, call.tool, value)

        # The arguments themselves are not stored, since they may hold the context's tokens.
        async with job.threads.slot_for(bound) as slot:  # a step that waits for one has not begun
            value = await self._steps.take(position, name, fingerprint, work, {})
        return _typed(name, value, schema)

    async def _try(self, bound: Bound, slot: Slot, backend: Backend, policy: _Policy) -> Any:
        tries = 0
        while True:
            try:
                async with slot:
                    with trio.move_on_after(policy.timeout):
                        return await invoke(bound, slot, backend)
                raise UserCodeError(f"it timed out after {policy.timeout:g} s.")
            except UserCodeError:
                if tries >= policy.retries or not self._steps.start_over():
                    raise
            await trio.sleep(backoff(tries))
            tries += 1

    async def _each(
        self, calls: list[tuple[Bound, Fingerprint]], width: int, policy: _Policy
    ) -> list[Any]:
        """Takes the steps side by side. After a failure none begins, and the first is raised."""
        if width < 1:
            raise MastradError("workflow_misuse", "concurrency must be 1 or more.")
        steps, waiting, halted = self._steps, iter(enumerate(calls)), False
        results: list[Any] = [None] * len(calls)
        errors: dict[int, MastradError] = {}

        async def worker(position: str, failed_before: bool) -> None:
            nonlocal halted
            for index, (bound, fingerprint) in waiting:
                here = f"{position}.{index + 1}"
                if (errors or failed_before) and not steps.has_begun(here):
                    return
                try:
                    results[index] = await self._call(here, bound, fingerprint, policy)
                except MastradError as error:
                    errors[index] = error
                except Halt:  # an item that waits keeps its place among the `width`
                    halted = True
                    return

        with steps.next_position() as position:
            steps.begin_map(position)
            failed = any(steps.has_failed(f"{position}.{n + 1}") for n in range(len(calls)))
            async with trio.open_nursery() as nursery:
                for _ in calls[:width]:
                    nursery.start_soon(worker, position, failed)
            if halted:
                raise Halt
        if errors:
            raise errors[min(errors)]
        return results


def _checked(function: Function) -> Function:
    if not callable(function):
        message = f"a step is a function, not a {type(function).__name__}: ctx.step(f, x)."
        raise MastradError("workflow_misuse", message)
    return function


def _schema(output: Any) -> Schema | None:
    if output is None:
        return None
    return Schema.of(output) if isinstance(output, dict) else values.schema_of(output)


def _typed(step: str, value: Any, schema: Schema | None) -> Any:
    try:
        return schema.build(value) if schema else value
    except Invalid as invalid:
        raise StepFailed(step, f"its result does not fit its type: {invalid}") from None


async def run_workflow(workflow: WorkflowSpec, job: Job) -> RunResult:
    """Calls the function from the top, until it returns or must wait."""
    job.begin(job.input)
    steps, value = Steps(job), None
    input = workflow.arguments.build(msgspec.json.decode(job.progress.messages[0].text)).input

    with steps.branch("") as branch:
        try:
            call = functools.partial(workflow.definition, WorkflowContext(job, steps), input)
            value = await invoke(call, job.threads)
        except UserCodeError as error:
            if not (branch.halted or steps.fault):
                raise _explain(workflow.location.file, error) from error
    if not branch.halted:
        steps.check_end(branch)
    if steps.fault:
        raise steps.fault
    if branch.halted:
        return job.outcome("suspended")

    try:
        workflow.output.build(output := values.as_data(value))
    except MastradError as error:
        raise MastradError("invalid_output", f"the workflow's output: {error}") from None
    text = output if isinstance(output, str) else ""
    return attrs.evolve(job.outcome("completed", "stop"), object=output, text=text)


def _explain(file: Path, error: UserCodeError) -> MastradError:
    cause = error.__cause__
    frames = traceback.extract_tb(cause.__traceback__) if cause else []
    lines = [frame.lineno for frame in frames if Path(frame.filename) == file]
    message = f"{Location(file, lines[-1] if lines else None)}: {error.message}"
    code = cause.code if isinstance(cause, MastradError) else error.code
    return MastradError(code, message)
