"""Cancels a run that is at rest, leaving a result for each call that was open."""

import time

import attrs

from mastrad.agent.history import unknown_effect
from mastrad.agent.progress import Progress
from mastrad.core.events import ApprovalRequested
from mastrad.core.messages import ToolResult
from mastrad.store.journal import Journal
from mastrad.store.rows import StoredEntry, StoredRun


async def withdraw(journal: Journal, run: StoredRun) -> None:
    """Does nothing if the run has changed since it was read."""
    progress, seq, last = Progress(), run.seq, list[StoredEntry]()
    for stored in await journal.entries(run.result.run_id):
        seq = max(seq, stored.seq)
        if not stored.job:
            progress.add(stored.entry)
    for call in progress.standing.calls if progress.standing else ():
        match progress.calls.get(call.id):
            case ToolResult():
                continue
            case ApprovalRequested():
                text = "The call did not run, since it was never approved."
                result = ToolResult(call.id, call.tool, text, is_error=True)
            case _:
                result = unknown_effect(call, "was interrupted")
        last.append(StoredEntry(seq + len(last) + 1, "", run.agent, time.time(), result))
    cancelled = attrs.evolve(run.result, status="cancelled", approvals=(), waiting=())
    await journal.close(run, cancelled, last)
