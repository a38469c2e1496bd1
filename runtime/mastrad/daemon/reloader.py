"""Puts changed definitions into service: in this process if it can, and else in a new one."""

import contextlib
import gc
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Collection
from pathlib import Path

import attrs
import trio

from mastrad.actors.supervisor import open_nursery
from mastrad.core.home import Home
from mastrad.core.problems import Problem, Problems, invalid_project
from mastrad.daemon.process import Origin
from mastrad.definitions import Definitions
from mastrad.project.discovery import Loader
from mastrad.project.project import Project
from mastrad.project.settings import ENV
from mastrad.runtime import Runtime

log = logging.getLogger(__name__)

PREFLIGHT_TIMEOUT = 60.0  # on top of the import timeout, for a whole new interpreter
SAVE_TIMEOUT = 1.0  # how long a file that is missing or cut short may be in the middle of a save
SETTLE_MS = 12  # a save is over once nothing has happened for this long


@attrs.define
class Reloader:
    loader: Loader
    origin: Origin
    partial: bool
    """Whether good folders go into service while others are broken, as they do in `dev`."""
    _lock: trio.Lock = attrs.Factory(trio.Lock)
    _logged: set[Problem] = attrs.Factory(set)
    _needs_restart: bool = False

    def first(self) -> tuple[Project, list[str]]:
        """Returns the project to start with, and its errors."""
        written = self.loader.as_written(problems := Problems())
        if not self.partial and not self.origin.is_successor:
            problems.raise_errors()
        self._report(problems)
        if not (project := self.loader.last_good()):
            registry = attrs.evolve(written.base.registry, lifespan=None)
            base = attrs.evolve(written.base, registry=registry)
            project = Project(base, Definitions({}, (), {}), idle=True)
        return project, list(map(str, problems.errors))

    def without_lifespan(self, problem: Problem) -> tuple[Project, list[str]]:
        """Returns a project with no agents, to serve until a change restarts the process."""
        self.loader.fatal.add(problem)
        self._needs_restart = True
        return self.first()

    async def reload_everything(self, runtime: Runtime) -> None:
        async def cancel_on_stop() -> None:
            await runtime.stopping.wait()
            nursery.cancel_scope.cancel()

        with trio.CancelScope(shield=True):  # a client that leaves must not leave half a reload
            async with open_nursery() as nursery, self._lock:
                nursery.start_soon(cancel_on_stop)
                await self._apply(runtime, await self._scan_all(), everything=True)
                nursery.cancel_scope.cancel()
        if runtime.directory.problems:
            raise invalid_project(runtime.directory.problems)

    async def watch(self, runtime: Runtime, *, task_status: trio.TaskStatus[None]) -> None:
        """Reloads at each save. Events are only hints: the snapshot finds what has changed."""
        task_status.started()
        while True:
            with contextlib.suppress(FileNotFoundError):  # a folder went before it could be watched
                await self._watch_folders(runtime)
            async with self._lock:
                if changed := await self._scan_all():
                    await self._apply(runtime, changed)

    async def _watch_folders(self, runtime: Runtime) -> None:
        """Returns when the set of folders is out of date."""
        import watchfiles  # only `dev` needs it

        snapshot = self.loader.snapshot
        folders = snapshot.folders
        batches = watchfiles.watch(
            *folders,
            watch_filter=None,
            recursive=False,
            step=SETTLE_MS,
            debounce=500,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        first = True
        with contextlib.closing(batches):
            while folders == snapshot.folders:
                events = await trio.to_thread.run_sync(next, batches, None)
                async with self._lock:
                    touched = [(Path(path), change) for change, path in events or ()]
                    changed = snapshot.scan({path for path, _ in touched})
                    # A replaced folder looks the same, but its watch has gone with the old one.
                    moved = snapshot.has_new_folders(changed) or any(
                        path in folders and change != watchfiles.Change.modified
                        for path, change in touched
                    )
                    # The first batch shows that the watches are in place: scan for earlier edits.
                    if first or moved:
                        changed |= await self._scan_all()
                    if changed:
                        await self._apply(runtime, changed)
                if moved:
                    return
                first = False

    async def _scan_all(self) -> set[Path]:
        return await trio.to_thread.run_sync(self.loader.snapshot.scan_all)

    async def _apply(self, runtime: Runtime, saved: set[Path], everything: bool = False) -> None:
        """Reloads what the `saved` files affect. The caller holds the lock."""
        changed = await self._changes(runtime, saved, everything)
        if not changed and not everything:
            return
        if self.partial or not self._needs_restart:
            await self._swap(runtime, changed, everything)
        if self._needs_restart:
            await self._restart(runtime, _name_files(changed, runtime))

    async def _changes(self, runtime: Runtime, saved: set[Path], everything: bool) -> set[Path]:
        """Returns the files to read again, and notes whether they call for a new process."""
        saved = await self._wait_for_saves(saved) if self.partial else saved
        altered, modules = self.loader.snapshot.altered(saved), self.loader.modules
        blocked = {name for name, each in modules.blocked.items() if each.thread.is_alive()}
        if blocked and (everything or blocked & modules.affected_by(saved).keys()):
            self._needs_restart = True  # nothing else frees the lock on importing them
        self._needs_restart |= self.loader.needs_new_process(altered)
        return saved if runtime.directory.problems else altered  # with errors, any save is a retry

    async def _wait_for_saves(self, saved: set[Path]) -> set[Path]:
        """Waits while a file may be half saved: it could load, and displace the good version."""
        deadlines: dict[Path, float] = {}
        while True:
            incomplete = set(filter(self.loader.snapshot.may_be_incomplete, saved))
            for path in incomplete - deadlines.keys():
                log.debug("waiting for %s to be saved", path)
                deadlines[path] = trio.current_time() + SAVE_TIMEOUT
            if all(deadlines[path] <= trio.current_time() for path in incomplete):
                return saved
            await trio.sleep(0.03)
            saved = saved | await self._scan_all()

    async def _swap(self, runtime: Runtime, changed: set[Path], everything: bool) -> None:
        def read(problems: Problems) -> set[Path]:
            paths = self.loader.refresh(changed, everything=everything)
            self.loader.as_written(problems)
            return paths

        began = time.perf_counter()
        for retries in 2, 1, 0:  # a file that was saved meanwhile may have been read half written
            problems = Problems()
            paths = await trio.to_thread.run_sync(read, problems, abandon_on_cancel=True)
            if not retries or not (saved := self.loader.snapshot.scan_under(paths)):
                break
            self.loader.modules.roll_back()
            changed |= saved | await self._changes(runtime, saved, everything)
        self._report(problems, () if self._needs_restart else changed)
        was_broken = bool(runtime.directory.problems)
        runtime.directory.problems = list(map(str, problems.errors))
        if problems.errors and not self.partial:
            self.loader.modules.roll_back()
        elif project := self.loader.last_good():
            if project.settings.http_address != runtime.project.settings.http_address:
                log.warning("[http] opens, moves or closes its port only when the daemon starts")
            if agents := await runtime.directory.swap(project):
                took, cause = (time.perf_counter() - began) * 1000, _name_files(changed, runtime)
                log.info("restarted %s for %s in %.0f ms", _list_some(agents), cause, took)
                gc.collect()  # a module and its functions refer to one another
            elif was_broken and not problems.errors:
                log.info("the project has no errors now")

    async def _restart(self, runtime: Runtime, cause: str) -> None:
        project = runtime.directory.written
        seconds = project.settings.daemon.import_timeout + PREFLIGHT_TIMEOUT
        errors, agents = await _preflight(project.home.root, self.origin.environment, seconds)
        nothing_lost = agents is not None and {*project.definitions.roots} <= {*agents}
        if errors and not (self.partial and nothing_lost):
            runtime.directory.problems = errors
            message = "the process must restart, but not before this is fixed:\n%s"
            log.error(message, "\n".join(errors))
            return
        log.info("restarting the process for %s", cause)
        runtime.directory.problems = []
        runtime.stop(restart=True)

    def _report(self, problems: Problems, changed: Collection[Path] = ()) -> None:
        for problem in problems.found:
            if problem not in self._logged or problem.location.file in changed:
                (log.error if problem.severity == "error" else log.warning)("%s", problem)
        self._logged = set(problems.found)


def _name_files(changed: set[Path], runtime: Runtime) -> str:
    root = runtime.project.home.root
    files = [path for path in changed if path.suffix or path.name == ENV] or changed
    return _list_some(sorted(str(path.relative_to(root)) for path in files)) or "a reload"


def _list_some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


async def _preflight(
    root: Path, env: dict[str, str], seconds: float
) -> tuple[list[str], list[str] | None]:
    """Loads the project in a child process. Returns the errors, and the ids `dev` would serve."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import run_preflight; run_preflight()"]
    with trio.move_on_after(seconds):
        child = await trio.run_process(
            command, cwd=root, env=env, capture_stdout=True, stderr=subprocess.DEVNULL, check=False
        )
        if child.returncode or not child.stdout:
            return [f"loading the project ends Python, with status {child.returncode}"], None
        errors, agents = json.loads(child.stdout)
        return errors, agents
    return [f"the project did not load within {seconds:g} s"], None


def run_preflight() -> None:
    """Runs in the child process, and prints what `_preflight` returns."""
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    loader = Loader(Home(Path.cwd()), guarded=True)
    loader.as_written(problems := Problems())
    project = loader.last_good()
    agents = list(project.definitions.roots) if project else None
    print(json.dumps([list(map(str, problems.errors)), agents]), file=report, flush=True)
    os._exit(0)  # the project may have started threads
