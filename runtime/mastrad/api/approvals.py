"""The `approvals.*` methods."""

from typing import Any

import attrs

from mastrad.api.following import following
from mastrad.api.table import method
from mastrad.api.validators import PAGE_SIZE
from mastrad.core.convert import converter
from mastrad.core.events import Sink
from mastrad.core.results import RunResult
from mastrad.runs.signals import answer_approval
from mastrad.runtime import Runtime
from mastrad.store.paging import Page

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
    runs, how = runtime.runs, following(params, sink)
    result = await answer_approval(runs, params.approval_id, params.approve, params.reason, how)
    return await runs.wait_through_sleeps(result, how)
