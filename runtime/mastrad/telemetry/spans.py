"""Folds one run's journal entries into spans. It reads no clock and does no I/O.

Every span that opens is closed once, after all the spans under it. A run that stops and later goes
on has one span for each stretch of its work.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Literal

import attrs

from mastrad.core import events
from mastrad.core.messages import AnyMessage, Message, Reply, ToolResult
from mastrad.core.results import Cost, Failure

ROOT = ""  # the root agent's job


def trace_id(run_id: str) -> str:
    """Derives a trace id that is the same in every process that works on the run."""
    return hashlib.sha256(run_id.encode()).hexdigest()[:32]


@attrs.define(eq=False)
class Span:
    kind: Literal["agent", "model", "tool"]
    name: str
    agent: str
    parent: Span | None
    started_at: float
    ended_at: float | None = None
    status: str = "running"
    finish_reason: str | None = None
    error: Failure | None = None
    spent: Cost = attrs.Factory(Cost)
    """A model's tokens and their cost, or those of all the models under this span."""
    call_id: str | None = None
    args: object = None
    input: list[AnyMessage] = attrs.Factory(list)
    """An agent's task, or the messages that a model request adds to the previous one."""
    output: Reply | ToolResult | None = None

    def lineage(self) -> Iterator[Span]:
        span: Span | None = self
        while span:
            yield span
            span = span.parent


@attrs.define
class _Job:
    """The spans of one job that are open."""

    agent: Span
    model: Span | None = None
    tools: dict[str, Span] = attrs.Factory(dict)
    next_input: list[AnyMessage] = attrs.Factory(list)
    """What the next request adds."""


@attrs.define
class SpanBuilder:
    _opened: Callable[[Span], object]
    _closed: Callable[[Span], object] = lambda span: None
    _jobs: dict[str, _Job] = attrs.field(factory=dict, init=False)
    last_at: float = attrs.field(default=0.0, init=False)

    @property
    def is_open(self) -> bool:
        return ROOT in self._jobs

    def add(self, job: str, agent: str, at: float, entry: events.Entry) -> None:
        # A root that is refused ends without having started.
        ends = job == ROOT and isinstance(entry, events.Error | events.Finish)
        if isinstance(entry, events.Start) or (ends and not self.is_open):
            self._end_job(job, self.last_at, "paused")
            self._start_job(job, agent, at)
        if job in self._jobs:
            self._on_entry(job, at, entry)

    def _on_entry(self, id: str, at: float, entry: events.Entry) -> None:
        job = self._jobs[id]
        match entry:
            case Message():
                job.next_input.append(entry)
                if not job.agent.output:
                    job.agent.input.append(entry)
            case events.StepStart():
                self._start_model(job, entry.model, at)
            case events.Retry():
                if job.model:
                    job.model.error = Failure("model_error", entry.reason)
                    job.next_input = job.model.input
                    self._end_model(job, at, "failed")
                self._start_model(job, entry.model, at)
            case Reply():
                self._on_reply(job, entry, at)
            case events.Summary() | events.SideRequest():
                for ancestor in job.agent.lineage():
                    ancestor.spent.add(entry.usage, entry.cost)
            case events.ToolCall():
                self._tool(job, entry.call_id, entry.tool, at).args = entry.args
            case ToolResult():
                # If the call came before a pause, its work began again when the job did.
                span = self._tool(job, entry.call_id, entry.tool, job.agent.started_at)
                span.output = entry
                span.error = Failure("tool_error", entry.text) if entry.is_error else None
                job.next_input.append(entry)
                self._end_tool(job, entry.call_id, at, "failed" if entry.is_error else "completed")
            case events.Error():
                job.agent.error = Failure(entry.code, entry.message)
                if job.model:
                    job.model.error = job.agent.error
            case events.Finish():
                job.agent.finish_reason = entry.finish_reason
                self._end_job(id, at, entry.status)
            case _:
                return
        self.last_at = at

    def _start_job(self, id: str, path: str, at: float) -> None:
        parent_path, _, name = path.rpartition("/")
        parent = None
        if id != ROOT:
            callers = [job for job in self._jobs.values() if job.agent.agent == parent_path]
            if not callers:
                return  # it has outlived its caller
            # After a pause, the call that delegated may not be recorded again.
            caller = next((job for job in callers if id in job.tools), callers[-1])
            parent = self._tool(caller, id, f"agent-{name}", at)
        self._jobs[id] = _Job(self._open(Span("agent", name, path, parent, at)))
        self.last_at = at

    def _end_job(self, id: str, at: float, status: str) -> None:
        if job := self._jobs.pop(id, None):
            unfinished = "interrupted" if status == "completed" else status
            self._end_model(job, at, unfinished)
            for call_id in list(job.tools):
                self._end_tool(job, call_id, at, unfinished)
            self._close(job.agent, at, status)

    def _start_model(self, job: _Job, model: str, at: float) -> None:
        self._end_model(job, at, "interrupted")
        span = Span("model", model, job.agent.agent, job.agent, at, input=job.next_input)
        job.model, job.next_input = self._open(span), []

    def _on_reply(self, job: _Job, reply: Reply, at: float) -> None:
        job.agent.output = reply
        if span := job.model:
            span.name, span.output = reply.model, reply
            for ancestor in span.lineage():
                ancestor.spent.add(reply.usage, reply.cost)
            if reply.finish != "interrupted":  # else the job's ending, which comes next, says why
                span.finish_reason = "tool_call" if reply.calls else reply.finish
                self._end_model(job, at, "completed")

    def _end_model(self, job: _Job, at: float, status: str) -> None:
        if job.model:
            self._close(job.model, at, status)
            job.model = None

    def _tool(self, job: _Job, call_id: str, name: str, at: float) -> Span:
        if call_id not in job.tools:
            span = Span("tool", name, job.agent.agent, job.agent, at, call_id=call_id)
            job.tools[call_id] = self._open(span)
        return job.tools[call_id]

    def _end_tool(self, job: _Job, call_id: str, at: float, status: str) -> None:
        span = job.tools.pop(call_id)
        if (child := self._jobs.get(call_id)) and child.agent.parent is span:
            self._end_job(call_id, at, status)
        self._close(span, at, status)

    def _open(self, span: Span) -> Span:
        self._opened(span)
        return span

    def _close(self, span: Span, at: float, status: str) -> None:
        span.ended_at, span.status = max(at, span.started_at), status
        self._closed(span)
