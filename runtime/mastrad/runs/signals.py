"""What a client can ask of a run, from any process: cancel it, answer it, or resume it.

The request is stored as a signal. If the run has no worker, whoever stored the signal claims it.
"""

import math

import msgspec
import trio

from mastrad.core.context import owner_of
from mastrad.core.errors import MastradError
from mastrad.core.events import (
    Answer,
    ApprovalAnswered,
    ApprovalRequested,
    RepeatStep,
    ResumeValue,
    ToolCall,
)
from mastrad.core.ids import run_of_approval
from mastrad.core.results import RESUMABLE, RunResult, Waiting
from mastrad.core.schema import Schema
from mastrad.job.job import CANCEL_GRACE
from mastrad.runs.manager import POLL, Following, Runs
from mastrad.store.journal import StoredEntry
from mastrad.store.paging import Page
from mastrad.store.runs import StoredRun
from mastrad.store.signals import Signal

NO_VALUE = msgspec.UNSET


async def cancel(runs: Runs, run_id: str) -> RunResult:
    """Stops a run. If its worker does not respond in time, the claim is taken from it."""
    await runs.wait_created(run_id)
    deadline = math.inf
    while True:
        if worker := runs.workers.get(run_id):
            await worker.job.stop()
            if worker.job.result.status not in RESUMABLE:
                return worker.job.result
        run = await runs.stored(run_id)
        if not run.is_open:
            return run.result
        if run.result.status in RESUMABLE or trio.current_time() > deadline:
            await runs.end(run)
        elif deadline == math.inf:
            await runs.store.signals.send(run_id, Signal("cancel"))
            deadline = trio.current_time() + CANCEL_GRACE
        else:
            await trio.sleep(POLL)


async def cancel_suspended(runs: Runs, agent: str) -> None:
    page = Page(100)
    while found := await runs.store.runs.page(page, agent=agent, status="suspended"):
        for run in found:
            await runs.end(run)
        page = Page(100, [found[-1].id])


async def cancel_thread(runs: Runs, thread: str) -> None:
    """Cancels the last turn first, so that none that is queued begins."""
    while turn := await runs.store.runs.last_open_turn(thread):
        await cancel(runs, turn.result.run_id)


async def resume(runs: Runs, run_id: str, following: Following) -> RunResult:
    while (run := await runs.stored(run_id)).result.status == "interrupted":
        if worker := await runs.resume(run, detach=following.detach):
            return await runs.follow(worker, following.sink, detach=following.detach)
    return await _join(runs, run, following)


async def answer_approval(
    runs: Runs, approval_id: str, approve: bool, reason: str | None, following: Following
) -> RunResult:
    if worker := runs.workers.get(run_id := run_of_approval(approval_id)):
        await worker.job.run.journal.commit()  # a watcher sees the request before the disk does
    run = await runs.store.runs.get(run_id)
    entries = await runs.store.runs.entries(run_id)
    about = [each for each in entries if getattr(each.entry, "approval_id", "") == approval_id]
    if not (run and about):
        message = f"there is no approval {approval_id!r}. See `approvals.list`."
        raise MastradError("approval_not_found", message)
    if not (isinstance(request := about[-1].entry, ApprovalRequested) and run.is_open):
        return await _join(runs, await runs.stored(run_id), following)
    answer = ApprovalAnswered(approval_id, request.call_id, approve, reason)
    return await _send_answer(runs, run, about[-1], answer, following)


async def answer_step(
    runs: Runs, run_id: str, step: str | None, value: object, repeat: bool, following: Following
) -> RunResult:
    """Gives a workflow's step its value, or lets one that was interrupted run again."""
    while True:
        run, entries = await runs.stored(run_id), await runs.store.runs.entries(run_id)
        last = {getattr(each.entry, "call_id", None): each for each in entries}
        entry = last[step].entry if step and step in last else None
        if not (isinstance(entry, ToolCall) and run.result.status == "running"):
            break
        await runs.wait(run_id, 0, None)  # its other branches are running, and then it suspends
    unanswered = isinstance(entry, ToolCall) and run.result.status == "interrupted"
    if entry and not (unanswered or _waits_on(run.result, step)):
        return await _join(runs, run, following)  # it has had its answer

    answer = _check_answer(waiting := _find_step(run.result, step), value, repeat)
    result = await _send_answer(runs, run, last[waiting.step], answer, following)
    if _waits_on(result, waiting.step):
        message = "value: the class that the step asks for refuses it. The run still waits."
        raise MastradError("invalid_params", message)
    return result


async def _send_answer(
    runs: Runs, run: StoredRun, waiting: StoredEntry, answer: Answer, following: Following
) -> RunResult:
    run_id, signals = run.result.run_id, runs.store.signals
    # Whatever could refuse the answer comes first, since a stored one will take effect.
    await runs.has_agent(run)
    runs.check_room(owner_of(run.resource, run.thread, run_id), run.thread)
    await signals.send(run_id, Signal("answer", waiting.n, answer))
    while True:
        if run.result.status == "running":  # its other calls are, and it suspends after them
            await runs.wait(run_id, 0, None)
        elif worker := await runs.resume(run, detach=following.detach, limited=False):
            return await runs.follow(worker, following.sink, detach=following.detach)
        before, run = run, await runs.stored(run_id)
        unread = (await signals.unread(run_id)).values()
        if not run.is_open or all(each.answers != waiting.n for each in unread):
            return await _join(runs, await runs.stored(run_id), following, before.seq)


async def _join(
    runs: Runs, run: StoredRun, following: Following, after: int | None = None
) -> RunResult:
    """Follows a run that somebody else has set going, if it is still running."""
    if following.detach or (run.result.status != "running" and after is None):
        return run.result
    after = run.seq if after is None else after
    return await runs.wait(run.result.run_id, after, following.sink, caller=True)


def _waits_on(result: RunResult, step: str | None) -> bool:
    return any(each.step == step for each in result.waiting)


def _find_step(result: RunResult, step: str | None) -> Waiting:
    steps = {each.step: each for each in result.waiting if each.until is None}
    if step in steps or (step is None and len(steps) == 1):
        return steps[step or next(iter(steps))]
    if not steps:
        message = f"run {result.run_id!r} is {result.status}, and waits for no value."
        raise MastradError("not_waiting", message)
    raise MastradError("invalid_params", f"step: name one of those that wait: {', '.join(steps)}.")


def _check_answer(waiting: Waiting, value: object, repeat: bool) -> Answer:
    if repeat and not waiting.interrupted:
        raise MastradError("invalid_params", "repeat: the step was not interrupted. Give `value`.")
    if waiting.interrupted and (value not in (NO_VALUE, None) if repeat else value is NO_VALUE):
        message = f"step `{waiting.name}` was interrupted, and may have had its effect. "
        fix = "Give either the `value` that it would have returned, or `repeat: true`."
        raise MastradError("invalid_params", message + fix)
    if repeat:
        return RepeatStep(waiting.step)
    value = None if value is NO_VALUE else value
    if waiting.schema:
        Schema(waiting.schema).build(value)
    return ResumeValue(waiting.step, value)
