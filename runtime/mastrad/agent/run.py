"""What a root agent shares with every agent under it, and what all runs share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs
import trio

from mastrad.actors.bus import Bus
from mastrad.actors.queues import Ticket
from mastrad.agent.spec import Definitions
from mastrad.core import events
from mastrad.models.catalog import Models
from mastrad.store.journal import Journal
from mastrad.telemetry import Observer
from mastrad.tools.invoke import ThreadPool
from mastrad.tools.mcp.tools import Servers
from mastrad.workspace.service import Workspaces

if TYPE_CHECKING:
    from mastrad.agent.job import Job
    from mastrad.scorers.service import Scoring


@attrs.define
class Host:
    journal: Journal
    models: Models
    workspaces: Workspaces
    mcp: Servers
    deps: Any
    slots: trio.CapacityLimiter
    """For root runs only: a delegation that waited for its parent's slot would wait for ever."""
    observe: Observer | None = None
    bus: "Bus[Job]" = attrs.Factory(Bus)
    threads: dict[str, ThreadPool] = attrs.Factory(dict)
    scoring: "Scoring | None" = None
    """Started with the first agent that has a scorer."""


@attrs.define(eq=False)
class Run:
    host: Host
    definitions: Definitions
    id: str
    resource: str | None
    thread: str | None
    turn: int
    ticket: Ticket | None
    """Its place in its thread's queue."""
    context: dict[str, Any] = attrs.field(repr=False)
    seq: int = 0
    past: Mapping[str, Sequence[events.Entry]] = attrs.Factory(dict)
    """Of a run that resumes: what each job has recorded before."""
    on_end: Callable[["Run"], object] = lambda _: None
    """It is given the run, since one that held it would make a cycle, which is freed late."""
    sinks: list[tuple[events.Sink, int]] = attrs.Factory(list)
    """Each with the `seq` after which it wants events."""
    pace: events.Sink | None = None
    """The caller's sink: the one watcher that the run waits for."""
    jobs: set["Job"] = attrs.Factory(set)
    temporary_workspace: bool = False
    scorings: list[trio.Event] = attrs.Factory(list)
    """Each is set when a scorer has done with one of its answers."""
    input_stored: trio.Event | None = None
    """Of a run whose input is stored only once its processors have passed it."""

    def tell(self, agent: str, kind: str, body: dict[str, Any]) -> None:
        self.seq += 1
        for sink, after in self.sinks:
            if self.seq > after:
                sink.send(events.envelope(self.id, self.seq, kind, agent, body))

    async def wait_writable(self) -> None:
        if self.pace:
            await self.pace.wait_writable()

    def past_payments(self, job: str) -> Iterator[events.Billed]:
        """That job's, with those of all the jobs under it."""
        for entry in self.past.get(job, ()):
            if isinstance(entry, events.Billed):
                yield entry
            elif isinstance(entry, events.ToolCall):
                yield from self.past_payments(entry.call_id)
