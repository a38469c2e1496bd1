"""Takes up a workflow that waits: when its sleep is over, or when it is given its value."""

import logging
import time
from typing import Any

import attrs
import trio

from mastrad.core.errors import MastradError
from mastrad.core.events import ResumeValue, Sink, ToolCall
from mastrad.core.results import SHORT_SLEEP, RunResult, Waiting
from mastrad.core.schema import Schema
from mastrad.runs.resuming import as_it_is, reopen
from mastrad.runtime import Runtime
from mastrad.store.rows import StoredRun

log = logging.getLogger(__name__)


async def give(
    runtime: Runtime, run_id: str, step: str | None, value: Any, sink: Sink | None, *, detach: bool
) -> RunResult:
    runs = runtime.runs
    while True:
        stored, entries = await runs.stored(run_id), await runtime.host.journal.entries(run_id)
        about = {getattr(each.entry, "call_id", None): each for each in entries}
        last = about[step].entry if step and step in about else None
        if isinstance(last, ToolCall) and stored.result.status == "running":
            await runs.attach(run_id, 0, None)  # its other branches are, and then it suspends
            continue
        if last and not _is_open(stored.result, step):
            return await as_it_is(runtime, stored, sink, detach)  # it has had its value
        waiting = _which(stored, step)
        if waiting.schema:
            Schema(waiting.schema).build(value)
        news = attrs.evolve(about[step := waiting.step], entry=ResumeValue(waiting.step, value))
        if live := await reopen(runtime, stored, entries, news, detach=detach):
            if _is_open(result := await runs.follow(live, sink, detach=detach), step):
                message = "value: the class that the step asks for refuses it. The run still waits."
                raise MastradError("invalid_params", message)
            return result


async def through_sleeps(runtime: Runtime, result: RunResult, sink: Sink | None) -> RunResult:
    """For a caller who waits for an ending. The run itself rests, and needs no caller."""
    runs, run_id = runtime.runs, result.run_id
    while result.is_asleep:
        stirred = runs.stirred.setdefault(run_id, trio.Event())
        stored = await runs.stored(run_id)
        if stored.result.is_asleep and (wake_at := stored.result.wake_at):
            with trio.move_on_after(max(wake_at - time.time(), 0)) as due:
                await stirred.wait()
            if due.cancelled_caught:
                await _wake(runtime, stored, limited=False)
        result = await runs.attach(run_id, stored.seq, sink)
    return result


async def wake_sleepers(runtime: Runtime, *, task_status: trio.TaskStatus[None]) -> None:
    """Any process may put a run to sleep, so this looks as often as the shortest such sleep."""
    journal, stuck = runtime.host.journal, set[str]()
    task_status.started()
    while True:
        for stored in await journal.due(now := time.time()):
            try:
                await _wake(runtime, stored)
            except MastradError as error:
                if stored.result.run_id not in stuck:
                    log.warning("run %s sleeps on for now: %s", stored.result.run_id, error)
                stuck.add(stored.result.run_id)
        soonest = await journal.next_due(now) or now + SHORT_SLEEP
        await trio.sleep(min(max(soonest - time.time(), 0), SHORT_SLEEP))


async def _wake(runtime: Runtime, stored: StoredRun, *, limited: bool = True) -> None:
    entries = await runtime.host.journal.entries(stored.result.run_id)
    if stored.result.run_id not in runtime.runs.live:  # else someone else has woken it
        await reopen(runtime, stored, entries, detach=True, limited=limited)


def _is_open(result: RunResult, step: str | None) -> bool:
    return any(each.step == step for each in result.waiting)


def _which(run: StoredRun, step: str | None) -> Waiting:
    open = {each.step: each for each in run.result.waiting if each.until is None}
    if step in open or (step is None and len(open) == 1):
        return open[step or next(iter(open))]
    if not open:
        message = f"run {run.result.run_id!r} is {run.result.status}, and waits for no value."
        raise MastradError("not_waiting", message)
    raise MastradError("invalid_params", f"step: name one of those that wait: {', '.join(open)}.")
