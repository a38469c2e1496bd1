"""A runtime's workspaces: finds the one that is meant, and opens it for one end user."""

import functools
import hashlib
import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from mastrad.actors.supervisor import Supervisor
from mastrad.core.convert import Invalid, parse
from mastrad.core.errors import MastradError, suggest
from mastrad.store.workspaces import WorkspaceStore
from mastrad.workspace.builtin import LOCAL_SANDBOX
from mastrad.workspace.catalog import Binding, ResolvedWorkspace, WorkspaceCatalog
from mastrad.workspace.definition import Scope, WorkspaceSpec
from mastrad.workspace.providers import Config

if TYPE_CHECKING:  # a project with no workspace never imports these
    from mastrad.workspace.handle import WorkspaceHandle
    from mastrad.workspace.pool import Pool
    from mastrad.workspace.reads import Reads

NOBODY = "anonymous"


class Workspaces:
    def __init__(
        self, catalog: WorkspaceCatalog, state: Path, supervisor: Supervisor, store: WorkspaceStore
    ) -> None:
        self.catalog, self._state = catalog, state
        self._temporary = state / "temporary"
        self.store = store
        self.saving = trio.Lock()
        self._supervisor = supervisor

    @functools.cached_property
    def pool(self) -> "Pool":
        from mastrad.workspace.pool import Pool

        return Pool(self._supervisor, self.catalog.max_sandboxes)

    @functools.cached_property
    def _reads(self) -> "Reads":
        from mastrad.workspace.reads import Reads

        return Reads()

    def reload(self, catalog: WorkspaceCatalog) -> None:
        """A sandbox stays unless its config has changed. An inline one finds out at next use."""
        for id in self.catalog.stored:
            self.pool.retire_stale(id, catalog.stored.get(id))
        self.catalog, self.pool.limit = catalog, catalog.max_sandboxes

    async def open(
        self,
        binding: Binding,
        *,
        resource: str | None,
        thread: str | None,
        run_id: str | None,
        temporary: bool = False,
        by_client: bool = False,
    ) -> "WorkspaceHandle":
        """Starts nothing: the sandbox is hydrated when the handle is first used."""
        from mastrad.workspace.handle import WorkspaceHandle
        from mastrad.workspace.pool import SandboxKey

        recipe = binding.recipe or await self.stored(binding.id)
        spec, name = recipe.spec, f"workspace:{recipe.id}"
        if temporary := temporary and spec.scope != "shared":
            tenant = _temporary_tenant(run_id)
            folder = self._temporary / tenant / _folder_name(recipe.id)
        else:
            tenant = _tenant(spec.scope, resource, thread, run_id)
            folder = self._state / "workspaces" / _folder_name(recipe.id) / (tenant or "shared")
        given = Config(
            folder=folder,
            tenant=tenant,
            private=(self.catalog.root, self._state),
            read_only=spec.read_only,
            temporary=temporary,
        )
        seat = SandboxKey(name if tenant in ("", NOBODY) else f"{name}/{tenant}", recipe, given)
        seeds = None if spec.read_only else binding.seeds
        reader = "" if by_client else thread or run_id or ""
        exposed = await _lacks_isolation(recipe)
        return WorkspaceHandle(
            self.pool, seat, seeds, self._reads, reader, exposed, binding.bundles
        )

    async def discard(self, run_id: str) -> None:
        """Closes the temporary workspaces of a run that has ended for good, and deletes them."""
        await self._discard(_temporary_tenant(run_id))

    async def discard_abandoned(self, unfinished: Callable[[], Awaitable[list[str]]]) -> None:
        """For runs that ended unseen: in a crash, or by growing too old to resume."""
        # The folders first, so that a run which begins meanwhile cannot pass for one that ended.
        if tenants := {folder.name for folder in self._temporary.glob("*")}:
            for tenant in tenants - set(map(_temporary_tenant, await unfinished())):
                await self._discard(tenant)

    async def discard_thread(self, resource: str | None, thread: str) -> None:
        """Or a new thread of that name would find the old one's files."""
        await self._discard(_tenant("thread", resource, thread, None))

    async def _discard(self, tenant: str) -> None:
        await self.pool.close(tenant)
        for folder in *self._temporary.glob(tenant), *self._state.glob(f"workspaces/*/{tenant}"):
            from mastrad.workspace.local.scratch import remove

            await remove(str(folder))

    async def stored(self, id: str) -> ResolvedWorkspace:
        if recipe := self.catalog.stored.get(id):
            return recipe
        if not (saved := await self.store.get(id)):
            raise await self.not_found(id)
        try:
            return self.catalog.recipe(id, parse(WorkspaceSpec, saved.body))
        except Invalid as invalid:
            raise MastradError("invalid_config", f"workspace {id!r}: {invalid}") from None

    async def not_found(self, id: str) -> MastradError:
        known = [*self.catalog.stored, *(saved.id for saved in await self.store.all())]
        message = f"there is no stored workspace {id[:100]!r}. {suggest(id, known)}"
        return MastradError("workspace_not_found", message)


def _tenant(scope: Scope, resource: str | None, thread: str | None, run_id: str | None) -> str:
    if scope == "shared":
        return ""
    if scope == "resource":
        return NOBODY if resource is None else _digest(resource)
    if scope == "thread" and thread is not None:
        return _digest(resource, "thread", thread)
    if run_id is None:
        needed = "thread" if scope == "thread" else "run_id"
        raise Invalid([((needed,), f"this workspace has files for each {scope}", "Name one.")])
    return _digest(resource, "run", run_id)


def _temporary_tenant(run_id: str | None) -> str:
    return _digest("temporary", run_id)


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _folder_name(id: str) -> str:
    """Readable, and distinct even on a disk that ignores case."""
    return f"{re.sub('[^A-Za-z0-9_-]', '-', id)[:64]}-{_digest(id)[:8]}"


async def _lacks_isolation(recipe: ResolvedWorkspace) -> bool:
    source = recipe.spec.sandbox
    if not source or recipe.sandbox != LOCAL_SANDBOX:
        return False
    if source.config.get("isolation") in ("bwrap", "landlock", "none"):
        return False
    from mastrad.workspace.local.isolation import best_isolation

    return await best_isolation() == "none"
