"""Gives out handles on sandboxes, and replaces a sandbox that is gone or out of date."""

import functools
import time
from collections.abc import Awaitable, Callable

from mastrad.actors.lazy import LazyPool
from mastrad.actors.supervisor import Supervisor
from mastrad.core.errors import MastradError
from mastrad.workspace.actor import GONE, SandboxActor
from mastrad.workspace.catalog import LOCAL_SANDBOX, Binding, ResolvedWorkspace
from mastrad.workspace.handle import Reads, WorkspaceHandle
from mastrad.workspace.local.isolation import best_isolation
from mastrad.workspace.providers import Config, SandboxGone
from mastrad.workspace.tools import tools_for

_FULL = "all {} sandboxes are busy. Try later, or raise editor.max_sandboxes."


class SandboxPool:
    def __init__(self, supervisor: Supervisor, limit: int) -> None:
        self._supervisor = supervisor
        self.actors = LazyPool[SandboxActor](supervisor, limit, _FULL)
        self._notices: dict[str, str] = {}
        self._reads: dict[tuple[str, ...], bytes] = {}
        # By stored workspace: when it last changed, and to what. Runs under way follow it too.
        self._updates: dict[str, tuple[float, ResolvedWorkspace | None]] = {}

    async def open(
        self, name: str, workspace: ResolvedWorkspace, config: Config, binding: Binding, reader: str
    ) -> WorkspaceHandle:
        spec, unisolated = workspace.spec, await _lacks_isolation(workspace)
        use = functools.partial(self._use, name, workspace, config)
        seeds, reads = None if spec.read_only else binding.seeds, Reads(self._reads, name, reader)
        handle = WorkspaceHandle(workspace.id, spec, use, seeds, reads, unisolated, binding.bundles)
        if reader:  # a client has no use for tools, which take a while to make
            handle.tools = tools_for(spec.tools, bool(spec.sandbox), spec.read_only, unisolated)
        return handle

    def live(self, id: str) -> int:
        return sum(actor.workspace.id == id for actor in self.actors.live)

    def retire_stale(self, id: str, new: ResolvedWorkspace | None) -> None:
        """Applies a change to a stored workspace, or its deletion. Calls under way finish first."""
        self._updates[id] = new.made_at if new else time.monotonic(), new
        self._supervisor.clear_failed(f"workspace:{id}/")
        for actor in self.actors.live:
            if actor.workspace.id == id:
                _reconfigure(actor, new)

    async def close(self, tenant: str) -> None:
        """Stops that tenant's sandboxes. Calls under way finish first."""
        actors = [actor for actor in self.actors.live if actor.config.tenant == tenant]
        for actor in actors:
            actor.retire()
        for actor in actors:
            await actor.child.wait_ended()

    async def _use[T](
        self,
        name: str,
        workspace: ResolvedWorkspace,
        config: Config,
        work: Callable[[SandboxActor], Awaitable[T]],
    ) -> T:
        """Does `work` in the sandbox, and once more in a new one if that turns out to be gone."""

        def make() -> SandboxActor:
            return SandboxActor(name, self._latest(workspace), config, self._notices)

        retried = False
        while True:
            workspace = self._latest(workspace)
            async with self.actors.use(name, make) as actor:
                if workspace.made_at > actor.workspace.made_at:  # an old run never undoes a change
                    _reconfigure(actor, workspace)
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

    def _latest(self, old: ResolvedWorkspace) -> ResolvedWorkspace:
        when, new = self._updates.get(old.id, (old.made_at, old))
        if when <= old.made_at:
            return old
        if not new or (new.spec.scope, new.spec.read_only) != (old.spec.scope, old.spec.read_only):
            message = f"workspace {old.id!r} was deleted or rearranged during this run."
            raise MastradError("workspace_not_found", f"{message} Start another run.")
        return new


def _reconfigure(actor: SandboxActor, new: ResolvedWorkspace | None) -> None:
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
