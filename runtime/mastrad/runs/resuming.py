"""Takes up a run that has stopped: after an approval, on request, or by itself after a crash."""

import collections
import logging

import attrs
import trio

from mastrad.actors.supervisor import ChildSpec
from mastrad.agent.approval import run_of
from mastrad.agent.run import Run
from mastrad.agent.withdraw import withdraw
from mastrad.core.errors import MastradError
from mastrad.core.events import ApprovalAnswered, ApprovalRequested, Entry, Sink
from mastrad.core.results import Failure, RunResult
from mastrad.runs.watching import Live
from mastrad.runtime import Runtime
from mastrad.store.rows import StoredEntry, StoredRun

log = logging.getLogger(__name__)

MAX_RECOVERIES = 3
# Clients may have seen events that a crash kept off the disk, so `seq` skips past any of them.
SEQ_LEAP = 1_000_000

_CAN_GO_ON = "running", "suspended", "interrupted"


async def resume(runtime: Runtime, run_id: str, sink: Sink | None, *, detach: bool) -> RunResult:
    runs = runtime.runs
    while (stored := await runs.stored(run_id)).result.status == "interrupted":
        entries = await runtime.host.journal.entries(run_id)
        if live := await reopen(runtime, stored, entries, detach=detach):
            return await runs.follow(live, sink, detach=detach)
    return await as_it_is(runtime, stored, sink, detach)


async def answer(
    runtime: Runtime,
    approval_id: str,
    approve: bool,
    reason: str | None,
    sink: Sink | None,
    *,
    detach: bool,
) -> RunResult:
    runs, journal, run_id = runtime.runs, runtime.host.journal, run_of(approval_id)
    while True:
        stored, entries = await journal.get(run_id), await journal.entries(run_id)
        about = [each for each in entries if getattr(each.entry, "approval_id", "") == approval_id]
        if not stored or not about:
            message = f"there is no approval {approval_id!r}. See `approvals.list`."
            raise MastradError("approval_not_found", message)
        last, status = about[-1], stored.result.status
        if not isinstance(last.entry, ApprovalRequested) or status not in _CAN_GO_ON:
            return await as_it_is(runtime, stored, sink, detach)
        if status == "running":  # its other calls are, and it suspends when they are done
            await runs.attach(run_id, 0, None)
            continue
        word = attrs.evolve(
            last, entry=ApprovalAnswered(approval_id, last.entry.call_id, approve, reason)
        )
        if live := await reopen(runtime, stored, entries, word, detach=detach):
            return await runs.follow(live, sink, detach=detach)


async def recover(runtime: Runtime) -> None:
    """Resumes the detached runs that a crash or a stop cut short."""
    suspects = []
    for stored in await runtime.host.journal.to_recover():
        if not stored.crashed or stored.recoveries < MAX_RECOVERIES - 1:
            await _recover(runtime, stored)
        else:
            suspects.append(stored)

    async def one_at_a_time(*, task_status: trio.TaskStatus[None]) -> None:
        """So that the run that kills the daemon spends no other run's last chance."""
        task_status.started()
        while suspects:
            if live := await _recover(runtime, suspects.pop(0)):
                await live.job.finished.wait()
        await trio.sleep_forever()

    if suspects:
        suspects.sort(key=lambda stored: -stored.recoveries)
        await runtime.supervisor.start(ChildSpec("recovery", one_at_a_time))


async def _recover(runtime: Runtime, stored: StoredRun) -> Live | None:
    run_id, journal = stored.result.run_id, runtime.host.journal
    try:
        if stored.crashed and stored.recoveries >= MAX_RECOVERIES:
            message = (
                f"the daemon died {MAX_RECOVERIES + 1} times during this run, so it is given up."
            )
            failed = attrs.evolve(stored.result, status="failed", error=Failure("gave_up", message))
            await journal.close(stored, failed, ())
            log.error("run %s: %s", run_id, message)
            return None
        log.info("resuming run %s of %s", run_id, stored.agent)
        entries = await journal.entries(run_id)
        return await reopen(runtime, stored, entries, limited=False, after_crash=stored.crashed)
    except MastradError as error:
        log.warning("run %s stays interrupted: %s", run_id, error)
        return None


async def as_it_is(runtime: Runtime, run: StoredRun, sink: Sink | None, detach: bool) -> RunResult:
    if run.result.status != "running" or detach:
        return run.result
    return await runtime.runs.attach(run.result.run_id, run.seq, sink, caller=True)


async def reopen(
    runtime: Runtime,
    stored: StoredRun,
    entries: list[StoredEntry],
    *news: StoredEntry,
    detach: bool = False,
    limited: bool = True,
    after_crash: bool = False,
) -> Live | None:
    """On today's definitions. `None` if someone else got there first, or its thread moved on.

    `limited` holds it to the limit on runs, and `after_crash` spends one of its recoveries.
    """
    runs, host, run_id = runtime.runs, runtime.host, stored.result.run_id
    if live := runs.live.get(run_id):  # its ending is stored, and about to be announced
        await live.job.finished.wait()
    agent, definitions, request = (
        runtime.agent(stored.agent),
        runtime.project.definitions,
        stored.request,
    )
    seq, detached = stored.seq, stored.detached or detach
    if stored.crashed:
        seq = (max([seq, *(each.seq for each in entries)]) // SEQ_LEAP + 1) * SEQ_LEAP
    recoveries = stored.recoveries + after_crash
    with runs.admitting(stored.thread, limited=limited):
        ours = await host.journal.reclaim(stored, seq, detached, recoveries, news)
    if not ours:
        await withdraw(host.journal, stored)  # only if it is unchanged, and so was overtaken
        return None

    runs.stir(run_id)
    past: dict[str, list[Entry]] = collections.defaultdict(list)
    for each in *entries, *news:
        past[each.job].append(each.entry)
    ticket = runs.threads.join(stored.thread) if stored.thread else None
    run = Run(
        host,
        definitions,
        run_id,
        stored.resource,
        stored.thread,
        stored.turn,
        ticket,
        request.context,
        seq,
        past,
        temporary_workspace=request.temporary_workspace,
    )
    return runs.launch(run, agent, (), request.options, detached)
