"""The supervision tree, from start to stop."""

import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import attrs
import trio

from mastrad.actors.supervisor import ChildSpec, Supervisor, open_supervisor
from mastrad.actors.watchdog import watch_event_loop
from mastrad.agent.actor import agent_actor
from mastrad.agent.run import Host
from mastrad.agent.spec import WORKFLOW, AgentSpec
from mastrad.core.errors import MastradError, suggest
from mastrad.models.catalog import Models
from mastrad.net.http import Pool
from mastrad.project.lifespan import open_lifespan
from mastrad.project.project import Joined, Project
from mastrad.runs.manager import Runs
from mastrad.schedules.timetable import PROJECT, Scheduler
from mastrad.store.agents import AgentStore
from mastrad.store.journal import open_journal
from mastrad.store.schedules import ScheduleStore
from mastrad.store.workspaces import WorkspaceStore
from mastrad.telemetry import open_telemetry
from mastrad.tools.mcp.tools import Servers
from mastrad.workspace.service import Workspaces

log = logging.getLogger(__name__)


@attrs.define
class _Seat:
    """An address with an actor at it."""

    agent: AgentSpec
    generation: int = 1


@attrs.define
class Runtime:
    written: Project
    """What the project's files and code define."""
    joined: Joined
    """That, with the stored agents."""
    supervisor: Supervisor
    host: Host
    runs: Runs
    stored: AgentStore
    scheduler: Scheduler
    problems: list[str] = attrs.Factory(list)
    """The errors that keep what is on disk out of service."""
    reload: Callable[[], Awaitable[None]] | None = None
    stopping: trio.Event = attrs.Factory(trio.Event)
    restarting: bool = False
    _seats: dict[str, _Seat] = attrs.Factory(dict)
    _swapping: trio.Lock = attrs.Factory(trio.Lock)

    @property
    def project(self) -> Project:
        return self.joined.project

    def agent(self, id: str) -> AgentSpec:
        """A top-level agent, or a workflow."""
        definitions = self.project.definitions
        if found := definitions.root(id):
            return found
        if fault := self.joined.faults.get(id):
            raise MastradError("invalid_config", f"stored agent {id!r} is out of service: {fault}")
        kind, known = "agent", list(definitions.roots)
        if id.startswith(WORKFLOW):
            kind, known = "workflow", [each.name for each in definitions.workflows.values()]
        id = id.removeprefix(WORKFLOW)
        lines = [f"there is no {kind} {id!r}. {suggest(id, known)}", *self.problems]
        raise MastradError(f"{kind}_not_found", "\n".join(lines))

    def stop(self, *, restart: bool = False) -> None:
        """Asks whoever owns the process to drain. A stop wins over a restart."""
        self.restarting = restart and (self.restarting or not self.stopping.is_set())
        self.stopping.set()

    def status(self) -> list[dict[str, Any]]:
        actors = self.supervisor.status()
        for actor in actors:
            if seat := self._seats.get(actor["name"]):
                actor["generation"] = seat.generation
        return actors

    async def swap(self, written: Project | None = None) -> list[str]:
        """New runs use `written`, and the stored agents as they now are.

        Returns the ids of the agents that this changes.
        """
        async with self._swapping:
            written, before = written or self.written, self.joined
            await self._serve(written, await self._join(written))
        for id, fault in self.joined.faults.items():
            if str(fault) != str(before.faults.get(id)):
                log.warning("stored agent %r is out of service: %s", id, fault)
        old, new = (
            {**p.definitions.roots, **p.definitions.workflows}
            for p in (before.project, self.project)
        )
        return [id for id in {**old, **new} if old.get(id) is not new.get(id)]

    async def _join(self, written: Project) -> Joined:
        if not (saved := await self.stored.all()):
            return Joined(written)
        from mastrad.project.stored.link import join

        return join(written, {id: each.body for id, each in saved.items()}, self.joined)

    async def _serve(self, written: Project, joined: Joined) -> None:
        project = joined.project
        for agent in project.definitions.actors:
            await self._seat(agent)
        old, new = self.project.schedules, project.schedules
        self.written, self.joined = written, joined
        self.scheduler.announce(PROJECT, *(id for id in old if old[id] != new.get(id)))
        if (catalog := project.base.catalogs.workspaces) is not self.host.workspaces.catalog:
            self.host.workspaces.reload(catalog)
        self.host.slots.total_tokens = project.settings.daemon.max_runs
        self.runs.max_queued = project.settings.daemon.max_queued
        await self.host.mcp.reload(project.settings.mcp)

        if len(self.runs) > len(self.runs.live):  # a run being admitted may have any roster
            return
        rosters = {project.definitions, *self.runs.rosters()}
        needed = {agent.address for definitions in rosters for agent in definitions.actors}
        for address in self._seats.keys() - needed:
            await self._unseat(address)

    async def _seat(self, agent: AgentSpec) -> None:
        """An actor holds no definition, since each job brings its own; so a live one can stay."""
        if agent.scorers and not self.host.scoring:
            from mastrad.scorers.service import Scoring

            self.host.scoring = Scoring(self.host)
            await self.supervisor.start(self.host.scoring.actor())
        seat = self._seats.setdefault(agent.address, _Seat(agent))
        if seat.agent is not agent:
            seat.agent, seat.generation = agent, seat.generation + 1
            if self.supervisor.state(agent.address) == "failed":
                await self.supervisor.stop(agent.address)
        if not self.supervisor.state(agent.address):
            await self.supervisor.start(agent_actor(agent.address, self.host))

    async def _unseat(self, address: str) -> None:
        await self.supervisor.stop(address)
        self.host.bus.remove(address)
        del self._seats[address], self.host.threads[address]


@contextlib.asynccontextmanager
async def open_runtime(project: Project) -> AsyncIterator[Runtime]:
    state = project.home.make_state()
    async with (
        open_lifespan(project.base.registry) as deps,
        open_telemetry() as observe,
        open_supervisor() as supervisor,
        open_journal(state, supervisor) as journal,
    ):
        pool = Pool()
        await supervisor.start(ChildSpec("http", pool.serve))
        await supervisor.start(ChildSpec("watchdog", watch_event_loop))
        models = Models(project.home.root, supervisor, pool)
        workspaces = Workspaces(
            project.base.catalogs.workspaces, state, supervisor, WorkspaceStore(journal.database)
        )
        mcp = Servers(project.home.root, supervisor)
        host = Host(journal, models, workspaces, mcp, deps, trio.CapacityLimiter(1), observe)
        stored, scheduler = AgentStore(journal.database), Scheduler(ScheduleStore(journal.database))
        runtime = Runtime(project, Joined(project), supervisor, host, Runs(host), stored, scheduler)
        await runtime.swap()
        try:
            yield runtime
        finally:
            await runtime.runs.interrupt_all()
            if not runtime.runs.draining:  # a daemon has waited already
                with trio.move_on_after(runtime.project.settings.daemon.drain_timeout):
                    await runtime.runs.drain(restarting=False)
