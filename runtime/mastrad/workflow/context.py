"""The `ctx` that a workflow is given. Each of its methods is a step."""

import contextlib
import datetime
import functools
import math
import time
from collections.abc import Iterable
from typing import Any

import trio

from mastrad.agent.definition import Function
from mastrad.agent.delegation import delegate
from mastrad.agent.job import Job
from mastrad.agent.spec import Subagent, tool_name
from mastrad.core.convert import Invalid
from mastrad.core.errors import MastradError, suggest
from mastrad.core.events import ResumeValue, ToolCall
from mastrad.core.messages import Call, ToolResult
from mastrad.core.options import RunOptions
from mastrad.core.results import SHORT_SLEEP, Waiting
from mastrad.core.schema import Schema
from mastrad.core.secrets import redact
from mastrad.models.retry import backoff
from mastrad.tools.definition import ToolOptions
from mastrad.tools.invoke import UserCodeError, invoke
from mastrad.workflow import values
from mastrad.workflow.steps import Halt, StepFailed, Steps, Work

Bound = functools.partial[Any]


class WorkflowContext:
    def __init__(self, job: Job, steps: Steps) -> None:
        self._job, self._steps = job, steps
        self.run_id, self.resource = job.run.id, job.run.resource
        self.context, self.deps = job.run.context, job.run.host.deps

    async def step(
        self,
        function: Function,
        /,
        *args: Any,
        retries: int = 0,
        timeout: float = math.inf,
        **kwargs: Any,
    ) -> Any:
        """Calls a function, sync or async, unless this run has its result. Raises `StepFailed`."""
        bound = functools.partial(_checked(function), *args, **kwargs)
        with self._steps.next_position() as position:
            return await self._call(position, bound, self._mark(bound), retries, timeout)

    async def map(
        self, function: Function, items: Iterable[Any], *, concurrency: int = 8, retries: int = 0
    ) -> list[Any]:
        """A step for each item, so many at once. The results are in the items' order."""
        mark = self._mark(_checked(function))
        calls = [(functools.partial(function, x), values.fingerprint(mark, x)) for x in items]
        return await self._each(calls, concurrency, retries)

    async def parallel(self, *functions: Function, retries: int = 0) -> list[Any]:
        """A step for each function, all at once. They take no arguments."""
        calls = [(functools.partial(_checked(each)), self._mark(each)) for each in functions]
        return await self._each(calls, len(calls) or 1, retries)

    async def agent(self, name: str, prompt: str, *, output: Any = None) -> Any:
        """The answer of a top-level agent: its text, or with `output=SomeClass`, one of those."""
        agents, shape = self._job.run.definitions.roots, _shape(output)
        if name not in agents:
            message = f"there is no agent {name!r}. {suggest(name, agents)}"
            raise MastradError("agent_not_found", message)
        if not isinstance(prompt, str) or not prompt:
            raise MastradError("workflow_misuse", "an agent's prompt must be text, and not empty.")

        async def work(call: ToolCall) -> ToolResult | None:
            to, options = Subagent(name, agents[name]), RunOptions(output_schema=shape)
            return await delegate(self._job, Call(call.call_id, call.tool, ""), to, prompt, options)

        return _typed(name, await self._take(tool_name(name), work, prompt, {}), shape)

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
        payload, shape = values.as_data(payload), _shape(output)

        async def work(call: ToolCall) -> ToolResult | None:
            if isinstance(given := self._job.progress.calls[call.call_id], ResumeValue):
                with contextlib.suppress(StepFailed):  # a class may have checks beyond its schema
                    _typed(call.tool, given.value, shape)
                    return ToolResult(call.call_id, call.tool, given.value)
            self._job.waiting.append(
                Waiting(call.call_id, payload, shape.schema if shape else None)
            )
            return None

        return _typed(
            "suspend", await self._take("suspend", work, payload, {"payload": payload}), shape
        )

    async def _take(self, name: str, work: Work, identity: Any, shown: dict[str, Any]) -> Any:
        with self._steps.next_position() as position:
            mark = values.fingerprint(name, identity)
            return await self._steps.take(position, name, mark, work, shown)

    def _mark(self, function: Function) -> str:
        return values.fingerprint(*(x for x in values.identify(function) if x is not self.deps))

    async def _call(
        self, position: str, bound: Bound, mark: str, retries: int, timeout: float = math.inf
    ) -> Any:
        async def work(call: ToolCall) -> ToolResult:
            try:
                value = values.as_data(await self._persist(bound, retries, timeout))
            except MastradError as error:
                cause = redact(error.message, self.context)
                return ToolResult(call.call_id, call.tool, cause, is_error=True)
            return ToolResult(call.call_id, call.tool, value)

        # The arguments themselves are not stored, since they may hold the context's tokens.
        result = await self._steps.take(position, name := values.name_of(bound), mark, work, {})
        return _typed(name, result, values.result_shape(bound))

    async def _persist(self, bound: Bound, retries: int, timeout: float) -> Any:
        backend = getattr(bound.func, "tool_options", ToolOptions()).backend
        tries = 0
        while True:
            try:
                with trio.move_on_after(timeout):
                    return await invoke(bound, self._job.threads, backend)
                raise UserCodeError(f"it timed out after {timeout:g} s.")
            except UserCodeError:
                if tries >= retries or not self._steps.may_start_over():
                    raise
            await trio.sleep(backoff(tries))
            tries += 1

    async def _each(self, calls: list[tuple[Bound, str]], width: int, retries: int) -> list[Any]:
        """After a failure nothing more begins, and the first in order is raised."""
        if width < 1:
            raise MastradError("workflow_misuse", "concurrency must be 1 or more.")
        steps, waiting, halted = self._steps, iter(enumerate(calls)), False
        results: list[Any] = [None] * len(calls)
        errors: dict[int, MastradError] = {}

        async def worker(position: str, failed_before: bool) -> None:
            nonlocal halted
            for index, (bound, mark) in waiting:
                here = f"{position}.{index + 1}"
                if (errors or failed_before) and not steps.has_begun(here):
                    return
                try:
                    results[index] = await self._call(here, bound, mark, retries)
                except MastradError as error:
                    errors[index] = error
                except Halt:  # an item that waits keeps its place among the `width`
                    halted = True
                    return

        with steps.next_position() as position:
            steps.fan_out(position)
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


def _shape(output: Any) -> Schema | None:
    if output is None:
        return None
    return Schema.of(output) if isinstance(output, dict) else values.shape_of(output)


def _typed(step: str, value: Any, shape: Schema | None) -> Any:
    try:
        return shape.build(value) if shape else value
    except Invalid as invalid:
        raise StepFailed(step, f"its result does not fit its type: {invalid}") from None
