"""The actor that owns one sandbox and its commands, or one filesystem."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import trio

from mastrad.actors.lazy import LazyActor
from mastrad.actors.supervisor import remember
from mastrad.core.errors import MastradError
from mastrad.workspace.bundles import Seeds
from mastrad.workspace.catalog import LOCAL_SANDBOX, ResolvedWorkspace
from mastrad.workspace.live import FILE_TIMEOUT, LiveWorkspace, RequestError, open_workspace
from mastrad.workspace.local.files import LocalFilesystem
from mastrad.workspace.output import Capture, Command, status_line
from mastrad.workspace.providers import DEFAULT_TIMEOUT, CommandResult, Config
from mastrad.workspace.seeds import Turn, copy_seeds
from mastrad.workspace.shares import Share
from mastrad.workspace.skill_files import SkillSync

GRACE = 5.0  # how long after a command's timeout a provider may take to answer
MAX_BACKGROUND = 16  # in one sandbox
MAX_BACKGROUND_OF_OWNER = 64

GONE = "had crashed or expired"
_NOTICE = "[The sandbox {}, so this is a new one. Its processes ended, and {}.]\n"
_ONLY_TMPDIR = "$TMPDIR was emptied. Its other files are kept"
_pids = itertools.count(1)  # never reused, so that an old one cannot name a new process


@attrs.define
class Process:
    """A command in the background."""

    output: Capture = attrs.Factory(Capture)
    status: str = "Killed."
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    done: trio.Event = attrs.Factory(trio.Event)


@attrs.define(eq=False)
class WorkspaceActor(LazyActor):
    workspace: ResolvedWorkspace
    config: Config
    has_sandbox: bool
    """Without one it has only files, which may be those of a `local` sandbox."""
    _peers: Sequence[WorkspaceActor]
    _notices: dict[str, str]
    """By the sandbox's name: what the model has yet to be told of its replacement."""
    live: LiveWorkspace = attrs.field(init=False)
    skills: SkillSync = attrs.field(init=False)
    write_lock: trio.Lock = attrs.Factory(trio.Lock)
    """One lock for all paths, since two paths may name one file."""
    _seeded: set[Seeds] = attrs.Factory(set)
    processes: dict[str, Process] = attrs.Factory(dict)
    _background: trio.Nursery = attrs.field(init=False)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with (
            open_workspace(
                self.workspace, self.config, files_only=not self.has_sandbox
            ) as self.live,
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
                # The model need not hear of an idle stop that loses nothing.
                if self._loses_files or getattr(self.live.sandbox, "has_temporary_files", False):
                    self.replace("was stopped while idle")

    def replace(self, reason: str, error: MastradError | None = None) -> None:
        """Retires the sandbox, and leaves a notice for the model that uses the next one."""
        if not self.retired:
            if self.has_sandbox:
                files = "files may be lost" if self._loses_files else _ONLY_TMPDIR
                remember(self._notices, self.name, _NOTICE.format(reason, files))
            self.retire(error)

    def give_way(self) -> None:
        """Stops an idle actor before its time."""
        if self.holds_work:
            self.replace("was stopped to make room for another")
        self.child.scope.cancel()

    @property
    def owner(self) -> str:
        return self.config.owner or self.name

    @property
    def holds_work(self) -> bool:
        """Whether processes or files would be lost if it stopped."""
        return self._loses_files or bool(self.running)

    @property
    def _loses_files(self) -> bool:
        return self.has_sandbox and self.workspace.sandbox != LOCAL_SANDBOX

    @property
    def running(self) -> int:
        return sum(not process.done.is_set() for process in self.processes.values())

    @property
    def idle_timeout(self) -> float:
        return math.inf if self.running else self.workspace.spec.idle_timeout

    def report(self) -> dict[str, Any]:
        facts = {"provider": self.workspace.provider.id, "calls": self.users}
        if hasattr(self, "live") and (isolation := getattr(self.live.sandbox, "isolation", None)):
            facts["isolation"] = str(isolation)
        return facts | {"processes": self.running}

    def file_operation(self, share: Share) -> Turn:
        return share.file_operation(local=isinstance(self.live.files, LocalFilesystem))

    async def seed(self, seeds: Seeds, share: Share) -> None:
        if seeds not in self._seeded:
            async with self.write_lock:
                if seeds not in self._seeded:
                    args = seeds, self.live.files, self.file_operation(share)
                    await self.live.call("take the seeds", FILE_TIMEOUT, copy_seeds, *args)
                    self._seeded.add(seeds)

    async def execute(self, command: Command) -> CommandResult:
        limit = command.timeout + GRACE
        return await self.live.call("run a command", limit, command.run, self.live.sandbox)

    async def spawn(self, command: Command) -> str:
        # Finds out now if the sandbox is gone, while the command can still go to a new one.
        await self.execute(Command("true", DEFAULT_TIMEOUT))
        if self.running >= MAX_BACKGROUND:
            message = f"{MAX_BACKGROUND} processes are in the background already. Kill one."
            raise RequestError("overloaded", message)
        owner, limit = self.owner, MAX_BACKGROUND_OF_OWNER
        if sum(peer.running for peer in self._peers if peer.owner == owner) >= limit:
            message = f"this end user has {limit} processes in the background already. Kill one."
            raise RequestError("overloaded", message)
        if len(self.processes) >= 2 * MAX_BACKGROUND:
            del self.processes[next(k for k, p in self.processes.items() if p.done.is_set())]
        pid = str(next(_pids))
        self.processes[pid] = Process()
        self._background.start_soon(self._watch, self.processes[pid], command)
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
