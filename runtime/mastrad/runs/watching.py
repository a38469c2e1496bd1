"""Following a run that is under way in this process, from any point of it."""

from typing import Any

import attrs

from mastrad.agent.job import Job
from mastrad.core.events import Sink
from mastrad.core.results import RunResult
from mastrad.runs.replay import replay, stored_events


@attrs.define
class Live:
    job: Job
    detached: bool
    callers: int = 0

    async def watch(self, sink: Sink | None, after: int, *, caller: bool) -> RunResult:
        """Unless the run is detached, it is cancelled when the last of its callers leaves."""
        job, run = self.job, self.job.run
        self.callers += caller
        try:
            if sink:
                await self._catch_up(sink, after)
            await job.finished.wait()
            return job.result
        finally:
            self.callers -= caller
            if sink and (sink, after) in run.sinks:
                run.sinks.remove((sink, after))
            if run.pace is sink:
                run.pace = None
            if caller and not (self.callers or self.detached or job.finished.is_set()):
                await job.stop()

    async def _catch_up(self, sink: Sink, after: int) -> None:
        """What the run says meanwhile is held back, so that there is no gap and no repeat."""
        run = self.job.run
        if after < (until := run.seq):
            unstored = [(seq, job.path, delta) for job in run.jobs for seq, delta in job.deltas]
            run.sinks.append((held := _Held(), after))
            try:
                stored = stored_events(await run.host.journal.entries(run.id, after))
                for event in replay(run.id, [*stored, *unstored], after, until):
                    sink.send(event)
                    await sink.wait_writable()
            finally:
                run.sinks.remove((held, after))
            for event in held.events:
                sink.send(event)
        run.sinks.append((sink, after))


@attrs.frozen(eq=False)
class _Held:
    events: list[dict[str, Any]] = attrs.Factory(list)

    def send(self, event: dict[str, Any]) -> None:
        self.events.append(event)

    async def wait_writable(self) -> None:
        pass
