"""The `runs.*` methods."""

from typing import Any

import attrs

from mastrad.api.starting import to_the_end
from mastrad.api.table import method
from mastrad.api.validators import PAGE_SIZE, POSITION
from mastrad.core.convert import converter
from mastrad.core.events import Sink
from mastrad.core.results import RunResult, Status
from mastrad.runs.resuming import resume
from mastrad.runs.waking import through_sleeps
from mastrad.runtime import Runtime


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
    """A run's result, or how it stands."""
    return await runtime.runs.get(params.run_id)


@method("runs.list")
async def list_runs(runtime: Runtime, params: ListParams, sink: Sink) -> list[dict[str, Any]]:
    """Results, newest first, with agent, resource, thread and times. `before` is a `run_id`."""
    runs = await runtime.host.journal.latest(
        params.limit,
        params.before,
        agent=params.agent,
        resource=params.resource,
        status=params.status,
    )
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
    return await runtime.runs.cancel(params.run_id)


@method("runs.attach")
async def attach(runtime: Runtime, params: AttachParams, sink: Sink) -> RunResult:
    """Streams the events after that `seq`, then the live ones, and answers with the result."""
    result = await runtime.runs.attach(params.run_id, params.after, sink)
    return await through_sleeps(runtime, result, sink)


@method("runs.resume")
async def resume_run(runtime: Runtime, params: ResumeParams, sink: Sink) -> RunResult:
    """Goes on with an interrupted run, from its last finished step. Any other is left as it is."""
    result = await resume(
        runtime, params.run_id, sink if params.stream else None, detach=params.detach
    )
    return await to_the_end(runtime, result, params, sink)
