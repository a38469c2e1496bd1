"""The `schedules.*` methods."""

import time
from typing import Any, get_args

import attrs

from mastrad.api.firing import fire
from mastrad.api.starting import to_the_end
from mastrad.api.table import NoParams, method
from mastrad.core.errors import MastradError, suggest
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.core.results import RunResult
from mastrad.runtime import Runtime
from mastrad.schedules.definition import Kind, ScheduleSpec
from mastrad.store.schedules import ScheduleState


@attrs.frozen
class ScheduleId:
    schedule: str


@attrs.frozen
class FireParams:
    schedule: str
    stream: bool = False
    detach: bool = False


@method("schedules.list")
async def list_schedules(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """Each schedule, with its next time and its last run."""
    standings = await runtime.scheduler.store.all()
    schedules = runtime.project.schedules
    return [
        _describe(schedules[id], standings.get(id, ScheduleState())) for id in sorted(schedules)
    ]


@method("schedules.pause")
async def pause(runtime: Runtime, params: ScheduleId, sink: Sink) -> dict[str, Any]:
    """Lets a schedule's due times pass, across restarts too. A run under way goes on."""
    return await _change(runtime, _find(runtime, params.schedule), paused=True)


@method("schedules.resume")
async def resume(runtime: Runtime, params: ScheduleId, sink: Sink) -> dict[str, Any]:
    """Ends a pause. The times that passed meanwhile are not made up for."""
    schedule = _find(runtime, params.schedule)
    if not (standing := await runtime.scheduler.store.get(schedule.id)).paused:
        return _describe(schedule, standing)
    return await _change(runtime, schedule, paused=False, since=time.time())


@method("schedules.run")
async def run(runtime: Runtime, params: FireParams, sink: Sink) -> RunResult:
    """Fires a schedule now, even if it is paused, and leaves its next time as it is."""
    schedule, run_id = _find(runtime, params.schedule), new_run_id()
    if not await fire(runtime, schedule, time.time(), run_id):
        message = f"the function in {schedule.location} returned None, so there is nothing to run."
        raise MastradError("schedule_skipped", message)
    if params.detach:
        return await runtime.runs.get(run_id)
    result = await runtime.runs.attach(run_id, 0, sink if params.stream else None)
    return await to_the_end(runtime, result, params, sink)


def _find(runtime: Runtime, id: str) -> ScheduleSpec:
    if id not in (schedules := runtime.project.schedules):
        message = f"there is no schedule {id[:100]!r}. {suggest(id, schedules)}"
        raise MastradError("schedule_not_found", message)
    return schedules[id]


async def _change(runtime: Runtime, schedule: ScheduleSpec, **columns: Any) -> dict[str, Any]:
    scheduler = runtime.scheduler
    try:
        await scheduler.store.change(schedule.id, **columns)
    finally:  # the write lands even if the client leaves
        scheduler.announce(schedule.id)
    return _describe(schedule, await scheduler.store.get(schedule.id))


def _describe(schedule: ScheduleSpec, standing: ScheduleState) -> dict[str, Any]:
    since = standing.since if standing.rule == str(schedule.cron) else time.time()
    return {
        "id": schedule.id,
        **{kind: schedule.target if kind == schedule.kind else None for kind in get_args(Kind)},
        "cron": schedule.cron.expression,
        "timezone": schedule.cron.zone.key,
        "paused": standing.paused,
        "next_at": None if standing.paused else schedule.cron.after(since),
        "last_at": standing.last_at,
        "last_run_id": standing.last_run_id,
        "error": standing.error,
    }
