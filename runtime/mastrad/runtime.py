"""Wires a project's definitions to a store and a supervision tree, from start to stop."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from mastrad import scorers, workflow
from mastrad.actors.bus import Bus
from mastrad.actors.supervisor import ChildSpec, Supervisor, open_supervisor
from mastrad.actors.watchdog import watch_event_loop
from mastrad.agent.loop import run_agent
from mastrad.agent.plan import Services
from mastrad.agent.spec import AgentSpec
from mastrad.core.results import RunResult
from mastrad.definitions import RootSpec
from mastrad.job.job import Executor, Job, JobRequest, job_actor
from mastrad.models.catalog import Models
from mastrad.net.http import Pool
from mastrad.project.directory import Directory
from mastrad.project.project import Project, open_lifespan
from mastrad.runs.admission import Admission
from mastrad.runs.manager import Runs
from mastrad.runs.sweeper import Sweeper
from mastrad.schedules.scheduler import Scheduler
from mastrad.store.store import Store, open_store
from mastrad.telemetry import Observer, open_telemetry
from mastrad.tools.mcp.tools import Servers
from mastrad.tools.threads import ThreadPool
from mastrad.workspace.catalog import Binding
from mastrad.workspace.service import Workspaces

log = logging.getLogger(__name__)


class Runtime:
    def __init__(
        self,
        project: Project,
        supervisor: Supervisor,
        store: Store,
        pool: Pool,
        deps: Any,
        observe: Observer | None,
        recovers: bool,
    ) -> None:
        home, catalog = project.home, project.base.catalogs.workspaces
        self.supervisor, self.store, self._deps = supervisor, store, deps
        self.models = Models(home.root, supervisor, pool)
        self.workspaces = Workspaces(
            catalog, home.state, supervisor, store.workspaces, self._bindings
        )
        self.mcp = Servers(home.root, supervisor)
        self.directory = Directory(project, store.agents, self._start_actors, self._apply)
        self._bus = Bus[JobRequest]()
        self.runs = Runs(
            store=store,
            directory=self.directory,
            bus=self._bus,
            models=self.models,
            deps=deps,
            observe=observe,
            discard_files=self._discard_files,
            recovers=recovers,
            admission=Admission(store.database.catch_up),
        )
        self.sweeper = Sweeper(self.runs, self.workspaces, self._adopt_scores)
        self.scheduler = Scheduler(self.runs)
        self.scoring: scorers.Scoring | None = None
        """Started with the first agent that has a scorer."""
        self.reload: Callable[[], Awaitable[None]] | None = None
        self.stopping, self.restarting, self.drained = trio.Event(), False, False
        self._actors: dict[str, tuple[RootSpec, int]] = {}
        """By address: the last definition, and how many there have been."""

    @property
    def project(self) -> Project:
        return self.directory.project

    def stop(self, *, restart: bool = False) -> None:
        """Asks whoever owns the process to drain. A stop wins over a restart."""
        self.restarting = restart and (self.restarting or not self.stopping.is_set())
        self.stopping.set()

    async def drain(self) -> None:
        """Waits, for `drain_timeout` at most, for the runs under way and for their scores."""
        self.drained = True
        with trio.move_on_after(self.project.settings.daemon.drain_timeout):
            await self.runs.drain(restarting=self.restarting)
            if self.scoring:
                await self.scoring.drain()

    def status(self) -> list[dict[str, Any]]:
        rows = self.supervisor.status()
        for row in rows:
            if row["name"] in self._actors:
                row["generation"] = self._actors[row["name"]][1]
        return rows

    def not_ready(self) -> list[str]:
        """Lists the reasons why this process should be sent no new work."""
        failed = (row for row in self.status() if row["state"] == "failed" and not row["lazy"])
        draining = ["the daemon is draining."] if self.stopping.is_set() else []
        return [*draining, *(f"{row['name']} has failed: {row['error']}" for row in failed)]

    async def _start_actors(self, project: Project) -> None:
        """Gives each definition an actor. A live one stays, since each job brings its own spec."""
        for spec in project.definitions.actors:
            if isinstance(spec, AgentSpec) and spec.scorers and not self.scoring:
                self.scoring = scorers.Scoring(self.store, self.models, self.workspaces, self._deps)
                await self.supervisor.start(self.scoring.actor())
            last, generation = self._actors.get(address := spec.address, (None, 0))
            if last is not spec:
                self._actors[address] = spec, generation + 1
                if self.supervisor.state(address) == "failed":
                    await self.supervisor.stop(address)
            if not self.supervisor.state(address):
                await self.supervisor.start(job_actor(address, self._bus, self._executor(spec)))

    async def _apply(self, project: Project) -> None:
        """Passes on a project's settings, and stops the actors that no run can need any more."""
        self.scheduler.update(project.schedules)
        if (catalog := project.base.catalogs.workspaces) is not self.workspaces.catalog:
            self.workspaces.reload(catalog)
        limits = project.settings.daemon
        self.runs.admission.resize(limits.max_runs, limits.max_queued)
        await self.mcp.reload(project.settings.mcp)

        workers = self.runs.workers.values()
        if len(self.runs) == len(workers):  # a run that is being admitted may need any actor
            in_use = {project.definitions, *(worker.definitions for worker in workers)}
            needed = {spec.address for definitions in in_use for spec in definitions.actors}
            for address in self._actors.keys() - needed:
                await self.supervisor.stop(address)
                self._bus.remove(address)
                del self._actors[address]

    def _executor(self, spec: RootSpec) -> Executor:
        if not isinstance(spec, AgentSpec):
            return Executor(workflow.run_workflow, lambda *_: None, ThreadPool())
        services = Services(self.store, self.workspaces, self.mcp)
        return Executor(functools.partial(run_agent, services), self._score, ThreadPool())

    def _score(self, agent: AgentSpec, job: Job, result: RunResult) -> None:
        if agent.scorers and self.scoring:
            self.scoring.submit(agent.scorers, job, result)

    async def _adopt_scores(self) -> None:
        if self.scoring:
            agents = self.project.definitions.all_agents
            await self.scoring.adopt({agent.address: agent for agent in agents})

    def _bindings(self) -> list[Binding | None]:
        return [agent.workspace for agent in self.project.definitions.all_agents]

    async def _discard_files(self, run_id: str) -> None:
        if self.scoring:  # a scorer may look at them
            await self.scoring.drain(run_id)
        await self.workspaces.erase.temporary(run_id)


@contextlib.asynccontextmanager
async def open_runtime(project: Project, *, recovers: bool = True) -> AsyncIterator[Runtime]:
    """Without `recovers`, the process works only on the runs that it is asked to."""
    state = project.home.make_state()
    async with (
        open_lifespan(project.base.registry) as deps,
        open_telemetry() as observe,
        open_supervisor() as supervisor,
        open_store(state, supervisor) as store,
    ):
        pool = Pool()
        await supervisor.start(ChildSpec("http", pool.serve))
        await supervisor.start(ChildSpec("watchdog", watch_event_loop))
        runtime = Runtime(project, supervisor, store, pool, deps, observe, recovers)
        await runtime.directory.swap(project)
        await supervisor.start(ChildSpec("sweeper", runtime.sweeper.serve))
        try:
            yield runtime
            if not runtime.drained:  # a program must not cut short the runs of others
                with trio.move_on_after(runtime.project.settings.daemon.drain_timeout):
                    await runtime.sweeper.finish_adopted()
        finally:
            await runtime.runs.interrupt_all()
            if not runtime.drained:
                await runtime.drain()
