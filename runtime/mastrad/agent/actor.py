"""The agent as an actor: a mailbox, and a task for each job, where any ending becomes a result."""

import logging

import trio

from mastrad.actors.supervisor import ChildSpec
from mastrad.agent.job import Job
from mastrad.agent.loop import run_agent
from mastrad.agent.run import Host
from mastrad.core.context import current_run_id
from mastrad.core.errors import MastradError, describe, leaves
from mastrad.core.results import RunResult
from mastrad.processors.inbound import screen_input
from mastrad.tools.invoke import ThreadPool

log = logging.getLogger(__name__)
run_log = logging.getLogger("mastrad.runs")


def agent_actor(address: str, host: Host) -> ChildSpec:
    mailbox = host.bus.open(address)
    threads = host.threads[address] = ThreadPool()

    async def run(*, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()
        await mailbox.serve(_serve)

    def report() -> dict[str, int]:
        return {"runs": mailbox.in_hand, "abandoned_threads": threads.abandoned}

    return ChildSpec(address, run, on_park=mailbox.close, report=report)


@trio.lowlevel.enable_ki_protection
async def _serve(job: Job) -> None:
    current_run_id.set(job.run.id)
    result, began = None, trio.current_time()
    try:
        result = await _work(job)
    finally:
        if result is None:
            message = f"{job.agent.address} crashed during this run. The daemon's log says why."
            result = job.outcome("failed", error=MastradError("agent_crashed", message))
        with trio.CancelScope(shield=True):
            await job.end(result)
        if job.agent.scorers and job.run.host.scoring:
            job.run.host.scoring.submit(job)
        if not job.parent and run_log.isEnabledFor(logging.INFO):
            _log_end(job, trio.current_time() - began)
    resumable = job.result.status in ("suspended", "interrupted")
    if job.run.temporary_workspace and not (job.parent or resumable):
        for scoring in job.run.scorings:  # a scorer may look at the files
            await scoring.wait()
        await job.run.host.workspaces.discard(job.run.id)


async def _work(job: Job) -> RunResult:
    if job.options.timeout:
        job.scope.relative_deadline = job.options.timeout
    perform = job.agent.body.perform if job.agent.body else run_agent
    try:
        with job.scope:
            if job.hooks and not job.progress.messages and job.progress.tripwire is None:
                await _take_input(job)
                if not job.input:
                    return job.outcome("completed", "tripwire")
            if job.parent:
                return await perform(job)
            if job.run.ticket:
                await job.run.ticket.wait()
            slots = job.run.host.slots
            if slots.available_tokens > 0:
                slots.acquire_nowait()  # which spares a trip through the scheduler
            else:
                await slots.acquire()
            try:
                return await perform(job)
            finally:
                slots.release()
    except Exception as error:
        cause = next(leaves(error))
        if not isinstance(cause, MastradError):
            log.error("run %s met a fault", job.run.id, exc_info=cause)
            cause = MastradError("internal_error", describe(cause))
        return job.outcome("failed", error=cause)
    if job.stopped_as:
        return job.outcome(job.stopped_as)
    return job.outcome("completed", "timeout")


async def _take_input(job: Job) -> None:
    """Before a root waits its turn, so that a detached caller soon knows that its input is safe."""
    run = job.run
    if not job.input:
        message = "the run stopped before its processors had passed its input. Send it again."
        raise MastradError("input_lost", message)
    job.input = await screen_input(job)
    if run.input_stored is not None and not job.parent:
        run.host.journal.add_input(run.id, job.path, job.input)
        await run.host.journal.commit()
        run.input_stored.set()


def _log_end(job: Job, seconds: float) -> None:
    result = job.result
    if result.error:
        run_log.warning("run %s of %s failed: %s", result.run_id, job.path, result.error.message)
        return
    facts = {
        "run_id": result.run_id,
        "agent": job.path,
        "status": result.status,
        "finish_reason": result.finish_reason,
        "seconds": round(seconds, 3),
        "tokens": result.usage.total_tokens,
    }
    ending = result.trouble or "completed"
    run_log.info("run %s of %s %s", result.run_id, job.path, ending, extra={"facts": facts})
