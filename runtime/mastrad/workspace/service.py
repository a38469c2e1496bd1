"""A runtime's workspaces: finds the one that is meant, and opens it for one end user."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from mastrad.actors.supervisor import Supervisor
from mastrad.core.convert import Invalid, parse
from mastrad.core.errors import MastradError, suggest
from mastrad.store.editor import WorkspaceStore
from mastrad.workspace import tenants
from mastrad.workspace.catalog import Binding, ResolvedWorkspace, WorkspaceCatalog
from mastrad.workspace.definition import WorkspaceSpec
from mastrad.workspace.erasure import Eraser
from mastrad.workspace.providers import Config

if TYPE_CHECKING:
    from mastrad.workspace.handle import WorkspaceHandle
    from mastrad.workspace.pool import SandboxPool


class Workspaces:
    def __init__(
        self,
        catalog: WorkspaceCatalog,
        state: Path,
        supervisor: Supervisor,
        store: WorkspaceStore,
        bindings: Callable[[], Iterable[Binding | None]],
    ) -> None:
        self.catalog, self.store, self._supervisor = catalog, store, supervisor
        self._state, self._bindings = state, bindings
        self.erase = Eraser(self, state)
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
            self.pool.resize(catalog.max_sandboxes)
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
        operator: bool = False,
        by_client: bool = False,
    ) -> WorkspaceHandle:
        """Returns a handle. No folder is made, and nothing starts, until it is first used."""
        resolved = binding.inline or await self.stored(binding.id)
        spec, user = resolved.spec, tenants.end_user(resource, thread, run_id)
        operator = operator or (by_client and thread is None)
        tenant = tenants.tenant_for(spec.scope, resource, thread, run_id, operator)
        folder_name = tenants.folder_name(resolved.id)
        if tenant is None or (temporary and tenant != tenants.SHARED):
            tenant, temporary = tenants.temporary_tenant(run_id), True
            folder = self._state.joinpath("temporary", tenant, folder_name)
        else:
            temporary = False
            folder = self._state.joinpath("workspaces", folder_name, tenant or "shared")
        is_common = tenant in (tenants.SHARED, tenants.OPERATOR)
        config = Config(
            folder=folder,
            tenant=tenant,
            owner=tenant if is_common else user,
            private=(self.catalog.root, self._state),
            read_only=spec.read_only,
            temporary=temporary,
        )
        name = resolved.id if is_common else f"{resolved.id}/{tenant}"
        reader = "" if by_client else thread or run_id or ""
        return await self.pool.open(name, resolved, config, binding, config.owner or user, reader)

    async def close(self, tenants: Collection[str]) -> None:
        if "pool" in vars(self):
            await self.pool.close(tenants)

    async def all(self) -> list[ResolvedWorkspace]:
        """Lists the workspaces, inline and stored, that pass their checks."""
        found = [binding.inline for binding in self._bindings() if binding]
        found += self.catalog.stored.values()
        for saved in await self.store.all():
            with contextlib.suppress(Invalid):
                found.append(self.catalog.resolve(saved.id, parse(WorkspaceSpec, saved.body)))
        return [workspace for workspace in found if workspace]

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
