"""Checks a project's providers and stored workspaces, and binds each agent to its workspace."""

import re
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from mastrad.core.convert import Fault, Invalid, parse
from mastrad.core.problems import Location, Problems
from mastrad.workspace import config
from mastrad.workspace.bundles import Bundles, Seeds, find_seeds
from mastrad.workspace.definition import (
    EditorSettings,
    Source,
    Workspace,
    WorkspaceRef,
    WorkspaceSpec,
)
from mastrad.workspace.providers import FilesystemProvider, MastraEditor, Provider, SandboxProvider
from mastrad.workspace.registry import LOCAL_FILESYSTEM, LOCAL_SANDBOX, Locate, register

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_TABLES = {"sandbox": "sandboxes", "filesystem": "filesystems"}


@attrs.frozen
class ResolvedWorkspace:
    """A workspace that has passed its checks, with the providers that will start it."""

    id: str
    spec: WorkspaceSpec
    sandbox: SandboxProvider | None = attrs.field(eq=False)
    filesystem: FilesystemProvider | None = attrs.field(eq=False)
    made_at: float = attrs.field(factory=time.monotonic, eq=False)

    @property
    def provider(self) -> Provider:
        provider = self.sandbox or self.filesystem
        assert provider
        return provider


@attrs.frozen
class Binding:
    """An agent's workspace. A stored one is not `inline`: it is looked up for each run."""

    id: str
    inline: ResolvedWorkspace | None = None
    seeds: Seeds | None = None
    bundles: Bundles | None = None


@attrs.frozen
class WorkspaceCatalog:
    root: Path
    sandboxes: Mapping[str, SandboxProvider]
    filesystems: Mapping[str, FilesystemProvider]
    max_sandboxes: int
    stored: Mapping[str, ResolvedWorkspace | None] = attrs.Factory(dict)
    """Those of mastra.toml. `None` stands for one with errors."""

    def resolve(self, id: str, spec: WorkspaceSpec) -> ResolvedWorkspace:
        """Checks `spec` against its providers. Raises `Invalid`, with each fault."""
        if not spec.sandbox and not spec.filesystem:
            spec = attrs.evolve(spec, sandbox=Source(LOCAL_SANDBOX.id))
        if faults := list(self._faults(spec)):
            raise Invalid(faults)
        sandbox = self.sandboxes[spec.sandbox.provider] if spec.sandbox else None
        filesystem = self.filesystems[spec.filesystem.provider] if spec.filesystem else None
        if sandbox and filesystem and (sandbox, filesystem) != (LOCAL_SANDBOX, LOCAL_FILESYSTEM):
            fault = f"the {sandbox.id!r} sandbox cannot see a {filesystem.id!r} filesystem"
            fix = "Remove `filesystem` to use the sandbox's files, or `sandbox` to have no shell."
            raise Invalid([(("filesystem",), fault, fix)])
        if spec.read_only and spec.scope != "shared":
            fault = "every end user sees all of a read-only filesystem"
            raise Invalid([(("scope",), fault, 'If you mean that, set scope to "shared".')])
        return ResolvedWorkspace(id, spec, sandbox, filesystem)

    def parts(self, spec: WorkspaceSpec) -> Iterator[tuple[str, Source, Provider | None]]:
        """Yields the sandbox and the filesystem, each with its provider if that is registered."""
        for kind, table in _TABLES.items():
            if source := getattr(spec, kind):
                yield kind, source, getattr(self, table).get(source.provider)

    def _faults(self, spec: WorkspaceSpec) -> Iterator[Fault]:
        for kind, source, provider in self.parts(spec):
            if provider:
                for keys, fault, fix in config.faults(provider, source.config):
                    yield (kind, "config", *keys), fault, fix
            else:
                table = _TABLES[kind]
                yield (
                    (kind, "provider"),
                    f"no {kind} provider {source.provider!r} is registered "
                    f"(registered: {', '.join(getattr(self, table))})",
                    f"Choose one of those, or add it to `{table}` in [editor] or in MastraEditor.",
                )


def check_id(id: str) -> None:
    if not _ID.fullmatch(id):
        fix = "Use up to 64 ASCII letters, digits, `_`, `.` and `-`."
        raise Invalid([((), f"{id[:100]!r} cannot be a workspace's id", fix)])


def load_catalog(
    root: Path,
    editor: MastraEditor | None,
    editor_location: Location,
    settings: EditorSettings,
    workspaces: Mapping[str, WorkspaceSpec],
    locate: Locate,
    problems: Problems,
) -> WorkspaceCatalog:
    sandboxes, filesystems = register(editor, editor_location, settings, locate, problems)
    catalog = WorkspaceCatalog(root, sandboxes, filesystems, settings.max_sandboxes)

    def check(id: str) -> ResolvedWorkspace | None:
        try:
            check_id(id)
            return catalog.resolve(id, workspaces[id])
        except Invalid as invalid:
            invalid.report(lambda keys: locate(("workspaces", id, *keys)), problems)
            return None

    return attrs.evolve(catalog, stored={id: check(id) for id in workspaces})


def bind(
    catalog: WorkspaceCatalog,
    workspace: object,
    seed_folder: Path | None,
    address: str,
    location: Location,
    problems: Problems,
) -> Binding | None:
    if workspace is None and seed_folder is None:
        return None
    seeds = find_seeds(seed_folder, problems) if seed_folder else None
    match Workspace() if workspace is None else workspace:
        case WorkspaceRef(id):
            if id not in catalog.stored:
                problems.warn(
                    location,
                    f"mastra.toml has no workspace {id!r}, so it must be in the database",
                    fix=f"Add [workspaces.{id}], or save it with `editor.workspaces.create`.",
                )
            binding, resolved = Binding(id, None, seeds), catalog.stored.get(id)
        case Workspace() as inline:
            try:
                spec = parse(WorkspaceSpec, attrs.asdict(inline, recurse=False))
                resolved = catalog.resolve(address, spec)
            except Invalid as invalid:
                invalid.report(lambda keys: location, problems)
                return None
            binding = Binding(address, resolved, seeds)
        case other:
            fix = 'Write it as Workspace(...) or WorkspaceRef("id").'
            problems.error(location, f"`workspace` is a {type(other).__name__}", fix=fix)
            return None
    if seeds and resolved and resolved.spec.read_only:
        fix = "Remove the seeds or `read_only`. `tools` can disable the tools that write."
        problems.error(Location(seeds.folder), "a read-only workspace cannot take seeds", fix=fix)
    return binding
