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
from mastrad.store.editor import WorkspaceStore
from mastrad.workspace.catalog import Binding, ResolvedWorkspace, WorkspaceCatalog
from mastrad.workspace.definition import Scope, WorkspaceSpec
from mastrad.workspace.local.folders import remove_tree
from mastrad.workspace.providers import Config

if TYPE_CHECKING:
    from mastrad.workspace.handle import WorkspaceHandle
    from mastrad.workspace.pool import SandboxPool

ANONYMOUS = "anonymous"


class Workspaces:
    def __init__(
        self, catalog: WorkspaceCatalog, state: Path, supervisor: Supervisor, store: WorkspaceStore
    ) -> None:
        self.catalog, self.store, self._supervisor = catalog, store, supervisor
        self._state, self._temporary = state, state / "temporary"
        self.saving = trio.Lock()

    @functools.cached_property
    def pool(self) -> SandboxPool:
        # Imported here, so that a project with no workspace never loads the code that runs one.
        from mastrad.workspace.pool import SandboxPool

        return SandboxPool(self._supervisor, self.catalog.max_sandboxes)

    def reload(self, catalog: WorkspaceCatalog) -> None:
        """Replaces the sandboxes whose config has changed: an inline workspace's at next use."""
        old, self.catalog = self.catalog, catalog
        if "pool" in vars(self):
            self.pool.actors.limit = catalog.max_sandboxes
            for id in old.stored:
                self.pool.retire_stale(id, catalog.stored.get(id))

    async def open(
        self,
        binding: Binding,
        *,
        resource: str | None,
        thread: str | None,
        run_id: str | None,
        temporary: bool = False,
        by_client: bool = False,
    ) -> WorkspaceHandle:
        """Returns a handle. The sandbox starts only when the handle is first used."""
        resolved = binding.inline or await self.stored(binding.id)
        spec, name = resolved.spec, f"workspace:{resolved.id}"
        if temporary := temporary and spec.scope != "shared":
            tenant = _temporary_tenant(run_id)
            folder = self._temporary / tenant / _folder_name(resolved.id)
        else:
            tenant = _tenant(spec.scope, resource, thread, run_id)
            folder = self._state / "workspaces" / _folder_name(resolved.id) / (tenant or "shared")
        private, read_only = (self.catalog.root, self._state), spec.read_only
        config = Config(
            folder=folder,
            tenant=tenant,
            owner=_digest(resource) if tenant and resource is not None else tenant,
            private=private,
            read_only=read_only,
            temporary=temporary,
        )
        name = name if tenant in ("", ANONYMOUS) else f"{name}/{tenant}"
        reader = "" if by_client else thread or run_id or ""
        return await self.pool.open(name, resolved, config, binding, reader)

    async def discard(self, run_id: str) -> None:
        """Closes the temporary workspaces of a run that has ended for good, and deletes them."""
        await self._discard(_temporary_tenant(run_id))

    async def discard_abandoned(self, unfinished: Callable[[], Awaitable[list[str]]]) -> None:
        """Deletes the temporary workspaces of runs that crashed, or grew too old to resume."""
        # The folders first, so that a run which begins meanwhile cannot pass for one that ended.
        if tenants := {folder.name for folder in self._temporary.glob("*")}:
            for tenant in tenants - set(map(_temporary_tenant, await unfinished())):
                await self._discard(tenant)

    async def discard_thread(self, resource: str | None, thread: str) -> None:
        """Deletes a thread's files, which a new thread of that name would otherwise find."""
        await self._discard(_tenant("thread", resource, thread, None))

    async def _discard(self, tenant: str) -> None:
        if "pool" in vars(self):
            await self.pool.close(tenant)
        for folder in *self._temporary.glob(tenant), *self._state.glob(f"workspaces/*/{tenant}"):
            await remove_tree(str(folder))

    async def stored(self, id: str) -> ResolvedWorkspace:
        if resolved := self.catalog.stored.get(id):
            return resolved
        if not (saved := await self.store.get(id)):
            raise await self.not_found(id)
        try:
            return self.catalog.resolve(id, parse(WorkspaceSpec, saved.body))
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
        return ANONYMOUS if resource is None else _digest(resource)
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
    """Makes a name that is readable, and distinct even on a disk that ignores case."""
    return f"{re.sub('[^A-Za-z0-9_-]', '-', id)[:64]}-{_digest(id)[:8]}"
