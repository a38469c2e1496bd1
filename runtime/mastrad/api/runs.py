"""The `runs.*` and `approvals.*` methods."""

from typing import Any

import attrs

from mastrad.api.params import PAGE_SIZE, POSITION, FollowParams
from mastrad.api.table import method
from mastrad.core.convert import converter
from mastrad.core.events import Sink, ending
from mastrad.core.messages import Message
from mastrad.core.results import RunResult, Status
from mastrad.runs.manager import Following
from mastrad.runs.signals import answer_approval, cancel, resume
from mastrad.runtime import Runtime
from mastrad.store.journal import StoredEntry
from mastrad.store.paging import Page
from mastrad.store.runs import StoredRun
from mastrad.telemetry.spans import ROOT, Span, SpanBuilder, trace_id

BATCH = 200
_ABOUT, _TIMES = ("agent", "resource", "thread"), ("started_at", "finished_at")
_PLAIN = ("kind", "name", "agent", "started_at", "ended_at", "status", "finish_reason")


@attrs.frozen
class RunId:
    run_id: str


@attrs.frozen
class AttachParams:
    run_id: str
    after: int = attrs.field(default=0, validator=POSITION)


@attrs.frozen
class ResumeParams(FollowParams):
    run_id: str


@attrs.frozen
class ListParams:
    agent: str | None = None
    resource: str | None = None
    status: Status | None = None
    limit: int = attrs.field(default=100, validator=PAGE_SIZE)
    before: str | None = None


@method("runs.get")
async def get_run(runtime: Runtime, params: RunId, sink: Sink) -> RunResult:
    """A run's result, or its status so far."""
    return await runtime.runs.get(params.run_id)


@method("runs.list")
async def list_runs(runtime: Runtime, params: ListParams, sink: Sink) -> list[dict[str, Any]]:
    """Results, newest first, with agent, resource, thread and times. `before` is a `run_id`."""
    store, wanted = runtime.store.runs, attrs.asdict(params)
    page = Page(wanted.pop("limit"))
    if before := wanted.pop("before"):
        page = Page(page.limit, [last.id if (last := await store.get(before)) else 0])
    runs = await store.page(page, **wanted)
    return [converter.unstructure(run.result) | _fields(run, *_ABOUT, *_TIMES) for run in runs]


@method("runs.cancel")
async def cancel_run(runtime: Runtime, params: RunId, sink: Sink) -> RunResult:
    """Stops a run, and answers once all the work under it has ended."""
    return await cancel(runtime.runs, params.run_id)


@method("runs.attach")
async def attach(runtime: Runtime, params: AttachParams, sink: Sink) -> RunResult:
    """Streams the events after that `seq`, then the live ones, and answers with the result."""
    result = await runtime.runs.wait(params.run_id, params.after, sink)
    return await runtime.runs.wait_through_sleeps(result, Following(sink, detach=False))


@method("runs.resume")
async def resume_run(runtime: Runtime, params: ResumeParams, sink: Sink) -> RunResult:
    """Goes on with an interrupted run, from its last finished step. Any other is left as it is."""
    how = params.following(sink)
    result = await resume(runtime.runs, params.run_id, how)
    return await runtime.runs.wait_through_sleeps(result, how)


@attrs.frozen
class ApprovalsParams:
    run_id: str | None = None
    resource: str | None = None
    thread: str | None = None
    limit: int | None = attrs.field(default=None, validator=attrs.validators.optional(PAGE_SIZE))


@attrs.frozen
class AnswerParams(FollowParams):
    approval_id: str
    approve: bool
    reason: str | None = None


@method("approvals.list")
async def list_approvals(
    runtime: Runtime, params: ApprovalsParams, sink: Sink
) -> list[dict[str, Any]]:
    """The calls that wait for an answer, oldest first, each with its run, resource and thread."""
    waiting, wanted, page = [], attrs.asdict(params), Page(BATCH, oldest_first=True)
    limit = wanted.pop("limit")
    while runs := await runtime.store.runs.page(page, status="suspended", **wanted):
        for run in runs:
            where = {"run_id": run.result.run_id, "resource": run.resource, "thread": run.thread}
            waiting += [converter.unstructure(each) | where for each in run.result.approvals]
        if limit and len(waiting) >= limit:
            return waiting[:limit]
        page = attrs.evolve(page, after=[runs[-1].id])
    return waiting


@method("approvals.answer")
async def answer(runtime: Runtime, params: AnswerParams, sink: Sink) -> RunResult:
    """Approves or declines a call, and goes on with its run. A second answer changes nothing."""
    runs, how = runtime.runs, params.following(sink)
    result = await answer_approval(runs, params.approval_id, params.approve, params.reason, how)
    return await runs.wait_through_sleeps(result, how)


@method("runs.trace")
async def trace_run(runtime: Runtime, params: RunId, sink: Sink) -> dict[str, Any]:
    """A run's spans: each agent, model request and tool call, with its times and tokens."""
    run_id = params.run_id
    run = await runtime.runs.stored(run_id)
    entries = await runtime.store.runs.entries(run_id)
    ids = {span: id for id, span in enumerate(_spans(run, entries))}
    spans = [
        {"id": id, "parent": ids[span.parent] if span.parent else None}
        | _fields(span, *_PLAIN)
        | converter.unstructure(span.spent)
        | {"error": converter.unstructure(span.error)}
        for span, id in ids.items()
    ]
    asked = [e.entry.text for e in entries if e.job == ROOT and isinstance(e.entry, Message)]
    about = _fields(run, *_ABOUT)
    about["input"] = asked[-1] if asked else None
    return {"run_id": run_id, "trace_id": trace_id(run_id), **about, "spans": spans}


def _fields(value: object, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}


def _spans(run: StoredRun, entries: list[StoredEntry]) -> list[Span]:
    spans: list[Span] = []
    builder = SpanBuilder(spans.append)
    for stored in entries:
        builder.add(stored.job, stored.agent, stored.at, stored.entry)
    status = run.result.status
    if status != "running" and (builder.is_open or not spans):
        # A crash is noticed long after it happens, so the last entry is the better guess.
        at = run.finished_at if status != "interrupted" else None
        for event in ending(run.result):
            builder.add(ROOT, run.agent, at or builder.last_at or run.started_at, event)
    return spans
