"""The `approvals.*` methods."""

from typing import Any

import attrs

from mastrad.api.starting import to_the_end
from mastrad.api.table import method
from mastrad.api.validators import PAGE_SIZE
from mastrad.core.convert import converter
from mastrad.core.events import Sink
from mastrad.core.results import RunResult
from mastrad.runs import resuming
from mastrad.runtime import Runtime

BATCH = 200


@attrs.frozen
class ListParams:
    run_id: str | None = None
    resource: str | None = None
    thread: str | None = None
    limit: int | None = attrs.field(default=None, validator=attrs.validators.optional(PAGE_SIZE))


@attrs.frozen
class AnswerParams:
    approval_id: str
    approve: bool
    reason: str | None = None
    stream: bool = False
    detach: bool = False


@method("approvals.list")
async def list_approvals(runtime: Runtime, params: ListParams, sink: Sink) -> list[dict[str, Any]]:
    """The calls that wait for an answer, oldest first, each with its run, resource and thread."""
    waiting, after, wanted = [], 0, attrs.asdict(params)
    limit = wanted.pop("limit")
    while runs := await runtime.host.journal.suspended(after, BATCH, **wanted):
        for run in runs:
            where = {"run_id": run.result.run_id, "resource": run.resource, "thread": run.thread}
            waiting += [converter.unstructure(each) | where for each in run.result.approvals]
        if limit and len(waiting) >= limit:
            return waiting[:limit]
        after = runs[-1].turn
    return waiting


@method("approvals.answer")
async def answer(runtime: Runtime, params: AnswerParams, sink: Sink) -> RunResult:
    """Approves or declines a call, and goes on with its run. A second answer changes nothing."""
    result = await resuming.answer(
        runtime,
        params.approval_id,
        params.approve,
        params.reason,
        sink if params.stream else None,
        detach=params.detach,
    )
    return await to_the_end(runtime, result, params, sink)
