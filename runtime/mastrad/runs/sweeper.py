"""The actor that finds work in the database: signals, dead processes' runs, due sleeps, old runs.

Any request may act on a run sooner. The sweep is what makes sure that it is acted on at all.
"""

import contextlib
import functools
import itertools
import logging
import math
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import attrs
import trio

from mastrad.actors.supervisor import contained
from mastrad.core.errors import MastradError, log_fault
from mastrad.core.results import RESUMABLE
from mastrad.job.job import CANCEL_GRACE
from mastrad.runs.manager import MAX_RECOVERIES, POLL, Runs
from mastrad.runs.signals import cancel_thread
from mastrad.runs.worker import Worker
from mastrad.store.runs import StoredRun
from mastrad.workspace.service import Workspaces

log = logging.getLogger(__name__)

SWEEP = 1.0
RETRY_DELETION = 30.0
AT_ONCE = 64  # runs that one sweep claims side by side
HOUR, DAY = 3600, 86400
TRUST_AFTER = 12  # hours for which a clock that has leapt must hold before runs age by it


@attrs.define
class Sweeper:
    _runs: Runs
    _workspaces: Workspaces
    _adopt_scores: Callable[[], Awaitable[None]]
    retention_days: Callable[[], float] | None = None
    """Set in a daemon, which alone deletes old runs."""
    _tasks: trio.Nursery = attrs.field(init=False)
    _busy: set[str] = attrs.Factory(set)
    """The names of the background tasks that are under way."""
    _deleting: list[str] = attrs.Factory(list)
    _retry_at: dict[str, float] = attrs.Factory(dict)
    """By thread: when to go on with a deletion that failed."""
    _found: dict[str, str] = attrs.Factory(dict)
    _adopted: weakref.WeakSet[Worker] = attrs.Factory(weakref.WeakSet)
    _refused: set[str] = attrs.Factory(set)
    _next_wake: float | None = None

    async def serve(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with trio.open_nursery() as self._tasks:
            task_status.started()
            while True:
                if self._runs.store.owners.others():
                    self._start("signals", self._poll_signals)
                until_wake = (self._next_wake or math.inf) - time.time()
                deadline = trio.current_time() + max(min(SWEEP, until_wake), POLL)
                await trio.sleep_until(deadline)
                if trio.current_time() > deadline + CANCEL_GRACE / 2:  # we have been frozen
                    for worker in self._runs.workers.values():
                        worker.job.run.journal.check()
                if self._runs.recovers:
                    self._start("sweep", self.sweep)

    async def sweep(self) -> None:
        runs, store = self._runs, self._runs.store
        if self.retention_days and "retention" not in self._busy:
            self._start("retention", self._retain, await store.runs.last_start() or time.time())
        if runs.closed:
            return
        await store.runs.mark_crashed()
        await store.signals.delete_stale()
        found, self._next_wake = await store.runs.claimable(time.time())
        # A program may exit at any moment, so it leaves a daemon one sweep in which to go first.
        wanted = [id for id in found if self.retention_days or id in self._found]
        self._found, self._refused = found, self._refused & found.keys()
        if not set(found.values()) <= runs.directory.definitions.runnables.keys():
            await runs.directory.refresh()
        known = runs.directory.definitions.runnables
        wanted = [id for id in wanted if found[id] in known or id not in self._refused]
        last_chance: list[StoredRun] = []
        for some in itertools.batched(wanted, AT_ONCE, strict=False):
            async with trio.open_nursery() as nursery:
                for run_id in some:
                    nursery.start_soon(self._take_up, run_id, last_chance)
        if last_chance:
            self._start("last chance", self._recover_one_at_a_time, last_chance)
        self._start("scores", self._adopt_scores)
        half_deleted, now = await store.threads.half_deleted(), trio.current_time()
        self._retry_at = {thread: at for thread, at in self._retry_at.items() if at > now}
        for thread, resource in half_deleted:
            if thread not in self._deleting and thread not in self._retry_at:
                self._start(f"deletion of {thread}", self.delete_thread, thread, resource)

    async def delete_thread(self, thread: str, resource: str | None) -> None:
        """Cancels a thread's runs and erases it, in steps. A sweep finishes what is left.

        Until its files have gone it stays hidden, and no new thread can take its name.
        """
        store, erase = self._runs.store, self._workspaces.erase
        self._deleting.append(thread)
        try:
            resumed = not await store.threads.mark_deleted(thread)
            await cancel_thread(self._runs, thread)
            of_turns = functools.partial(erase.runs, on_thread=True)
            if erased := await store.runs.erase_turns_files(thread, of_turns):
                await store.threads.delete_turns(thread)  # only their ids lead to their files
            await store.memory.delete_thread(thread, resumed=resumed)
            for owner in {resource, None}:  # an upload may be older than the thread's resource
                erased &= await erase.thread(owner, thread)
            if not erased:
                message = f"thread {thread!r} is hidden, but some of its files remain."
                fix = f"The log says why. They are tried again every {RETRY_DELETION:g} s."
                raise MastradError("file_error", f"{message} {fix}")
            await store.threads.delete(thread)
        except Exception:
            self._retry_at[thread] = trio.current_time() + RETRY_DELETION
            raise
        finally:
            self._deleting.remove(thread)

    async def finish_adopted(self) -> None:
        """Takes up no more runs, and waits for those that it has."""
        self._runs.recovers = False
        for worker in list(self._adopted):
            await worker.job.finished.wait()

    def _adopt(self, worker: Worker | None) -> Worker | None:
        self._adopted.update([worker] if worker else [])
        return worker

    def _start(self, name: str, function: Callable[..., Awaitable[None]], *args: Any) -> None:
        """Starts a background task, unless the last one of that name is still under way."""

        async def run() -> None:
            try:
                with _contained(name):
                    await function(*args)
            finally:
                self._busy.discard(name)

        if name not in self._busy:
            self._busy.add(name)
            self._tasks.start_soon(run, name=f"sweeper: {name}")

    async def _poll_signals(self) -> None:
        """Passes other processes' signals to our workers, for as long as there are any such."""
        store, workers = self._runs.store, self._runs.workers
        watched: set[str] = set()
        while watched or store.owners.others():
            signals = set(await store.signals.for_own_workers() if workers else ())
            for run_id, kind in signals:
                if kind == "cancel" and run_id in workers:
                    workers[run_id].job.cancel("cancelled")
            watched = {
                run_id
                for run_id in watched.union(run_id for run_id, _ in signals)
                if run_id in workers and workers[run_id].relay(renew=(run_id, "watch") in signals)
            }
            await trio.sleep(POLL)

    async def _take_up(self, run_id: str, last_chance: list[StoredRun]) -> None:
        runs = self._runs
        try:
            if (run := await runs.stored(run_id)).result.status not in RESUMABLE:
                return
            if not await runs.has_agent(run):
                await runs.end(run)
            elif not runs.can_recover(run):
                is_due = (run.result.wake_at or math.inf) <= time.time()
                if is_due or await runs.store.signals.unread(run_id):
                    self._adopt(await runs.resume(run, detach=True))
            elif run.crashed and run.recoveries == MAX_RECOVERIES - 1:
                last_chance.append(run)
            else:
                self._adopt(await runs.recover(run))
        except MastradError as error:
            # A program that shares the database need not define every agent in it.
            if self.retention_days and run_id not in self._refused and not runs.closed:
                log.warning("run %s cannot go on for now: %s", run_id, error)
            self._refused.add(run_id)
        except Exception as error:  # such as a row that cannot be read, which must not stop others
            if run_id not in self._refused:
                log_fault(log, f"taking up run {run_id}", error)
            self._refused.add(run_id)

    async def _recover_one_at_a_time(self, last_chance: list[StoredRun]) -> None:
        """Resumes runs singly, so that one that kills the process spends no other's last chance."""
        for run in sorted(last_chance, key=lambda run: run.id):
            if worker := self._adopt(await self._runs.recover(run)):
                await worker.job.finished.wait()

    async def _retain(self, trusted: float) -> None:
        """Deletes old runs hourly. They age by the last time that was believable, `trusted`."""
        assert self.retention_days
        store, erase, doubted = self._runs.store, self._workspaces.erase, 0
        of_runs = functools.partial(erase.runs, on_thread=False)
        while True:
            doubted = doubted + 1 if time.time() > trusted + DAY else 0
            if not 0 < doubted <= TRUST_AFTER:
                trusted = time.time()
            with _contained("retention"):
                await erase.abandoned(store.runs.unfinished)
                days = self.retention_days()
                before = trusted - days * DAY
                if days and (count := await store.runs.delete_finished(before, of_runs)):
                    store.database.wipe_log_soon()
                    log.info("deleted %d runs that finished over %g days ago", count, days)
            await trio.sleep(HOUR)


@contextlib.contextmanager
def _contained(task: str) -> Iterator[None]:
    """Keeps a task's failure from the sweeper's other work. A later sweep tries the task again."""
    # A store's fault shows in the status, and a clean-up logs its own.
    with contained(f"the sweeper's {task}"), contextlib.suppress(MastradError):
        yield
