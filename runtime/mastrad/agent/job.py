"""One agent's part in a run. All that it does passes through `record` or `stream`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import trio

from mastrad.agent.progress import Progress
from mastrad.agent.run import Run
from mastrad.agent.spec import AgentSpec
from mastrad.core import events
from mastrad.core.context import RunContext
from mastrad.core.convert import converter
from mastrad.core.errors import MastradError
from mastrad.core.events import ReasoningDelta, Retry, TextDelta
from mastrad.core.messages import Message, Reply
from mastrad.core.options import RunOptions
from mastrad.core.results import (
    Approval,
    Cost,
    Failure,
    FinishReason,
    RunResult,
    Status,
    Waiting,
)
from mastrad.processors.definition import Hook
from mastrad.tools.invoke import ThreadPool

if TYPE_CHECKING:
    from mastrad.workspace.handle import WorkspaceHandle

CANCEL_GRACE = 10.0

_SIGNS = {TextDelta: 1, ReasoningDelta: -1}


@attrs.define(eq=False)
class Job:
    """The letter that asks an agent to work. The agent enters `scope`; the sender cancels it."""

    run: Run
    agent: AgentSpec
    path: str
    input: Sequence[Message]
    options: RunOptions
    parent: "Job | None" = None
    call_id: str = ""

    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    finished: trio.Event = attrs.Factory(trio.Event)
    stopped_as: Status | None = None
    progress: Progress = attrs.Factory(Progress)
    spent: Cost = attrs.Factory(Cost)
    hooks: tuple[Hook, ...] = ()
    deltas: list[tuple[int, TextDelta | ReasoningDelta]] = attrs.Factory(list)
    """Of the reply that is being streamed, each with its `seq`."""
    model: str = ""
    """The model that is being asked."""
    approvals: list[Approval] = attrs.Factory(list)
    waiting: list[Waiting] = attrs.Factory(list)
    workspace: "WorkspaceHandle | None" = None
    object: Any = None
    _result: RunResult | None = None

    def __attrs_post_init__(self) -> None:
        self.hooks = self.agent.hooks.own
        for above in self.parent.lineage() if self.parent else ():
            self.hooks += tuple(h for h in above.agent.hooks.for_children if h not in self.hooks)
        if past := self.run.past.get(self.call_id):
            for entry in past:
                self.progress.add(entry)
            for payment in self.run.past_payments(self.call_id):
                self.spent.add(payment.usage, payment.cost)

    @property
    def threads(self) -> ThreadPool:
        return self.run.host.threads[self.agent.address]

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

    def lineage(self) -> Iterator["Job"]:
        job: Job | None = self
        while job:
            yield job
            job = job.parent

    def context(self) -> RunContext:
        run = self.run
        return RunContext(
            run_id=run.id,
            context=run.context,
            resource=run.resource,
            thread=run.thread,
            workspace=self.workspace,
            deps=run.host.deps,
        )

    def said(self, kind: type[TextDelta | ReasoningDelta]) -> str:
        """What has been streamed of the reply that is under way."""
        return "".join(delta.text for _, delta in self.deltas if isinstance(delta, kind))

    def begin(self, input: Sequence[Message]) -> None:
        self.run.jobs.add(self)
        self.record(events.Start())
        for message in () if self.progress.messages else input:
            if self.parent:
                self.record(message)
            else:  # it was stored with the run
                self.progress.add(message)
                self._observe(message)

    def record(self, entry: events.Entry) -> None:
        """Appends to the journal, and tells the watchers if the entry is an event."""
        run, body, marks = self.run, converter.unstructure(entry), []
        self.progress.add(entry)
        if isinstance(entry, Reply):
            marks = [(seq, len(delta.text) * _SIGNS[type(delta)]) for seq, delta in self.deltas]
        if isinstance(entry, Reply | Retry):
            self.deltas.clear()
        if isinstance(entry, events.Billed):
            for job in self.lineage():
                job.spent.add(entry.usage, entry.cost)
        if isinstance(entry, events.StoredEvent):
            run.tell(self.path, entry.type, body)
        run.host.journal.append(run.id, run.seq, self.call_id, self.path, entry.type, body, marks)
        self._observe(entry)

    def emit(self, event: events.Event) -> None:
        """Tells the watchers, and stores nothing."""
        if isinstance(event, events.ToolOutput) and any(
            hook.kind == "process_tool_result" for hook in self.hooks
        ):
            return  # it may hold what the hook will remove from the result
        self.run.tell(self.path, event.type, converter.unstructure(event))

    async def stream(self, event: TextDelta | ReasoningDelta | Retry) -> None:
        """Takes what a model emits, and holds it back while the caller lags."""
        if isinstance(event, Retry):
            self.model = event.model
            self.record(event)
        else:
            self.run.tell(self.path, event.type, {"text": event.text})
            self.deltas.append((self.run.seq, event))
        await self.run.wait_writable()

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
            object=self.object,
            model=reply.model if reply else None,
            steps=self.progress.steps,
            usage=self.spent.usage,
            cost=self.spent.cost,
            tripwire=self.progress.tripwire,
            approvals=tuple(self.approvals) if status == "suspended" else (),
            waiting=tuple(self.waiting) if status == "suspended" else (),
            error=Failure(error.code, error.message) if error else None,
        )

    async def end(self, result: RunResult) -> None:
        """A root's result reaches the disk before anyone hears of it."""
        if not self.parent:
            self._store(result)
            try:
                await self.run.host.journal.commit()
            except MastradError as error:
                self.refuse(error)
                return
        self._announce(result)

    def refuse(self, error: MastradError) -> None:
        result = self.outcome("failed", error=error)
        if not self.parent:
            self._store(result)
        self._announce(result)

    def _store(self, result: RunResult) -> None:
        self.run.host.journal.end(result, self.run.seq + len(events.ending(result)))

    def _announce(self, result: RunResult) -> None:
        # A root's last events are not entries: they are the result, which is stored with the run.
        for event in events.ending(result):
            if self.parent:
                self.record(event)
            else:
                self.emit(event)
                self._observe(event)
        self._result = result
        self.finished.set()
        self.run.jobs.discard(self)
        if not self.parent:
            self.run.on_end(self.run)

    def _observe(self, entry: events.Entry) -> None:
        if observe := self.run.host.observe:
            observe(self.run.id, self.call_id, self.path, entry)
