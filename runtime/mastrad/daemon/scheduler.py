"""Fires each schedule when it is due, in a task of its own.

A fire's run is stored before the schedule moves on, and its id follows from the schedule and the
due time. So after a crash between the two, the run is found, and is not made again.
"""

import contextlib
import hashlib
import logging
import math
import re
import time
from typing import TYPE_CHECKING

import trio

from mastrad.core.errors import MastradError
from mastrad.runtime import Runtime
from mastrad.schedules.timetable import PROJECT

if TYPE_CHECKING:  # a project with no schedule never imports it
    from mastrad.schedules.definition import ScheduleSpec

log = logging.getLogger(__name__)

RETRY_AFTER = 5.0
LONGEST_SLEEP = 30.0  # trio's clock stands still while a machine sleeps, and is never set

_PASSING = {"overloaded", "restarting", "shutting_down", "store_unavailable", "thread_busy"}


async def keep_schedules(runtime: Runtime, *, task_status: trio.TaskStatus[None]) -> None:
    kept: set[str] = set()

    async def keep(id: str) -> None:
        while schedule := runtime.project.schedules.get(id):
            try:
                await _wait_or_fire(runtime, schedule)
            except MastradError as error:
                if not runtime.stopping.is_set():
                    log.warning("schedule %s will try again: %s", id, error)
                await trio.sleep(RETRY_AFTER)
        kept.remove(id)

    async with trio.open_nursery() as nursery:
        task_status.started()
        while True:
            changed = runtime.scheduler.next_change(PROJECT)
            for id in runtime.project.schedules.keys() - kept:
                kept.add(id)
                nursery.start_soon(keep, id, name=f"schedule:{id}")
            with contextlib.suppress(MastradError):  # a store in trouble says so in the status
                await _retire_the_gone(runtime)
            await changed.wait()


async def _retire_the_gone(runtime: Runtime) -> None:
    """One that comes back has missed nothing, but is still paused if it was."""
    store = runtime.scheduler.store
    for id, standing in (await store.all()).items():
        if standing.rule and id not in runtime.project.schedules and not runtime.problems:
            await store.change(id, rule=None)


async def _wait_or_fire(runtime: Runtime, schedule: "ScheduleSpec") -> None:
    store, changed = runtime.scheduler.store, runtime.scheduler.next_change(schedule.id)
    standing, now = await store.get(schedule.id), time.time()
    if changed.is_set():
        return
    if standing.rule != str(schedule.cron):
        await store.change(schedule.id, rule=str(schedule.cron), since=now)
    elif (due := math.inf if standing.paused else schedule.cron.after(standing.since)) > now:
        while (left := due - time.time()) > 0 and not changed.is_set():
            with trio.move_on_after(min(left, LONGEST_SLEEP)):
                await changed.wait()
    elif run := await runtime.host.journal.get(run_id := _run_id(schedule, due)):
        last = {"last_at": run.started_at, "last_run_id": run_id, "error": None}
        await store.change(schedule.id, since=max(due, run.started_at), **last)
    else:
        error = await _try_to_fire(runtime, schedule, due, run_id)
        await store.change(schedule.id, since=now, error=error)


async def _try_to_fire(
    runtime: Runtime, schedule: "ScheduleSpec", due: float, run_id: str
) -> str | None:
    """Returns why it could not. What will pass by itself is raised, and leaves the time due."""
    from mastrad.api.firing import fire

    try:
        if await fire(runtime, schedule, due, run_id):
            log.info("schedule %s started run %s", schedule.id, run_id)
    except MastradError as error:
        if error.code in _PASSING:
            raise
        log.warning("schedule %s did not fire: %s", schedule.id, error)
        return error.message
    return None


def _run_id(schedule: "ScheduleSpec", due: float) -> str:
    """Fit for a path or a command, and still distinct for each schedule."""
    name = re.sub("[^A-Za-z0-9_]", "-", schedule.id)[:64]
    digest = hashlib.sha256(schedule.id.encode()).hexdigest()[:8]
    return f"{name}-{digest}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(due))}"
