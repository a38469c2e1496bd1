"""Starts and resumes runs in this process, waits for runs in any, and drains."""

import collections
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol
from weakref import WeakValueDictionary

import attrs
import trio

from mastrad.actors.bus import Bus
from mastrad.core.context import owner_of
from mastrad.core.convert import converter
from mastrad.core.errors import MastradError
from mastrad.core.events import Entry, Sink
from mastrad.core.messages import Message
from mastrad.core.results import RESUMABLE, Failure, RunResult
from mastrad.definitions import Definitions, RootSpec
from mastrad.job.job import Job, JobRequest
from mastrad.job.run import Publisher, Run
from mastrad.models.catalog import Models
from mastrad.runs.admission import Admission
from mastrad.runs.events import RELAY_LEASE, ending_events, send_all, stored_events
from mastrad.runs.worker import Worker, release_idle
from mastrad.store.journal import StoredEntry
from mastrad.store.runs import Claimed, NewRun, StoredRun
from mastrad.store.signals import Signal
from mastrad.store.store import Store
from mastrad.telemetry import Observer

log = logging.getLogger(__name__)

POLL = 0.05  # seconds between looks at a run that is in another process
IDLE_POLL = 2.0  # and at one that sleeps
MAX_RECOVERIES = 3

_STOPPING = "shutting_down", "the daemon is stopping. Try again when it is back."
_RESTARTING = "restarting", "the daemon is restarting. Connect again, and repeat the request."


@attrs.frozen
class Following:
    """How a caller follows the run that it sets going."""

    sink: Sink | None
    detach: bool


class Directory(Protocol):
    @property
    def definitions(self) -> Definitions: ...

    async def find(self, id: str) -> RootSpec:
        """Finds a top-level agent or a workflow in today's `definitions`."""

    async def refresh(self) -> object: ...
    def is_stored(self, id: str) -> bool: ...


