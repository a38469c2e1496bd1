"""Fires a schedule: a detached run, asked for as any client would ask."""

import functools
import time
from typing import Any

import trio

from mastrad.api.table import dispatch
from mastrad.core.errors import MastradError
from mastrad.core.events import NullSink
from mastrad.runtime import Runtime
from mastrad.schedules.definition import ScheduleSpec
from mastrad.tools.invoke import UserCodeError, invoke

INPUT_TIMEOUT = 60.0


async def fire(runtime: Runtime, schedule: ScheduleSpec, due: float, run_id: str) -> bool:
    """False if the schedule's function lets this time pass."""
    scheduler = runtime.scheduler
    if schedule.id in scheduler.firing:
        raise MastradError("schedule_busy", f"a run of {schedule.id!r} is just starting.")
    scheduler.firing.add(schedule.id)
    try:
        await _check_idle(runtime, schedule)
        input = schedule.input
        if callable(input) and (input := await _ask(runtime, schedule, due)) is None:
            return False
        params = {schedule.kind: schedule.target, "input": input, "run_id": run_id, "detach": True}
        params |= {key: name for key in ("thread", "resource") if (name := getattr(schedule, key))}
        with trio.CancelScope(shield=True):  # or the next fire would not know of this run
            await dispatch(runtime, f"{schedule.kind}s.run", params, NullSink())
            last = {"last_at": time.time(), "last_run_id": run_id, "error": None}
            await scheduler.store.change(schedule.id, **last)
        return True
    finally:
        scheduler.firing.remove(schedule.id)


async def _check_idle(runtime: Runtime, schedule: ScheduleSpec) -> None:
    run_id = (await runtime.scheduler.store.get(schedule.id)).last_run_id
    last = await runtime.host.journal.get(run_id) if run_id else None
    if last and (status := last.result.status) in ("running", "suspended"):
        message = f"the last run of {schedule.id!r} is {status}. Let it end, or cancel {run_id}."
        raise MastradError("schedule_busy", message)


async def _ask(runtime: Runtime, schedule: ScheduleSpec, due: float) -> Any:
    call = functools.partial(schedule.input, schedule.cron.local(due))
    cause = f"no answer within {INPUT_TIMEOUT:g} s"
    try:
        with trio.move_on_after(INPUT_TIMEOUT):
            return await invoke(call, runtime.scheduler.threads)
    except UserCodeError as error:
        cause = error.message
    raise UserCodeError(f"{schedule.location}: {cause}")
