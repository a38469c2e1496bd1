"""Fires each schedule when it is due, in a task of its own.

A fire's run is stored before the schedule moves on, and its id follows from the schedule and the
due time. So after a crash between the two, the run is found, and is not made again.
"""

import contextlib
import functools
import hashlib
import logging
import math
import re
import time
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import trio

from mastrad.core.convert import parse
from mastrad.core.errors import MastradError
from mastrad.core.messages import Message
from mastrad.runs.manager import Runs
from mastrad.schedules.definition import ScheduleSpec
from mastrad.store.runs import NewRun, Request
from mastrad.store.schedules import ScheduleState
from mastrad.tools.invoke import UserCodeError, invoke
from mastrad.tools.threads import ThreadPool

log = logging.getLogger(__name__)

RETRY_AFTER = 5.0
INPUT_TIMEOUT = 60.0
LONGEST_SLEEP = 30.0  # trio's clock stands still while a machine sleeps, and is never set
LONGEST_SETBACK = 86400.0  # a clock that goes back further than this had been wrong

_ALL = ""  # no schedule's id: it stands for the set of them
_PASSING = {"overloaded", "restarting", "shutting_down", "store_unavailable", "thread_busy"}


class Scheduler:
    """Any process can fire or change a schedule. Only a daemon calls `serve`, to keep its times."""

    def __init__(self, runs: Runs) -> None:
        self.schedules: Mapping[str, ScheduleSpec] = {}
        self._runs, self._store = runs, runs.store.schedules
        self._threads = ThreadPool()
        self._firing: set[str] = set()
        self._changes = weakref.WeakValueDictionary[str, trio.Event]()

    def update(self, new: Mapping[str, ScheduleSpec]) -> None:
        old, self.schedules = self.schedules, new
        self._notify_changed(_ALL, *(id for id in old if old[id] != new.get(id)))

    async def change(self, id: str, **columns: Any) -> None:
        await self._store.change(id, **columns)
        self._notify_changed(id)

    async def serve(
        self, has_problems: Callable[[], bool], *, task_status: trio.TaskStatus[None]
    ) -> None:
        kept: set[str] = set()

        async def keep(id: str) -> None:
            while schedule := self.schedules.get(id):
                try:
                    await self._wait_or_fire(schedule)
                except MastradError as error:
                    if not self._runs.closed:
                        log.warning("schedule %s will try again: %s", id, error)
                    await trio.sleep(RETRY_AFTER)
            kept.remove(id)

        async with trio.open_nursery() as nursery:
            task_status.started()
            while True:
                changed = self._changes.setdefault(_ALL, trio.Event())
                for id in self.schedules.keys() - kept:
                    kept.add(id)
                    nursery.start_soon(keep, id, name=f"schedule:{id}")
                # One that is removed and comes back has missed nothing, but stays paused if it was.
                with contextlib.suppress(MastradError):  # a store's fault shows in the status
                    for id, state in (await self._store.all()).items():
                        if state.rule and id not in self.schedules and not has_problems():
                            await self._store.change(id, rule=None)
                await changed.wait()

    async def fire(self, schedule: ScheduleSpec, due: float, run_id: str) -> bool:
        """Starts a detached run. Returns False if the schedule's function lets this time pass."""
        if schedule.id in self._firing:
            raise MastradError("schedule_busy", f"a run of {schedule.id!r} is just starting.")
        self._firing.add(schedule.id)
        try:
            await self._check_idle(schedule)
            input = schedule.input
            if callable(input) and (input := await self._call(schedule, due)) is None:
                return False
            spec = await self._runs.directory.find(schedule.runnable)
            if schedule.kind == "agent":
                input = parse(str | tuple[Message, ...], input)  # type: ignore[arg-type]
            request = Request(operator_workspace=schedule.resource is None)
            new = NewRun(run_id, spec.id, schedule.resource, schedule.thread, True, request)
            with trio.CancelScope(shield=True):  # or the next fire would not know of this run
                await self._runs.start(new, spec.messages(input), None)
                last = {"last_at": time.time(), "last_run_id": run_id, "error": None}
                await self._store.change(schedule.id, **last)
            return True
        finally:
            self._firing.remove(schedule.id)

    async def _wait_or_fire(self, schedule: ScheduleSpec) -> None:
        # Taken before the state is read, so that no change is missed.
        store, changed = self._store, self._changes.setdefault(schedule.id, trio.Event())
        state, now = await store.get(schedule.id), time.time()
        if changed.is_set():
            return
        if not is_current(schedule, state):
            await store.change(schedule.id, rule=str(schedule.cron), since=now)
        elif (due := math.inf if state.paused else schedule.cron.after(state.since)) > now:
            with trio.move_on_after(min(due - now, LONGEST_SLEEP)):
                await changed.wait()
        elif run := await self._runs.store.runs.get(run_id := _run_id(schedule, due)):
            last = {"last_at": run.started_at, "last_run_id": run_id, "error": None}
            await store.change(schedule.id, since=max(due, min(run.started_at, now)), **last)
        else:
            error = await self._try_to_fire(schedule, due, run_id)
            await store.change(schedule.id, since=now, error=error)

    async def _try_to_fire(self, schedule: ScheduleSpec, due: float, run_id: str) -> str | None:
        """Returns why it could not. What will pass by itself is raised, and leaves the time due."""
        try:
            if await self.fire(schedule, due, run_id):
                log.info("schedule %s started run %s", schedule.id, run_id)
        except MastradError as error:
            if error.code in _PASSING:
                raise
            log.warning("schedule %s did not fire: %s", schedule.id, error)
            return error.message.encode(errors="replace").decode()
        return None

    async def _check_idle(self, schedule: ScheduleSpec) -> None:
        run_id = (await self._store.get(schedule.id)).last_run_id
        last = await self._runs.store.runs.get(run_id) if run_id else None
        if last and (status := last.result.status) in ("running", "suspended"):
            message = (
                f"the last run of {schedule.id!r} is {status}. Let it end, or cancel {run_id}."
            )
            raise MastradError("schedule_busy", message)

    async def _call(self, schedule: ScheduleSpec, due: float) -> Any:
        call = functools.partial(schedule.input, schedule.cron.local(due))
        cause = f"no answer within {INPUT_TIMEOUT:g} s"
        try:
            with trio.move_on_after(INPUT_TIMEOUT):
                return await invoke(call, self._threads)
        except UserCodeError as error:
            cause = error.message
        raise UserCodeError(f"{schedule.location}: {cause}")

    def _notify_changed(self, *ids: str) -> None:
        for id in ids:
            self._changes.pop(id, trio.Event()).set()


def is_current(schedule: ScheduleSpec, state: ScheduleState) -> bool:
    """Says whether the stored time to count from goes with today's rule and today's clock."""
    return state.rule == str(schedule.cron) and state.since < time.time() + LONGEST_SETBACK


def _run_id(schedule: ScheduleSpec, due: float) -> str:
    """Makes an id that is fit for a path or a command, and distinct for each schedule."""
    name = re.sub("[^A-Za-z0-9_]", "-", schedule.id)[:64]
    digest = hashlib.sha256(schedule.id.encode()).hexdigest()[:8]
    return f"{name}-{digest}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(due))}"
