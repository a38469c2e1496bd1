"""The `runs.trace` method."""

from typing import Any

from mastrad.api.runs import RunId
from mastrad.api.table import method
from mastrad.core.convert import converter
from mastrad.core.events import Sink, ending
from mastrad.core.messages import Message
from mastrad.runtime import Runtime
from mastrad.store.journal import StoredEntry
from mastrad.store.runs import StoredRun
from mastrad.telemetry.spans import ROOT, Fold, Span, trace_id

_PLAIN = ("kind", "name", "agent", "started_at", "ended_at", "status", "finish_reason")


@method("runs.trace")
async def trace_run(runtime: Runtime, params: RunId, sink: Sink) -> dict[str, Any]:
    """A run's spans: each agent, model request and tool call, with its times and tokens."""
    run_id = params.run_id
    run = await runtime.runs.stored(run_id)
    entries = await runtime.store.runs.entries(run_id)
    ids = {span: id for id, span in enumerate(_spans(run, entries))}
    spans = [
        {"id": id, "parent": ids[span.parent] if span.parent else None}
        | {key: getattr(span, key) for key in _PLAIN}
        | converter.unstructure(span.spent)
        | {"error": converter.unstructure(span.error)}
        for span, id in ids.items()
    ]
    asked = [e.entry.text for e in entries if e.job == ROOT and isinstance(e.entry, Message)]
    about = {key: getattr(run, key) for key in ("agent", "resource", "thread")}
    about["input"] = asked[-1] if asked else None
    return {"run_id": run_id, "trace_id": trace_id(run_id), **about, "spans": spans}


def _spans(run: StoredRun, entries: list[StoredEntry]) -> list[Span]:
    spans: list[Span] = []
    fold = Fold(spans.append)
    for stored in entries:
        fold.add(stored.job, stored.agent, stored.at, stored.entry)
    status = run.result.status
    if status != "running" and (fold.is_open or not spans):
        # A crash is noticed long after it happens, so the last entry is the better guess.
        at = run.finished_at if status != "interrupted" else None
        for event in ending(run.result):
            fold.add(ROOT, run.agent, at or fold.last_at or run.started_at, event)
    return spans
