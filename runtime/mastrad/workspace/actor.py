"""The actor that owns one sandbox, and the work that goes on in it."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import attrs
import trio

from mastrad.core.errors import MastradError
from mastrad.workspace.catalog import ResolvedWorkspace
from mastrad.workspace.guard import Refusal
from mastrad.workspace.hydrate import Hydrated, hydrate
from mastrad.workspace.output import MAX_OUTPUT, Capture, clip
from mastrad.workspace.providers import TIMED_OUT, CommandResult, Config, OnOutput
from mastrad.workspace.seeds import Seeds
from mastrad.workspace.skill_files import SkillSync

GRACE = 5.0  # how long after a command's timeout a provider may take to answer
MAX_COMMANDS = 64  # at once, in one sandbox; more wait their turn
MAX_BACKGROUND = 16

_pids = itertools.count(1)  # never reused, so that an old one cannot name a new process


@attrs.frozen
class Command:
    text: str
    timeout: float
    cwd: str | None
    env: Mapping[str, str] = attrs.field(repr=False)


@attrs.define
class Process:
    """A command in the background."""

    output: Capture = attrs.Factory(Capture)
    ending: str = "Killed."
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    done: trio.Event = attrs.Factory(trio.Event)


@attrs.define(eq=False)
class SandboxActor:
    name: str
    recipe: ResolvedWorkspace
    given: Config
    restarts: int = 0
    notice: str = ""
    """What the model must be told about this sandbox's past."""

    live: Hydrated = attrs.field(init=False)
    lender: SkillSync = attrs.field(init=False)
    error: MastradError | None = None
    ready: trio.Event = attrs.Factory(trio.Event)
    """Set once there is `live` or `error`."""
    closed: trio.Event = attrs.Factory(trio.Event)
    planted: set[Seeds] = attrs.Factory(set)
    changing: trio.Lock = attrs.Factory(trio.Lock)
    """Held for each change to a file. One for all paths, since two paths may name one file."""
    processes: dict[str, Process] = attrs.Factory(dict)
    users: int = 0
    retired: bool = False
    idle: trio.CancelScope = attrs.Factory(trio.CancelScope)
    """Cancelled when the sandbox is no longer wanted."""
    _commands: trio.Semaphore = attrs.Factory(lambda: trio.Semaphore(MAX_COMMANDS))
    _background: trio.Nursery = attrs.field(init=False)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with (
            hydrate(self.recipe, self.given) as self.live,
            trio.open_nursery() as self._background,
        ):
            self.lender = SkillSync(self.live)
            task_status.started()
            await trio.sleep_forever()

    @property
    def running(self) -> int:
        return sum(not process.done.is_set() for process in self.processes.values())

    def report(self) -> dict[str, Any]:
        facts = {"provider": self.recipe.provider.id, "calls": self.users}
        if isolation := self.ready.is_set() and getattr(self.live.sandbox, "isolation", None):
            facts["isolation"] = str(isolation)
        return facts | {"processes": self.running, "restarts": self.restarts}

    def review(self) -> None:
        """Sets the time at which the sandbox stops, after any change in who needs it."""
        if self.users or (self.running and not self.retired):
            self.idle.deadline = math.inf
        elif self.retired:
            self.idle.cancel()
        else:
            self.idle.deadline = trio.current_time() + self.recipe.spec.idle_timeout

    async def execute(self, command: Command, on_output: OnOutput) -> CommandResult:
        async with self._commands:
            work = functools.partial(self._execute, command, on_output)
            return await self.live.guard.call("run a command", command.timeout + GRACE, work)

    def spawn(self, command: Command) -> str:
        if self.running >= MAX_BACKGROUND:
            message = f"{MAX_BACKGROUND} processes are in the background already. Kill one."
            raise Refusal("overloaded", message)
        if len(self.processes) >= 2 * MAX_BACKGROUND:
            del self.processes[next(k for k, p in self.processes.items() if p.done.is_set())]
        pid = str(next(_pids))
        self.processes[pid] = Process()
        self._background.start_soon(self._watch, self.processes[pid], command)
        return pid

    async def _execute(self, command: Command, on_output: OnOutput) -> CommandResult:
        assert self.live.sandbox
        result = await self.live.sandbox.execute(
            command.text,
            timeout=command.timeout,
            cwd=command.cwd,
            env=command.env,
            on_output=on_output,
        )
        match result:
            case CommandResult(stdout=str(stdout), stderr=str(stderr), timed_out=timed_out):
                limit = MAX_OUTPUT + 100  # room for the provider's own notice
                return CommandResult(
                    exit_code=TIMED_OUT if timed_out else result.exit_code,
                    stdout=clip(stdout, limit),
                    stderr=clip(stderr, limit),
                    timed_out=timed_out,
                )
        raise TypeError("`execute` must return a CommandResult whose output is text")

    async def _watch(self, process: Process, command: Command) -> None:
        try:
            with process.scope:
                result = await self.execute(command, process.output.add)
                if not process.output.text():  # a provider need not stream
                    process.output.add(result.stdout + result.stderr)
                process.ending = ending(result, command.timeout)
        except MastradError as error:
            process.ending = error.message
        finally:
            process.done.set()
            self.review()


def ending(result: CommandResult, timeout: float) -> str:
    late = f"Timed out after {timeout:g} s. " if result.timed_out else ""
    return f"{late}Exit code: {result.exit_code}"