@attrs.define(kw_only=True)
class Runs:
    store: Store
    directory: Directory
    bus: Bus[JobRequest]
    models: Models
    deps: Any
    observe: Observer | None
    discard_files: Callable[[str], Awaitable[None]]
    recovers: bool
    """Whether this process takes up runs that nobody has asked it for."""
    admission: Admission
    workers: dict[str, Worker] = attrs.Factory(dict)
    closed: tuple[str, str] | None = None
    """The code and message with which new runs are refused."""
    _admitting: int = 0
    _creating: dict[str, trio.Event] = attrs.Factory(dict)
    _changes: WeakValueDictionary[str, trio.Event] = attrs.Factory(WeakValueDictionary)
    _last_turns: WeakValueDictionary[str, Worker] = attrs.Factory(WeakValueDictionary)

    def __len__(self) -> int:
        return len(self.workers) + self._admitting

    async def start(
        self, new: NewRun, input: Sequence[Message], sink: Sink | None, *, fresh: bool = False
    ) -> RunResult:
        """Starts a run, or joins or returns the one that has its id. A `fresh` id is unused."""
        if worker := await self._create(new, input, fresh):
            return await self.follow(worker, sink, detach=new.detached)

        first = await self.stored(new.run_id)
        for key in "resource", "agent", *(["thread"] if new.thread else []):
            if getattr(new, key) != getattr(first, key):
                message = f"run {new.run_id!r} is another {key}'s. Choose an id that is unique."
                raise MastradError("run_id_taken", message)
        if not new.detached:
            return await self.wait(new.run_id, 0, sink, caller=True)
        twin = self.workers.get(new.run_id)
        return await (self.follow(twin, None, detach=True) if twin else self.get(new.run_id))

    async def resume(
        self, run: StoredRun, *, detach: bool, limited: bool = True, recovery: bool = False
    ) -> Worker | None:
        """Claims an idle run, moves its signals into its journal, and executes it.

        Returns `None` if the run has changed since it was read, or a signal has cancelled it.
        """
        run_id = run.result.run_id
        if (old := self.workers.get(run_id)) and old.job.run.journal.epoch < run.epoch:
            await old.job.stop()  # it has released the run, and is about to say so
        signals = await self.store.signals.unread(run_id)
        cancelled = any(signal.type == "cancel" for signal in signals.values())
        if cancelled or not await self.has_agent(run):
            await self.end(run)
            return None
        definitions, detached = self.directory.definitions, run.detached or detach
        with self._admit(run.resource, run.thread, run_id, limited):
            entries = await self.store.runs.entries(run_id)
            recoveries = run.recoveries + (recovery and run.crashed)
            claimed = await self.store.runs.claim(run, detached=detached, recoveries=recoveries)
        if not claimed:
            return None
        earlier = collections.defaultdict[str, list[Entry]](list)
        for each in entries:
            earlier[each.job].append(each.entry)
        for waiting, answer in _first_answers(entries, list(signals.values())):
            body = converter.unstructure(answer)
            claimed.claim.append(claimed.seq, waiting.job, waiting.agent, answer.type, body)
            earlier[waiting.job].append(answer)
        self.store.signals.delete(claimed.claim, list(signals))
        self._notify_changed(run_id)
        new = NewRun(run_id, run.agent, run.resource, run.thread, detached, run.request)
        return self._launch(claimed, new, definitions, (), earlier, False)

    async def has_agent(self, run: StoredRun) -> bool:
        """Returns False if the run's stored agent has been deleted. Raises if it is just absent."""
        try:
            return bool(await self.directory.find(run.agent))
        except MastradError as error:
            if error.code == "agent_not_found" and run.request.stored_agent:
                return False
            raise

    def can_recover(self, run: StoredRun) -> bool:
        is_ours = self.recovers and run.agent in self.directory.definitions.runnables
        return is_ours and run.detached and run.result.status == "interrupted"

    async def recover(self, run: StoredRun) -> Worker | None:
        """Resumes a detached run that was cut short, or gives it up after too many crashes."""
        run_id = run.result.run_id
        if run.crashed and run.recoveries >= MAX_RECOVERIES:
            message = f"its process died {run.recoveries + 1} times, so this run is given up."
            log.error("run %s: %s", run_id, message)
            await self.end(run, Failure("gave_up", message))
            return None
        if worker := await self.resume(run, detach=True, limited=False, recovery=True):
            log.info("resuming run %s of %s", run_id, run.agent)
        return worker

    async def end(self, run: StoredRun, error: Failure | None = None) -> None:
        """Claims a run and cancels it, or fails it with `error`, unless it has changed."""
        run_id = run.result.run_id
        entries = await self.store.runs.entries(run_id)
        if claimed := await self.store.runs.claim(run, detached=False, recoveries=run.recoveries):
            release_idle(claimed, run, entries, error)
            self._notify_changed(run_id)
            await claimed.claim.commit()
            if run.request.context:
                self.store.database.wipe_log_soon()
            if run.request.temporary_workspace or not (run.resource or run.thread):
                await self.discard_files(run_id)

    async def follow(self, worker: Worker, sink: Sink | None, *, detach: bool) -> RunResult:
        """Waits for a run that has just been launched. It awaits nothing before it watches."""
        run = worker.job.run
        if not detach:
            run.events.backpressure = sink
            await worker.watch(sink, run.events.seq, caller=True)
            if worker.lost:
                return await self.wait(run.id, run.events.seq, sink, caller=True)
        elif worker.input_stored is not None:
            await worker.input_stored.wait()
        return worker.job.result

    async def wait(
        self, run_id: str, after: int, sink: Sink | None, *, caller: bool = False
    ) -> RunResult:
        """Sends the events after that `seq`, wherever the run is, until it is no longer running."""
        signalled = -math.inf
        while True:
            if worker := self.workers.get(run_id):
                await worker.watch(sink, after, caller=caller)
                if not worker.lost:
                    return worker.job.result
                after = max(after, worker.job.run.events.seq)
                continue
            run = await self.stored(run_id)
            if self.can_recover(run) and not self.closed and run.recoveries < MAX_RECOVERIES - 1:
                await self.recover(run)
                continue
            running = run.result.status == "running"
            if sink and (run.seq > after or run.crashed) and run_id not in self.workers:
                after = await self._replay(run, after, sink)
            if run_id in self.workers:
                continue
            if not running:
                return run.result
            if sink and time.monotonic() > signalled + RELAY_LEASE / 3:
                signalled = time.monotonic()
                await self.store.signals.send(run_id, Signal("watch"))
            await self._poll()

    async def wait_through_sleeps(self, result: RunResult, how: Following) -> RunResult:
        """Waits while a workflow only sleeps, and wakes it. The run itself needs no caller."""
        run_id, after = result.run_id, None
        while result.is_asleep and not how.detach:
            changed = self._changes.setdefault(run_id, trio.Event())
            run = await self.stored(run_id)
            after = run.seq if after is None else after
            if run.result == result and (wake_at := result.wake_at):
                can_wake = run.agent in self.directory.definitions.runnables
                if (left := wake_at - time.time() if can_wake else IDLE_POLL) > 0:
                    with trio.move_on_after(min(left, IDLE_POLL)):
                        await changed.wait()
                    continue
                await self.resume(run, detach=True, limited=False)
            result, after = await self.wait(run_id, after, how.sink), None
        return result

    async def wait_for_turn(self, thread: str, turn: int) -> None:
        """Waits until the thread's earlier turns have ended, cancelling those that are idle."""
        while earlier := await self.store.runs.last_open_turn(thread, turn):
            try:
                if worker := self.workers.get(earlier.result.run_id):
                    await worker.job.finished.wait()
                elif self.can_recover(earlier):
                    await (self._poll() if self.closed else self.recover(earlier))
                elif earlier.result.status in RESUMABLE:
                    await self.end(earlier)  # the conversation has moved on
                else:
                    await self._poll()
            except MastradError:
                if not self.store.database.last_error:
                    raise
                await self._poll()

    async def get(self, run_id: str) -> RunResult:
        worker = self.workers.get(run_id)
        return worker.job.result if worker else (await self.stored(run_id)).result

    async def wait_created(self, run_id: str) -> None:
        """Waits if a request for that run has come, and has yet to have its turn."""
        if (created := self._creating.get(run_id)) is not None:
            await created.wait()

    async def stored(self, run_id: str) -> StoredRun:
        await self.wait_created(run_id)
        if run := await self.store.runs.get(run_id):
            return run
        raise MastradError("run_not_found", f"there is no run {run_id!r}. See `runs.list`.")

    async def drain(self, *, restarting: bool) -> None:
        """Admits no more runs, and waits for those under way."""
        self.closed = _RESTARTING if restarting else _STOPPING
        while len(self):
            worker = next(iter(self.workers.values()), None)
            await (worker.job.finished.wait() if worker else trio.sleep(POLL))

    async def interrupt_all(self) -> None:
        self.closed = self.closed or _STOPPING
        self.store.database.stopping = True
        with trio.CancelScope(shield=True):
            while self._admitting:
                await trio.sleep(POLL)
            async with trio.open_nursery() as nursery:
                for worker in self.workers.values():
                    worker.job.cancel("interrupted")  # all at once, or a queued one would begin
                    nursery.start_soon(worker.job.stop)

    def check_room(self, owner: Hashable, thread: str | None, limited: bool = True) -> None:
        if self.closed:
            raise MastradError(*self.closed)
        if limited:
            self.admission.check(owner, thread)

    def forget(self, worker: Worker) -> None:
        self.admission.leave(worker.job.run.owner, worker.job.run.thread)
        if self.workers.get(worker.job.run.id) is worker:
            del self.workers[worker.job.run.id]

    @contextlib.contextmanager
    def _admit(
        self, resource: str | None, thread: str | None, run_id: str, limited: bool = True
    ) -> Iterator[Hashable]:
        """Counts a run while it is being claimed. Its caller must launch it with no checkpoint."""
        self.check_room(owner := owner_of(resource, thread, run_id), thread, limited)
        self.admission.enter(owner, thread)
        self._admitting += 1
        try:
            yield owner
        finally:
            self._admitting -= 1
            self.admission.leave(owner, thread)

    async def _create(self, new: NewRun, input: Sequence[Message], fresh: bool) -> Worker | None:
        """Stores and launches a run, in its turn. Returns `None` if its id is taken."""
        if new.run_id in self.workers:
            return None
        created = self._creating.setdefault(new.run_id, trio.Event())
        try:
            with self._admit(new.resource, new.thread, new.run_id) as owner:
                if await self.admission.pace(owner):  # a drain or a reload may have come meanwhile
                    self.check_room(owner, new.thread, limited=False)
                    await self.directory.find(new.agent)
                definitions = self.directory.definitions
                screened = definitions.runnables[new.agent].hooks.screens_input
                claimed = await self.store.runs.create(new, () if screened else input, fresh=fresh)
            return self._launch(claimed, new, definitions, input, {}, screened) if claimed else None
        finally:
            self._creating.pop(new.run_id, None)
            created.set()

    def _launch(
        self,
        claimed: Claimed,
        new: NewRun,
        definitions: Definitions,
        input: Sequence[Message],
        earlier: Mapping[str, Sequence[Entry]],
        screened: bool,
    ) -> Worker:
        spec, request = definitions.runnables[new.agent], new.request
        run = Run(
            id=new.run_id,
            resource=new.resource,
            thread=new.thread,
            owner=owner_of(new.resource, new.thread, new.run_id),
            turn=claimed.turn,
            context=request.context,
            temporary_workspace=request.temporary_workspace,
            operator_workspace=request.operator_workspace,
            journal=claimed.claim,
            events=Publisher(new.run_id, claimed.seq, self.observe),
            earlier=earlier,
            runnables=definitions.runnables,
            bus=self.bus,
            pace=self.admission.pace,
            models=self.models,
            deps=self.deps,
        )
        job = Job(run, spec, spec.id, input, spec.options.overridden_by(request.options))
        input_stored = trio.Event() if screened else None
        worker = Worker(self, job, definitions, new.detached, claimed.queued, input_stored)
        if run.thread:
            last = self._last_turns.setdefault(run.thread, worker)
            if last.job.run.turn < run.turn:
                worker.ahead, self._last_turns[run.thread] = last.job.finished, worker
        self.workers[run.id] = worker
        self.admission.enter(run.owner, run.thread)
        self.bus.send(spec.address, worker)
        return worker

    async def _poll(self) -> None:
        """Waits before the next look at a run that is in another process."""
        if error := self.store.database.fatal:
            raise error
        await trio.sleep(POLL)

    async def _replay(self, run: StoredRun, after: int, sink: Sink) -> int:
        run_id = run.result.run_id
        # The deltas first: they are deleted only once the journal has their replies.
        found = await self.store.signals.relayed(run_id, after)
        found += stored_events(run_id, await self.store.runs.entries(run_id, after))
        found += ending_events(run)
        return await send_all(sink, found, after, math.inf if run.crashed else run.seq)

    def _notify_changed(self, run_id: str) -> None:
        if (changed := self._changes.pop(run_id, None)) is not None:
            changed.set()


def _first_answers(
    entries: Sequence[StoredEntry], signals: Sequence[Signal]
) -> Iterator[tuple[StoredEntry, Entry]]:
    """Pairs each entry that still waits with the first answer to it."""
    last = {getattr(each.entry, "call_id", None): each for each in entries} if signals else {}
    waiting = {each.n: each for each in last.values()}
    for signal in signals:
        if signal.entry and signal.answers in waiting:
            yield waiting.pop(signal.answers), signal.entry
