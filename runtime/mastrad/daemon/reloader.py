"""Puts changed definitions into service: in this process if it can, and else in a new one."""

import gc
import logging
import time
from collections.abc import Collection
from pathlib import Path

import attrs
import trio

from mastrad.actors.supervisor import open_nursery
from mastrad.agent.spec import Definitions
from mastrad.core.problems import Problem, Problems, invalid_project
from mastrad.daemon.preflight import try_project
from mastrad.daemon.process import Origin
from mastrad.project.discovery.loader import Loader
from mastrad.project.env import ENV
from mastrad.project.project import Project
from mastrad.runtime import Runtime

log = logging.getLogger(__name__)

TRIAL_ALLOWANCE = 60.0  # on top of the import timeout, for a whole new interpreter


@attrs.define
class Reloader:
    loader: Loader
    origin: Origin
    partial: bool
    """Whether good folders go into service while others are broken, as they do in `dev`."""
    lock: trio.Lock = attrs.Factory(trio.Lock)
    _known: set[Problem] = attrs.Factory(set)
    _outgrown: bool = False  # a change is waiting for a new process

    def first(self) -> tuple[Project, list[str]]:
        """The project to start with, and its errors."""
        written = self.loader.as_written(problems := Problems())
        if not self.partial and not self.origin.is_successor:
            problems.raise_errors()
        self._report(problems)
        return self.loader.last_good() or _idle(written), list(map(str, problems.errors))

    def without_lifespan(self, problem: Problem) -> tuple[Project, list[str]]:
        """A project with no agents, in which to wait for the fix. Any change is worth a new try."""
        self.loader.add_fatal(problem)
        self._outgrown = True
        return self.first()

    async def reload_everything(self, runtime: Runtime) -> None:
        async def give_way_to_a_stop() -> None:
            await runtime.stopping.wait()
            nursery.cancel_scope.cancel()

        with trio.CancelScope(shield=True):  # a client that leaves must not leave half a reload
            async with open_nursery() as nursery, self.lock:
                nursery.start_soon(give_way_to_a_stop)
                await self.apply(runtime, await self.look_everywhere(), everything=True)
                nursery.cancel_scope.cancel()
        if runtime.problems:
            raise invalid_project(runtime.problems)

    async def look_everywhere(self) -> set[Path]:
        return await trio.to_thread.run_sync(self.loader.snapshot.look_everywhere)

    async def apply(self, runtime: Runtime, saved: set[Path], everything: bool = False) -> None:
        """The caller holds `lock`."""
        began, changed = time.perf_counter(), self.loader.snapshot.altered(saved)
        self._outgrown = self._outgrown or self.loader.needs_new_process(changed)
        if runtime.problems:  # saving a file again, as it is, asks for another try
            changed = saved
        if not changed and not everything:
            return
        cause = _name(changed, runtime.project.home.root)

        if self.partial or not self._outgrown:
            await self._swap(runtime, changed, everything, cause, began)
        if self._outgrown:
            await self._restart(runtime, cause)

    async def _swap(
        self, runtime: Runtime, changed: set[Path], everything: bool, cause: str, began: float
    ) -> None:
        def read() -> None:
            self.loader.refresh(changed, everything=everything)
            self.loader.as_written(problems)

        problems = Problems()
        await trio.to_thread.run_sync(read, abandon_on_cancel=True)
        self._report(problems, changed)
        was_broken, runtime.problems = runtime.problems, list(map(str, problems.errors))
        if problems.errors and not self.partial:
            self.loader.importer.modules.put_back()
        elif project := self.loader.last_good():
            if project.settings.http_address != runtime.project.settings.http_address:
                log.warning("[http] opens, moves or closes its port only when the daemon starts")
            if agents := await runtime.swap(project):
                took = (time.perf_counter() - began) * 1000
                log.info("restarted %s for %s in %.0f ms", _few(agents), cause, took)
                gc.collect()  # a module and its functions refer to one another
            elif was_broken and not problems.errors:
                log.info("the project is whole again")

    async def _restart(self, runtime: Runtime, cause: str) -> None:
        project = runtime.written
        seconds = project.settings.daemon.import_timeout + TRIAL_ALLOWANCE
        trial = await try_project(project.home.root, self.origin.environment, seconds)
        nothing_lost = trial.agents is not None and project.definitions.roots.keys() <= {
            *trial.agents
        }
        if trial.errors and not (self.partial and nothing_lost):
            runtime.problems = trial.errors
            log.error(
                "the process must restart, but not before this is fixed:\n%s",
                "\n".join(trial.errors),
            )
            return
        log.info("restarting the process for %s", cause)
        runtime.problems = []
        runtime.stop(restart=True)

    def _report(self, problems: Problems, changed: Collection[Path] = ()) -> None:
        for problem in problems.found:
            if problem not in self._known or problem.location.file in changed:
                (log.error if problem.severity == "error" else log.warning)("%s", problem)
        self._known = set(problems.found)


def _idle(project: Project) -> Project:
    registry = attrs.evolve(project.base.registry, lifespan=None)
    return Project(
        attrs.evolve(project.base, registry=registry), Definitions({}, (), {}), idle=True
    )


def _name(changed: set[Path], root: Path) -> str:
    files = [path for path in changed if path.suffix or path.name == ENV] or changed
    return _few(sorted(str(path.relative_to(root)) for path in files)) or "a reload"


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
