"""The worker that holds a run's claim: it executes the root job, and releases the run."""

import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

import attrs
import trio

from mastrad.core import events
from mastrad.core.convert import converter
from mastrad.core.errors import MastradError
from mastrad.core.events import ApprovalRequested, Sink
from mastrad.core.messages import ToolResult
from mastrad.core.results import RESUMABLE, Cost, Failure, RunResult
from mastrad.definitions import Definitions
from mastrad.job.job import Executor, Job
from mastrad.job.progress import Progress, never_began, unknown_effect
from mastrad.models.retry import code_and_status
from mastrad.processors.screening import screen_input
from mastrad.runs.admission import Admission
from mastrad.runs.events import Buffer, Relay, send_all, stored_events
from mastrad.store.journal import StoredEntry
from mastrad.store.runs import Claimed, StoredRun
from mastrad.store.store import Store

log = logging.getLogger("mastrad.runs")


class Manager(Protocol):
    store: Store
    admission: Admission
    discard_files: Callable[[str], Awaitable[None]]

    async def wait_for_turn(self, thread: str, turn: int) -> None: ...
    def forget(self, worker: Worker) -> None: ...


@attrs.define(eq=False)
class Worker:
    _manager: Manager
    job: Job
    definitions: Definitions
    detached: bool
    _queued: bool
    input_stored: trio.Event | None
    """Of a run whose input is stored only once its processors have passed it."""
    ahead: trio.Event | None = None
    """Set when the previous turn in this process ends. Until then, there is no need to poll."""
    lost: bool = False
    """Another process has taken the claim, so only the store knows how the run stands."""
    _callers: int = 0
    _relay: Relay | None = None

    async def serve(self, executor: Executor) -> None:
        job, ended, began = self.job, None, trio.current_time()
        job.run.journal.on_error = functools.partial(job.cancel, "interrupted")
        try:
            ended = await job.attempt(executor, self._execute(executor))
        finally:
            result = ended or job.crashed()
            with trio.CancelScope(shield=True):
                result = await self._release(result)
            self._finish(result)
            if log.isEnabledFor(logging.INFO):
                _log_end(job, trio.current_time() - began)
        if (job.run.temporary_files or job.run.earlier) and result.status not in RESUMABLE:
            await self._manager.discard_files(job.run.id)

    def refuse(self, error: MastradError) -> None:
        self._queue_release(result := self.job.outcome("failed", error=error))
        self._finish(result)

    async def watch(self, sink: Sink | None, after: int, *, caller: bool) -> None:
        """Sends the events after that `seq` until the job finishes.

        Unless the run is detached, it is cancelled when the last of its callers leaves.
        """
        job, publisher = self.job, self.job.run.events
        self._callers += caller
        try:
            if sink:
                if after < publisher.seq:
                    await self._catch_up(sink, after)
                publisher.sinks.append((sink, after))
            await job.finished.wait()
        finally:
            self._callers -= caller
            if sink and (sink, after) in publisher.sinks:
                publisher.sinks.remove((sink, after))
            if publisher.backpressure is sink:
                publisher.backpressure = None
            if caller and not (self._callers or self.detached or job.finished.is_set()):
                await job.stop()

    def relay(self, *, renew: bool) -> bool:
        """Stores new deltas for a watcher in another process. Returns False once none is left."""
        run = self.job.run
        if renew:
            self._relay = self._relay or Relay(self._manager.store, run.events)
            self._relay.renew()
        return bool(self._relay and not run.journal.released and self._relay.flush(run.journal))

    async def _execute(self, executor: Executor) -> RunResult:
        job = self.job
        if job.hooks and not await self._take_input():
            return job.outcome("completed", "tripwire")
        if self._queued and job.run.thread:
            if self.ahead is not None:
                await self.ahead.wait()
            await self._manager.wait_for_turn(job.run.thread, job.run.turn)
        async with self._manager.admission.slots.hold(job.run.owner):
            return await executor.execute(job.spec, job)

    async def _catch_up(self, sink: Sink, after: int) -> None:
        """Replays what the sink has missed. New events wait, so there is no gap and no repeat."""
        run = self.job.run
        until, unstored = run.events.seq, list(run.events.unstored())
        run.events.sinks.append((held := Buffer(), after))
        try:
            with contextlib.suppress(MastradError):  # the run's result will tell of it
                await run.journal.commit()
            stored = stored_events(run.id, await self._manager.store.runs.entries(run.id, after))
            await send_all(sink, [*stored, *unstored], after, until)
        finally:
            run.events.sinks.remove((held, after))
        for event in held.events:
            sink.send(event)

    async def _take_input(self) -> bool:
        """Screens and stores the input, which a detached caller waits for, before queueing."""
        job = self.job
        passed = await screen_input(job)
        if self.input_stored is not None:
            job.run.journal.append_input(job.path, job.input if passed else ())
            await job.run.journal.commit()
            self.input_stored.set()
        return passed

    async def _release(self, result: RunResult) -> RunResult:
        """Stores the result before anyone hears of it. Returns the one that they are to hear."""
        job, claim = self.job, self.job.run.journal
        if not claim.error:
            self._queue_release(result)
            with contextlib.suppress(MastradError):
                await claim.commit()
                return result
        assert claim.error
        self.lost = claim.error.code == "claim_lost"
        if self.lost or self._manager.store.database.stopping:  # another process may take it up
            return job.outcome("interrupted")
        result = attrs.evolve(job.outcome("failed", error=claim.error), text="")
        self._queue_release(result)
        with contextlib.suppress(MastradError):
            await claim.commit()
        return result

    def _queue_release(self, result: RunResult) -> None:
        run = self.job.run
        if self._relay:
            self._manager.store.signals.end_relay(run.journal)
        run.journal.release(result, run.events.seq + len(events.ending(result)))
        if run.context:
            self._manager.store.database.wipe_log_soon()

    def _finish(self, result: RunResult) -> None:
        if self.lost:
            self.job.run.events.sinks[:] = []
        self.job.run.journal.on_error = None  # a cycle, which would be freed late
        self.job.finish(result)
        self._manager.forget(self)
        if self.input_stored is not None:
            self.input_stored.set()


