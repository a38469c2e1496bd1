"""Root runs: admits them, lets callers watch them, and stops them."""

import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence

import attrs
import trio

from mastrad.actors.queues import Queues
from mastrad.agent.job import Job
from mastrad.agent.run import Host, Run
from mastrad.agent.spec import AgentSpec, Definitions
from mastrad.agent.withdraw import withdraw
from mastrad.core.errors import MastradError
from mastrad.core.events import Sink
from mastrad.core.messages import Message
from mastrad.core.options import RunOptions
from mastrad.core.results import RunResult, Status
from mastrad.runs.replay import ending_events, replay, stored_events
from mastrad.runs.watching import Live
from mastrad.store.rows import NewRun, StoredRun
from mastrad.store.threads import Threads

POLL = 0.05

_STOPPING = "shutting_down", "the daemon is stopping. Try again when it is back."
_RESTARTING = "restarting", "the daemon is restarting. Connect again, and repeat the request."


@attrs.define
class Runs:
    host: Host
    max_queued: int = 0
    live: dict[str, Live] = attrs.Factory(dict)
    threads: Queues = attrs.Factory(Queues)
    stirred: weakref.WeakValueDictionary[str, trio.Event] = attrs.Factory(
        weakref.WeakValueDictionary
    )
    """What the callers of a sleeping run wait on, besides the clock."""
    draining: bool = False
    _admitting: int = 0
    _deleting: list[str] = attrs.Factory(list)
    _closed: tuple[str, str] | None = None

    def __len__(self) -> int:
        return len(self.live) + self._admitting

    async def run(
        self,
        new: NewRun,
        definitions: Definitions,
        input: Sequence[Message],
        sink: Sink | None,
        *,
        fresh: bool,
    ) -> RunResult:
        """Starts a run, or joins or returns the one that has its id. A `fresh` id has no twin."""
        if new.run_id not in self.live and (
            live := await self._admit(new, definitions, input, fresh)
        ):
            return await self.follow(live, sink, detach=new.detached)
        live = self.live.get(new.run_id)
        if new.resource != (live.job.run if live else await self.stored(new.run_id)).resource:
            message = f"run {new.run_id!r} is another resource's. Choose an id that is unique."
            raise MastradError("run_id_taken", message)
        if new.detached:
            return await (self.follow(live, None, detach=True) if live else self.get(new.run_id))
        return await self.attach(new.run_id, 0, sink, caller=True)

    async def follow(self, live: Live, sink: Sink | None, *, detach: bool) -> RunResult:
        """For whoever has just started the run. It awaits nothing first, so no event is missed."""
        if detach:
            if live.job.run.input_stored is not None:
                await live.job.run.input_stored.wait()
            return live.job.result
        live.job.run.pace = sink
        return await live.watch(sink, live.job.run.seq, caller=True)

    async def attach(
        self, run_id: str, after: int, sink: Sink | None, *, caller: bool = False
    ) -> RunResult:
        while not (live := self.live.get(run_id)):
            stored = await self.stored(run_id)
            entries = await self.host.journal.entries(run_id, after) if sink else []
            if run_id in self.live:
                continue
            running = stored.result.status == "running"  # in another process
            told = [*stored_events(entries), *ending_events(stored)]
            for event in replay(
                run_id, told, after, math.inf if running or stored.crashed else stored.seq
            ):
                if sink:
                    sink.send(event)
                    await sink.wait_writable()
                after = event["seq"]
            if not running:
                return stored.result
            await trio.sleep(POLL)
        return await live.watch(sink, after, caller=caller)

    async def get(self, run_id: str) -> RunResult:
        live = self.live.get(run_id)
        return live.job.result if live else (await self.stored(run_id)).result

    async def stored(self, run_id: str) -> StoredRun:
        if stored := await self.host.journal.get(run_id):
            return stored
        raise MastradError("run_not_found", f"there is no run {run_id!r}. See `runs.list`.")

    async def cancel(self, run_id: str) -> RunResult:
        while True:
            if live := self.live.get(run_id):
                await live.job.stop()
                if live.job.result.status != "suspended":
                    return live.job.result
            stored = await self.stored(run_id)
            if stored.result.status in ("suspended", "interrupted"):
                await withdraw(self.host.journal, stored)
                self.stir(run_id)
            elif stored.result.status != "running":
                await self.host.workspaces.discard(run_id)
                return stored.result
            elif stored.owner != self.host.journal.owner:
                message = f"run {run_id!r} belongs to another process. Stop it there."
                raise MastradError("run_elsewhere", message)

    def stir(self, run_id: str) -> None:
        self.stirred.pop(run_id, trio.Event()).set()

    async def delete_thread(self, thread: str, resource: str | None) -> None:
        """Its runs are cancelled first."""
        self._deleting.append(thread)
        try:
            with self.threads.join(thread) as ticket:
                await self._stop(
                    [each for each in self.live.values() if each.job.run.thread == thread]
                )
                await ticket.wait()
                await Threads(self.host.journal).delete(thread)
                await self.host.workspaces.discard_thread(resource, thread)
        finally:
            self._deleting.remove(thread)

    def rosters(self) -> set[Definitions]:
        """The generations that are still in use."""
        return {live.job.run.definitions for live in self.live.values()}

    async def drain(self, *, restarting: bool) -> None:
        """Admits no more runs, and waits for those under way, and for their scores."""
        self.draining = True
        self._closed = _RESTARTING if restarting else _STOPPING
        while len(self):
            live = next(iter(self.live.values()), None)
            await (live.job.finished.wait() if live else trio.sleep(POLL))
        if self.host.scoring:
            await self.host.scoring.drain()

    async def interrupt_all(self) -> None:
        self._closed = self._closed or _STOPPING
        with trio.CancelScope(shield=True):
            while self._admitting:
                await trio.sleep(POLL)
            await self._stop(list(self.live.values()), "interrupted")

    @contextlib.contextmanager
    def admitting(self, thread: str | None, *, limited: bool = True) -> Iterator[None]:
        """Shielded, since a run that has been claimed must be launched, to get its result."""
        if self._closed:
            raise MastradError(*self._closed)
        if limited and len(self) >= self.host.slots.total_tokens + self.max_queued:
            raise MastradError(
                "overloaded",
                f"{len(self)} runs are under way or queued. Try again later, "
                "or raise [daemon] max_runs or max_queued in mastra.toml.",
            )
        if thread in self._deleting:
            raise MastradError("thread_busy", f"thread {thread!r} is being deleted. Try again.")
        self._admitting += 1
        try:
            with trio.CancelScope(shield=True):
                yield
        finally:
            self._admitting -= 1

    def launch(
        self,
        run: Run,
        agent: AgentSpec,
        input: Sequence[Message],
        options: RunOptions | None,
        detached: bool,
    ) -> Live:
        def forget(run: Run) -> None:
            del self.live[run.id]
            if run.ticket:
                run.ticket.leave()
            if run.input_stored is not None:
                run.input_stored.set()

        run.on_end = forget
        job = Job(run, agent, agent.id, input, agent.options.overridden_by(options))
        live = self.live[run.id] = Live(job, detached)
        self.host.bus.send(agent.address, job)
        return live

    async def _admit(
        self, new: NewRun, definitions: Definitions, input: Sequence[Message], fresh: bool
    ) -> Live | None:
        journal, agent, turn = self.host.journal, definitions.root(new.agent), None
        assert agent
        stored = () if agent.hooks.screens_input else input
        with self.admitting(new.thread):
            ticket = self.threads.join(new.thread) if new.thread else None
            try:
                if fresh and not (new.thread or new.detached or journal.database.trouble):
                    journal.begin(new, stored)
                    turn = 0
                else:
                    turn = await journal.claim(new, stored)
            finally:
                if turn is None and ticket:
                    ticket.leave()
        if turn is None:
            return None
        run = Run(
            self.host,
            definitions,
            new.run_id,
            new.resource,
            new.thread,
            turn,
            ticket,
            new.request.context,
            temporary_workspace=new.request.temporary_workspace,
            input_stored=trio.Event() if agent.hooks.screens_input else None,
        )
        return self.launch(run, agent, input, new.request.options, new.detached)

    async def _stop(self, runs: Sequence[Live], status: Status = "cancelled") -> None:
        async with trio.open_nursery() as nursery:
            for live in runs:
                live.job.cancel(status)  # all at once, or one that is queued would begin
                nursery.start_soon(live.job.stop, status)
