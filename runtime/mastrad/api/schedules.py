"""The `schedules.*` methods."""

import time
from typing import Any, get_args

import attrs

from mastrad.api.params import FollowParams
from mastrad.api.table import NoParams, method
from mastrad.core.errors import MastradError, suggest
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.core.results import RunResult
from mastrad.runtime import Runtime
from mastrad.schedules.definition import Kind, ScheduleSpec
from mastrad.schedules.scheduler import is_current
from mastrad.store.schedules import ScheduleState


@attrs.frozen
class ScheduleId:
    schedule: str


@attrs.frozen
class FireParams(FollowParams):
    schedule: str


@method("schedules.list")
async def list_schedules(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """Each schedule, with its next time and its last run."""
    states = await runtime.store.schedules.all()
    schedules = runtime.project.schedules
    return [_describe(schedules[id], states.get(id, ScheduleState())) for id in sorted(schedules)]


@method("schedules.pause")
async def pause(runtime: Runtime, params: ScheduleId, sink: Sink) -> dict[str, Any]:
    """Lets a schedule's due times pass, across restarts too. A run under way goes on."""
    return await _change(runtime, _find(runtime, params.schedule), paused=True)


@method("schedules.resume")
async def resume(runtime: Runtime, params: ScheduleId, sink: Sink) -> dict[str, Any]:
    """Ends a pause. The times that passed meanwhile are not made up for."""
    schedule = _find(runtime, params.schedule)
    if not (state := await runtime.store.schedules.get(schedule.id)).paused:
        return _describe(schedule, state)
    return await _change(runtime, schedule, paused=False, since=time.time())


@method("schedules.run")
async def run(runtime: Runtime, params: FireParams, sink: Sink) -> RunResult:
    """Fires a schedule now, even if it is paused, and leaves its next time as it is."""
    schedule, run_id = _find(runtime, params.schedule), new_run_id()
    if not await runtime.scheduler.fire(schedule, time.time(), run_id):
        message = f"the function in {schedule.location} returned None, so there is nothing to run."
        raise MastradError("schedule_skipped", message)
    if params.detach:
        return await runtime.runs.get(run_id)
    how = params.following(sink)
    return await runtime.runs.wait_through_sleeps(await runtime.runs.wait(run_id, 0, how.sink), how)


def _find(runtime: Runtime, id: str) -> ScheduleSpec:
    if id not in (schedules := runtime.project.schedules):
        message = f"there is no schedule {id[:100]!r}. {suggest(id, schedules)}"
        raise MastradError("schedule_not_found", message)
    return schedules[id]


async def _change(runtime: Runtime, schedule: ScheduleSpec, **columns: Any) -> dict[str, Any]:
    await runtime.scheduler.change(schedule.id, **columns)
    return _describe(schedule, await runtime.store.schedules.get(schedule.id))


def _describe(schedule: ScheduleSpec, state: ScheduleState) -> dict[str, Any]:
    since = state.since if is_current(schedule, state) else time.time()
    return {
        "id": schedule.id,
        **{kind: schedule.target if kind == schedule.kind else None for kind in get_args(Kind)},
        "cron": schedule.cron.expression,
        "timezone": schedule.cron.zone.key,
        "paused": state.paused,
        "next_at": None if state.paused else schedule.cron.after(since),
        "last_at": state.last_at,
        "last_run_id": state.last_run_id,
        "error": state.error,
    }
