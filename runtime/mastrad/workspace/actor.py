"""The actor that owns one sandbox, and the work that goes on in it."""

import itertools
import math
from typing import Any

import attrs
import trio

from mastrad.actors.lazy import LazyActor
from mastrad.actors.supervisor import remember
from mastrad.core.errors import MastradError
from mastrad.workspace.bundles import Seeds
from mastrad.workspace.catalog import LOCAL_SANDBOX, ResolvedWorkspace
from mastrad.workspace.copying import SkillSync, copy_seeds
from mastrad.workspace.live import (
    FILE_TIMEOUT,
    Command,
    LiveWorkspace,
    RequestError,
    open_workspace,
)
from mastrad.workspace.output import Capture
from mastrad.workspace.providers import DEFAULT_TIMEOUT, CommandResult, Config

GRACE = 5.0  # how long after a command's timeout a provider may take to answer
MAX_COMMANDS = 64  # at once, in one sandbox; more wait their turn
MAX_BACKGROUND = 16

GONE = "had crashed or expired"
_NOTICE = "[The sandbox {}, so this is a new one. Its processes ended, and files may be lost.]\n"
_pids = itertools.count(1)  # never reused, so that an old one cannot name a new process


@attrs.define
class Process:
    """A command in the background."""

    output: Capture = attrs.Factory(Capture)
    status: str = "Killed."
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    done: trio.Event = attrs.Factory(trio.Event)


@attrs.define(eq=False)
class SandboxActor(LazyActor):
    workspace: ResolvedWorkspace
    config: Config
    notices: dict[str, str]
    """By the sandbox's name: what the model has yet to be told of its replacement."""
    live: LiveWorkspace = attrs.field(init=False)
    skills: SkillSync = attrs.field(init=False)
    write_lock: trio.Lock = attrs.Factory(trio.Lock)
    """One lock for all paths, since two paths may name one file."""
    _seeded: set[Seeds] = attrs.Factory(set)
    _processes: dict[str, Process] = attrs.Factory(dict)
    _commands: trio.Semaphore = attrs.Factory(lambda: trio.Semaphore(MAX_COMMANDS))
    _background: trio.Nursery = attrs.field(init=False)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with (
            open_workspace(self.workspace, self.config) as self.live,
            trio.open_nursery() as self._background,
        ):
            self.skills = SkillSync(self.live)
            task_status.started()
            try:
                if wait_until_gone := getattr(self.live.sandbox, "wait_until_gone", None):
                    await self.live.call("stay up", math.inf, wait_until_gone)
                await trio.sleep_forever()
            except MastradError as error:
                self.replace(GONE, error)
                await trio.sleep_forever()  # until the calls under way have ended
            finally:
                # A local sandbox's files outlive it, so the model need not hear of an idle stop.
                if self.workspace.sandbox not in (None, LOCAL_SANDBOX):
                    self.replace("was stopped while idle")

    def replace(self, reason: str, error: MastradError | None = None) -> None:
        """Retires the sandbox, and leaves a notice for the model that uses the next one."""
        if not self.retired:
            remember(self.notices, self.name, _NOTICE.format(reason))
            self.retire(error)

    @property
    def running(self) -> int:
        return sum(not process.done.is_set() for process in self._processes.values())

    @property
    def idle_timeout(self) -> float:
        return math.inf if self.running else self.workspace.spec.idle_timeout

    def report(self) -> dict[str, Any]:
        facts = {"provider": self.workspace.provider.id, "calls": self.users}
        if hasattr(self, "live") and (isolation := getattr(self.live.sandbox, "isolation", None)):
            facts["isolation"] = str(isolation)
        return facts | {"processes": self.running}

    async def seed(self, seeds: Seeds) -> None:
        if seeds not in self._seeded:
            async with self.write_lock:
                if seeds not in self._seeded:
                    files = self.live.files
                    await self.live.call("take the seeds", FILE_TIMEOUT, copy_seeds, seeds, files)
                    self._seeded.add(seeds)

    async def process(self, pid: str) -> Process:
        if pid not in self._processes:
            known = ", ".join(self._processes) or "none"
            raise RequestError("process_not_found", f"there is no process {pid}. Known: {known}.")
        return self._processes[pid]

    async def execute(self, command: Command) -> CommandResult:
        async with self._commands:
            limit = command.timeout + GRACE
            return await self.live.call("run a command", limit, self.live.execute, command)

    async def spawn(self, command: Command) -> str:
        # Finds out now if the sandbox is gone, while the command can still go to a new one.
        await self.execute(Command("true", DEFAULT_TIMEOUT))
        if self.running >= MAX_BACKGROUND:
            message = f"{MAX_BACKGROUND} processes are in the background already. Kill one."
            raise RequestError("overloaded", message)
        if len(self._processes) >= 2 * MAX_BACKGROUND:
            del self._processes[next(k for k, p in self._processes.items() if p.done.is_set())]
        pid = str(next(_pids))
        self._processes[pid] = Process()
        self._background.start_soon(self._watch, self._processes[pid], command)
        return pid

    async def _watch(self, process: Process, command: Command) -> None:
        try:
            with process.scope:
                result = await self.execute(attrs.evolve(command, on_output=process.output.add))
                if not process.output.text():  # a provider need not stream
                    process.output.add(result.stdout + result.stderr)
                process.status = status_line(result, command.timeout)
        except MastradError as error:
            process.status = error.message
        finally:
            process.done.set()
            self.update_deadline()


def status_line(result: CommandResult, timeout: float) -> str:
    late = f"Timed out after {timeout:g} s. " if result.timed_out else ""
    return f"{late}Exit code: {result.exit_code}"
