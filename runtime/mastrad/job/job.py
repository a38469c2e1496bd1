"""A job, which is one agent's or workflow's part in a run, and the actor that serves jobs."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Protocol

import attrs
import trio

from mastrad.actors.bus import Bus, Request
from mastrad.actors.supervisor import ChildSpec, contained
from mastrad.core import events
from mastrad.core.context import RunContext, enter_run
from mastrad.core.convert import converter
from mastrad.core.errors import MastradError, describe, leaves, log_fault, outline
from mastrad.core.events import ReasoningDelta, Retry, TextDelta
from mastrad.core.messages import Message, Reply
from mastrad.core.options import RunOptions
from mastrad.core.results import Approval, Cost, Failure, FinishReason, RunResult, Status, Waiting
from mastrad.job.progress import Progress
from mastrad.job.run import Draft, Hook, Run, Runnable
from mastrad.tools.threads import ThreadPool

log = logging.getLogger(__name__)
CANCEL_GRACE = 10.0


@attrs.frozen
class Executor:
    """What an actor executes its jobs with. Both functions take the job's `spec` first."""

    execute: Callable[[Any, Job], Awaitable[RunResult]]
    on_result: Callable[[Any, Job, RunResult], None]
    threads: ThreadPool


@attrs.define(eq=False)
class Job:
    """All that it does passes through `record` or `stream`. Its sender cancels its `scope`."""

    run: Run
    spec: Runnable
    path: str
    input: Sequence[Message]
    options: RunOptions
    parent: Job | None = None
    id: str = ""
    """The id of the call that delegated to it; empty for the root."""

    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    finished: trio.Event = attrs.Factory(trio.Event)
    stopped_as: Status | None = None
    progress: Progress = attrs.Factory(Progress)
    spent: Cost = attrs.Factory(Cost)
    approvals: list[Approval] = attrs.Factory(list)
    waiting: list[Waiting] = attrs.Factory(list)
    workspace: Any = None
    descendants: int = 0
    """How many jobs are under way below it."""
    draft: Draft = attrs.field(init=False)
    hooks: tuple[Hook, ...] = attrs.field(init=False)
    threads: ThreadPool = attrs.field(init=False)
    _result: RunResult | None = None

    def __attrs_post_init__(self) -> None:
        self.draft, self.hooks = Draft(self.path), self.spec.hooks.own
        for above in self.parent.lineage() if self.parent else ():
            self.hooks += tuple(h for h in above.spec.hooks.for_children if h not in self.hooks)
        if earlier := self.run.earlier.get(self.id):
            self.progress = Progress.of(earlier)
            for request in self.run.billed_earlier(self.id):
                self.spent.add(request.usage, request.cost)

    @property
    def result(self) -> RunResult:
        return self._result or self.outcome("running")

    @property
    def over_budget(self) -> bool:
        return any(
            job.spent.usage.total_tokens >= budget
            for job in self.lineage()
            if (budget := job.options.max_total_tokens)
        )

    @property
    def is_interrupted(self) -> bool:
        """The process is stopping, so the job may be resumed."""
        return any(job.stopped_as == "interrupted" for job in self.lineage())

    def lineage(self) -> Iterator[Job]:
        job: Job | None = self
        while job:
            yield job
            job = job.parent

    def hooks_of(self, *kinds: str) -> list[Hook]:
        return [hook for hook in self.hooks if hook.kind in kinds]

    def context(self) -> RunContext:
        run = self.run
        return RunContext(
            run_id=run.id,
            context=run.context,
            resource=run.resource,
            thread=run.thread,
            workspace=self.workspace,
            deps=run.deps,
        )

    def begin(self, input: Sequence[Message]) -> None:
        self.run.events.drafts.append(self.draft)
        self.record(events.Start())
        for message in () if self.progress.messages else input:
            if self.parent:
                self.record(message)
            else:  # it was stored with the run
                self.progress.add(message)
                self.run.events.trace(self.id, self.path, message)

    def record(self, entry: events.Entry) -> None:
        """Appends to the journal, and publishes the entry if it is an event."""
        run, body = self.run, converter.unstructure(entry)
        marks = self.draft.marks() if isinstance(entry, Reply) else ()
        self.progress.add(entry)
        if isinstance(entry, Reply | Retry):
            self.draft.deltas.clear()
        if isinstance(entry, events.Billed):
            for job in self.lineage():
                job.spent.add(entry.usage, entry.cost)
            run.journal.set_spent(job.spent)  # the root's
        if isinstance(entry, events.StoredEvent):
            run.events.publish(self.path, entry.type, body)
        run.journal.append(run.events.seq, self.id, self.path, entry.type, body, marks)
        run.events.trace(self.id, self.path, entry)

    async def stream(self, event: TextDelta | ReasoningDelta | Retry) -> None:
        """Publishes what a model emits, and waits while the caller lags."""
        publisher = self.run.events
        if isinstance(event, Retry):
            self.draft.model = event.model
            self.record(event)
        else:
            publisher.publish(self.path, event.type, {"text": event.text})
            self.draft.deltas.append((publisher.seq, event))
        await publisher.wait_writable()

    def cancel(self, status: Status) -> None:
        self.stopped_as = self.stopped_as or status
        self.scope.cancel()

    async def stop(self, status: Status = "cancelled") -> None:
        """Cancels the job, and waits for all the work under it to end."""
        self.cancel(status)
        with trio.move_on_after(CANCEL_GRACE, shield=True):
            await self.finished.wait()

    def outcome(
        self, status: Status, reason: FinishReason | None = None, error: MastradError | None = None
    ) -> RunResult:
        reply = self.progress.reply
        return RunResult(
            run_id=self.run.id,
            status=status,
            finish_reason=reason,
            text=reply.text if reply else "",
            model=reply.model if reply else None,
            steps=self.progress.steps,
            usage=self.spent.usage,
            cost=self.spent.cost,
            tripwire=self.progress.tripwire,
            approvals=tuple(self.approvals) if status == "suspended" else (),
            waiting=tuple(self.waiting) if status == "suspended" else (),
            error=Failure(error.code, error.message) if error else None,
        )

    def crashed(self) -> RunResult:
        message = f"{self.spec.address} crashed during this run. The daemon's log says why."
        return self.outcome("failed", error=MastradError("agent_crashed", message))

    async def attempt(self, executor: Executor, work: Awaitable[RunResult]) -> RunResult:
        """Awaits `work` in the job's scope, and makes a result of an error, stop or timeout."""
        enter_run(self.run.id, self.run.owner, self.run.context)
        self.threads = executor.threads
        if self.options.timeout:
            self.scope.relative_deadline = self.options.timeout
        try:
            with self.scope:
                result = await work
        except Exception as error:
            cause = next(leaves(error))
            if not isinstance(cause, MastradError):
                log_fault(log, f"run {self.run.id}", cause)
            elif cause.__cause__:
                log.warning("%s raised %s in run %s", self.path, outline(cause), self.run.id)
            code = cause.code if isinstance(cause, MastradError) else "internal_error"
            return self.outcome("failed", error=MastradError(code, describe(cause)))
        if self.scope.cancelled_caught:
            if self.stopped_as:
                return self.outcome(self.stopped_as)
            result = self.outcome("completed", "timeout")
        with contained(f"the scoring of run {self.run.id}"):
            executor.on_result(self.spec, self, result)
        return result

    async def serve(self, executor: Executor) -> None:
        """Executes a delegated job. A root job is served through its worker."""
        result = None
        try:
            result = await self.attempt(executor, executor.execute(self.spec, self))
        finally:
            self.finish(result or self.crashed())

    def refuse(self, error: MastradError) -> None:
        self.finish(self.outcome("failed", error=error))

    def finish(self, result: RunResult) -> None:
        # A root's last events are not entries: they are the result, which is stored with the run.
        for event in events.ending(result):
            if self.parent:
                self.record(event)
            else:
                self.run.events.publish(self.path, event.type, converter.unstructure(event))
                self.run.events.trace(self.id, self.path, event)
        self._result = result
        self.finished.set()
        self.run.events.drafts = [each for each in self.run.events.drafts if each is not self.draft]


class JobRequest(Request, Protocol):
    """A delegated job, or the worker of a root job."""

    async def serve(self, executor: Executor) -> None: ...


def job_actor(address: str, bus: Bus[JobRequest], executor: Executor) -> ChildSpec:
    mailbox = bus.open(address)

    @trio.lowlevel.enable_ki_protection
    async def serve(request: JobRequest) -> None:
        with contained(f"a job of {address}"):
            await request.serve(executor)

    async def run(*, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        await mailbox.serve(serve)

    def report() -> dict[str, int]:
        return {"runs": mailbox.active, "abandoned_threads": executor.threads.abandoned}

    return ChildSpec(address, run, on_park=mailbox.close, report=report)
