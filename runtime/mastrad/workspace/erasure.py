"""Deletes the files of runs and threads. A failure is logged and reported, and never raised."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import attrs
import trio

from mastrad.core.errors import describe
from mastrad.workspace import tenants
from mastrad.workspace.catalog import (
    FSSPEC_FILESYSTEM,
    LOCAL_FILESYSTEM,
    ResolvedWorkspace,
    WorkspaceCatalog,
)
from mastrad.workspace.definition import Scope
from mastrad.workspace.local.folders import remove_tree
from mastrad.workspace.providers import Config

log = logging.getLogger(__name__)

TIMEOUT = 60.0  # for a run's temporary files. What is left then goes at the next sweep


class Service(Protocol):
    catalog: WorkspaceCatalog

    async def all(self) -> list[ResolvedWorkspace]: ...
    async def close(self, tenants: Collection[str]) -> None: ...


@attrs.define
class Eraser:
    """Callers delete a thread's or a run's row only after its files, so no crash orphans any."""

    _service: Service
    _state: Path
    _kept: set[str] = attrs.Factory(set)

    async def temporary(self, run_id: str) -> None:
        """Deletes the temporary files of a run that has ended for good."""
        if (tenant := tenants.temporary_tenant(run_id)) not in self._kept:
            with trio.move_on_after(TIMEOUT, shield=True):  # a program may be about to exit
                await self._erase_temporary([tenant])

    @contextlib.asynccontextmanager
    async def keeping(self, run_id: str) -> AsyncIterator[None]:
        """Keeps a run's temporary files until the block ends."""
        self._kept.add(tenant := tenants.temporary_tenant(run_id))
        try:
            yield
        finally:
            self._kept.remove(tenant)
            await self.temporary(run_id)

    async def abandoned(self, unfinished: Callable[[], Awaitable[list[str]]]) -> None:
        """Deletes the temporary files that a crash or an earlier failure has left."""
        # The folders first, so that a run which begins meanwhile cannot pass for one that ended.
        if found := {folder.name for folder in self._state.glob("temporary/*")}:
            needed = set(map(tenants.temporary_tenant, await unfinished()))
            await self._erase_temporary(found - needed - self._kept)

    async def thread(self, resource: str | None, thread: str) -> bool:
        """Deletes a thread's own files. Returns False if some remain."""
        scopes: tuple[Scope, ...] = ("thread", "resource") if resource is None else ("thread",)
        return not await self._erase([tenants.thread_tenant(resource, thread)], scopes)

    async def runs(self, runs: Sequence[tuple[str, str | None]], *, on_thread: bool) -> set[str]:
        """Deletes the files of runs, given as ids and resources. Returns the ids that keep some."""
        own = {tenants.run_tenant(resource, id): id for id, resource in runs}
        temporary = {tenants.temporary_tenant(id): id for id, _ in runs}
        scopes: tuple[Scope, ...] = ("run",) if on_thread else ("run", "thread")
        failed = await self._erase(own, scopes)
        failed |= await self._erase_temporary(temporary)
        return {own.get(tenant) or temporary[tenant] for tenant in failed}

    async def _erase_temporary(self, names: Collection[str]) -> set[str]:
        await self._service.close(names)
        return await self._remove(self._state / "temporary", names)

    async def _erase(self, names: Collection[str], scopes: Collection[Scope]) -> set[str]:
        """Deletes tenants' files, and returns those that keep some.

        It looks under a `base_path` or a `url` only for workspaces with one of the `scopes`.
        """
        await self._service.close(names)
        left: dict[Path, set[str]] = {}
        for workspace in await self._service.all():
            if workspace.spec.scope in scopes and _is_outside_state(workspace):
                folder = self._folder(workspace)
                # A tenant's folder here marks that it has opened the workspace, so it goes last.
                # The others are tried too, since older state folders have no such marks.
                left[folder] = {name for name in names if (folder / name).exists()}
                with _logged(f"workspace {workspace.id!r}"):
                    left[folder] = await self._erase_outside_state(workspace, names)
        failed = set[str]().union(*left.values())
        for folder in self._state.glob("workspaces/*/"):
            failed |= await self._remove(folder, set(names).difference(left.get(folder, ())))
        return failed

    def _folder(self, workspace: ResolvedWorkspace) -> Path:
        return self._state / "workspaces" / tenants.folder_name(workspace.id)

    async def _erase_outside_state(
        self, workspace: ResolvedWorkspace, names: Collection[str]
    ) -> set[str]:
        # Imported here, so that a project with no workspace never loads the code that runs one.
        from mastrad.workspace.live import FILE_TIMEOUT, open_workspace
        from mastrad.workspace.local.files import LocalFilesystem

        async def delete(name: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                await live.files.delete(name, True)

        # With no tenant, the root is the folder that holds every tenant's.
        folder = self._folder(workspace) / "shared"
        config = Config(folder=folder, private=(self._service.catalog.root, self._state))
        async with open_workspace(attrs.evolve(workspace, sandbox=None), config) as live:
            if isinstance(live.files, LocalFilesystem):
                return await self._remove(live.files.root, names)
            for name in names:
                await live.call("delete files", FILE_TIMEOUT, delete, name)
        return set()

    async def _remove(self, parent: Path, names: Collection[str]) -> set[str]:
        """Removes those subfolders of `parent` that exist. Returns the names that remain."""
        failed = set()
        for name in names:
            if os.path.lexists(folder := f"{parent}/{name}"):
                failed.add(name)
                with _logged(folder):
                    await remove_tree(folder)
                    if os.path.lexists(folder):
                        raise OSError("some of them cannot be removed")
                    failed.remove(name)
        return failed


def _is_outside_state(workspace: ResolvedWorkspace) -> bool:
    source = workspace.spec.filesystem
    if workspace.filesystem is LOCAL_FILESYSTEM:
        return bool(source and "base_path" in source.config)
    return workspace.filesystem is FSSPEC_FILESYSTEM


@contextlib.contextmanager
def _logged(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("files in %s were not deleted: %s", place, describe(error))