def release_idle(
    claimed: Claimed, run: StoredRun, entries: Sequence[StoredEntry], error: Failure | None
) -> None:
    """Ends a run as failed or else cancelled, without executing it. Open calls get results."""
    progress, spent = Progress.of(each.entry for each in entries if not each.job), Cost()
    for each in entries:
        if isinstance(each.entry, events.Billed):
            spent.add(each.entry.usage, each.entry.cost)
    seq = claimed.seq
    for call in progress.pending_reply.calls if progress.pending_reply else ():
        match progress.calls.get(call.id):
            case ToolResult():
                continue
            case ApprovalRequested():
                text = "The call did not run, since it was never approved."
                closed = ToolResult(call.id, call.tool, text, is_error=True)
            case None | events.ApprovalAnswered():
                closed = never_began(call)
            case events.ToolCall() if not any(each.job == call.id for each in entries):
                closed = never_began(call)
            case _:
                closed = unknown_effect(call, "was interrupted")
        seq += 1
        claimed.claim.append(seq, "", run.agent, closed.type, converter.unstructure(closed))
    result = attrs.evolve(
        run.result,
        status="failed" if error else "cancelled",
        error=error,
        steps=run.result.steps or progress.steps,
        usage=spent.usage,
        cost=spent.cost,
        approvals=(),
        waiting=(),
    )
    claimed.claim.release(result, seq + len(events.ending(result)))


def _log_end(job: Job, seconds: float) -> None:
    result = job.result
    if result.error:
        message = "run %s of %s failed with %s. `mastrad trace %s` says why."  # it may quote a user
        log.warning(message, result.run_id, job.path, code_and_status(result.error), result.run_id)
        return
    facts = {
        "run_id": result.run_id,
        "agent": job.path,
        "status": result.status,
        "finish_reason": result.finish_reason,
        "seconds": round(seconds, 3),
        "tokens": result.usage.total_tokens,
    }
    ending = "was stopped by a tripwire" if result.tripwire else result.problem or "completed"
    log.info("run %s of %s %s", result.run_id, job.path, ending, extra={"facts": facts})
