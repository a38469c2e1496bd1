"""Gives out handles on workspaces, and replaces a sandbox that is gone or out of date."""

import functools
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager

import attrs

from mastrad.actors.fair import FairLimiter
from mastrad.actors.lazy import LazyPool
from mastrad.actors.supervisor import Supervisor
from mastrad.core.errors import MastradError
from mastrad.workspace.actor import GONE, Process, WorkspaceActor
from mastrad.workspace.catalog import LOCAL_SANDBOX, Binding, ResolvedWorkspace
from mastrad.workspace.handle import Reads, WorkspaceHandle
from mastrad.workspace.live import RequestError
from mastrad.workspace.local.isolation import best_isolation
from mastrad.workspace.providers import Config, SandboxGone
from mastrad.workspace.seats import Seats
from mastrad.workspace.shares import COMMANDS, Shares
from mastrad.workspace.tools import tools_for

MAX_FILESYSTEMS = 256  # that are kept open while idle

type Work[T] = Callable[[WorkspaceActor], Awaitable[T]]


class SandboxPool:
    """A `local` sandbox has two actors: `workspace:` for commands, and `files:` for its files."""

    def __init__(self, supervisor: Supervisor, limit: int) -> None:
        self._supervisor = supervisor
        self.actors = LazyPool[WorkspaceActor](supervisor)
        self._seats, self._shares = Seats(self.actors, FairLimiter(limit)), Shares()
        self.notices: dict[str, str] = {}
        self._reads: dict[tuple[str, ...], bytes] = {}
        # By stored workspace: when it last changed, and to what. Runs under way follow it too.
        self._updates: dict[str, tuple[float, ResolvedWorkspace | None]] = {}
        self.resize(limit)

    def resize(self, limit: int) -> None:
        self._seats.in_use.total = limit
        self._shares.commands.total = max(COMMANDS, 2 * limit)

    async def open(
        self,
        name: str,
        workspace: ResolvedWorkspace,
        config: Config,
        binding: Binding,
        user: str,
        reader: str,
    ) -> WorkspaceHandle:
        spec, unisolated = workspace.spec, await _lacks_isolation(workspace)
        handle = WorkspaceHandle(
            workspace.id,
            spec,
            config.temporary,
            _Access(self, name, workspace, config),
            self._shares.of(user),
            None if spec.read_only else binding.seeds,
            Reads(self._reads, name, reader),
            unisolated,
            binding.bundles,
        )
        if reader:  # a client has no use for tools, which take a while to make
            handle.tools = tools_for(spec.tools, bool(spec.sandbox), spec.read_only, unisolated)
        return handle

    def live(self, id: str) -> int:
        return sum(actor.has_sandbox and actor.workspace.id == id for actor in self.actors.live)

    def retire_stale(self, id: str, new: ResolvedWorkspace | None) -> None:
        """Applies a change to a stored workspace, or its deletion. Calls under way finish first."""
        self._updates[id] = new.made_at if new else time.monotonic(), new
        for kind in "workspace", "files":
            self._supervisor.clear_failed(f"{kind}:{id}/")
        for actor in self.actors.live:
            if actor.workspace.id == id:
                _reconfigure(actor, new)

    async def close(self, tenants: Collection[str]) -> None:
        """Stops those tenants' actors. Calls under way finish first."""
        actors = [actor for actor in self.actors.live if actor.config.tenant in tenants]
        for actor in actors:
            actor.retire()
        for actor in actors:
            await actor.child.wait_ended()

    async def use[T](
        self, name: str, workspace: ResolvedWorkspace, config: Config, work: Work[T], files: bool
    ) -> T:
        """Does `work` in an actor, and once more in a new one if its sandbox is gone."""
        retried = False
        while True:
            workspace = self._latest(workspace)
            async with self._actor(name, workspace, config, files) as actor:
                if workspace.made_at > actor.workspace.made_at:  # an old run never undoes a change
                    _reconfigure(actor, workspace)
                elif (latest := self._latest(workspace)) is not workspace:  # it waited for a seat
                    _reconfigure(actor, latest)
                if actor.retired:
                    continue
                await actor.child.wait_ready()
                try:
                    return await work(actor)
                except SandboxGone as error:
                    actor.replace(GONE, SandboxGone(error.message))
                    if retried:
                        raise
                    retried = True

    def _actor(
        self, name: str, workspace: ResolvedWorkspace, config: Config, files: bool
    ) -> AbstractAsyncContextManager[WorkspaceActor]:
        apart = files and workspace.sandbox == LOCAL_SANDBOX
        name = f"files:{name}" if apart else f"workspace:{name}"
        has_sandbox = bool(workspace.sandbox) and not apart
        live = self.actors.live
        make = functools.partial(
            WorkspaceActor, name, workspace, config, has_sandbox, live, self.notices
        )
        if has_sandbox:
            return self._seats.use(name, config.owner or name, make)
        if len(live) >= MAX_FILESYSTEMS and not self.actors.find(name):
            idle = [actor for actor in live if actor.is_idle and not actor.has_sandbox]
            for actor in sorted(idle, key=lambda each: -each.last_used)[MAX_FILESYSTEMS - 1 :]:
                actor.give_way()
        return self.actors.use(name, make)

    def _latest(self, old: ResolvedWorkspace) -> ResolvedWorkspace:
        when, new = self._updates.get(old.id, (old.made_at, old))
        if when <= old.made_at:
            return old
        if not new or (new.spec.scope, new.spec.read_only) != (old.spec.scope, old.spec.read_only):
            message = f"workspace {old.id!r} was deleted or rearranged during this run."
            raise MastradError("workspace_not_found", f"{message} Start another run.")
        return new


@attrs.frozen
class _Access:
    """One handle's way to its actors."""

    _pool: SandboxPool
    _name: str
    _workspace: ResolvedWorkspace
    _config: Config

    async def files[T](self, work: Work[T]) -> T:
        return await self._pool.use(self._name, self._workspace, self._config, work, True)

    async def sandbox[T](self, work: Work[T]) -> T:
        return await self._pool.use(self._name, self._workspace, self._config, work, False)

    def process(self, pid: str) -> Process:
        processes = {}
        if actor := self._pool.actors.find(f"workspace:{self._name}"):
            actor.touch()
            processes = actor.processes
        if pid not in processes:
            known = ", ".join(processes) or "none"
            raise RequestError("process_not_found", f"there is no process {pid}. Known: {known}.")
        return processes[pid]

    def take_notice(self) -> str:
        return self._pool.notices.pop(f"workspace:{self._name}", "")


def _reconfigure(actor: WorkspaceActor, new: ResolvedWorkspace | None) -> None:
    """Keeps the sandbox if its own config is unchanged, and else replaces it."""
    old, fields = actor.workspace.spec, ("sandbox", "filesystem", "scope")
    if new and all(getattr(old, field) == getattr(new.spec, field) for field in fields):
        actor.workspace = new
    else:
        actor.replace("was reconfigured")


async def _lacks_isolation(workspace: ResolvedWorkspace) -> bool:
    source = workspace.spec.sandbox
    if not source or workspace.sandbox != LOCAL_SANDBOX:
        return False
    explicit = source.config.get("isolation") in ("bwrap", "landlock", "none")
    return not explicit and await best_isolation() == "none"
