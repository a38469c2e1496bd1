"""The `runs.*` methods."""

from typing import Any

import attrs

from mastrad.api.following import following
from mastrad.api.table import method
from mastrad.api.validators import PAGE_SIZE, POSITION
from mastrad.core.convert import converter
from mastrad.core.events import Sink
from mastrad.core.results import RunResult, Status
from mastrad.runs.manager import Following
from mastrad.runs.signals import cancel, resume
from mastrad.runtime import Runtime
from mastrad.store.paging import Page


@attrs.frozen
class RunId:
    run_id: str


@attrs.frozen
class AttachParams:
    run_id: str
    after: int = attrs.field(default=0, validator=POSITION)


@attrs.frozen
class ResumeParams:
    run_id: str
    stream: bool = False
    detach: bool = False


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
    return [
        converter.unstructure(run.result)
        | {
            key: getattr(run, key)
            for key in ("agent", "resource", "thread", "started_at", "finished_at")
        }
        for run in runs
    ]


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
    how = following(params, sink)
    return await runtime.runs.wait_through_sleeps(
        await resume(runtime.runs, params.run_id, how), how
    )
