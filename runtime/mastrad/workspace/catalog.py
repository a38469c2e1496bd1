"""Collects a project's providers, checks its workspaces, and binds each agent to its own."""

import pkgutil
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from mastrad.core.convert import Fault, Invalid, parse
from mastrad.core.errors import describe, require_extra
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.core.schema import Schema
from mastrad.workspace import config, definition, providers
from mastrad.workspace.bundles import Bundles, Seeds, find_seeds
from mastrad.workspace.definition import EditorSettings, Workspace, WorkspaceRef, WorkspaceSpec
from mastrad.workspace.providers import FilesystemProvider, MastraEditor, Provider, SandboxProvider

Part = tuple[str, definition.Source, Provider | None]

ENV_SCHEMA = {
    "type": "object",
    "description": "Variables for every command.",
    "additionalProperties": {"type": "string"},
    "default": {},
}

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_TABLES = {"sandbox": "sandboxes", "filesystem": "filesystems"}


def closed_schema(*required: str, **properties: Any) -> dict[str, Any]:
    closed = {"required": list(required), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _lazy(factory: str) -> Callable[[providers.Config], Any]:
    """Wraps a built-in provider's factory, so that its module is imported only at first use."""
    return lambda config: pkgutil.resolve_name(f"mastrad.workspace.{factory}")(config)


def _fsspec_filesystem(config: providers.Config) -> Any:
    if config.temporary:
        return LOCAL_FILESYSTEM.create_filesystem(config)
    require_extra("fsspec", "fsspec", "The `fsspec` filesystem")
    return _lazy("fsspec_files:FsspecFilesystem")(config)


LOCAL_SANDBOX = SandboxProvider(
    id="local",
    name="Local Sandbox",
    description="Runs commands on this machine, isolated by bubblewrap or Landlock.",
    config_schema=closed_schema(
        isolation={"enum": ["auto", "bwrap", "landlock", "none"], "default": "auto"},
        network={"type": "boolean", "default": False},
        env=ENV_SCHEMA,
        max_processes={"type": "integer", "minimum": 1, "default": 256},
        max_memory_mb={"type": "integer", "minimum": 1, "maximum": 2**40, "default": 2048},
        max_disk_mb={"type": "integer", "minimum": 1, "maximum": 2**40, "default": 5120},
    ),
    create_sandbox=_lazy("local.sandbox:LocalSandbox.start"),
)

LOCAL_FILESYSTEM = FilesystemProvider(
    id="local",
    name="Local Filesystem",
    description="A folder on this machine.",
    config_schema=closed_schema(
        base_path={"type": "string", "description": "Relative to the project's root."}
    ),
    create_filesystem=_lazy("local.files:LocalFilesystem.of"),
)

FSSPEC_FILESYSTEM = FilesystemProvider(
    id="fsspec",
    name="fsspec",
    description="Files on S3, GCS, SFTP or any other store that fsspec knows.",
    config_schema=closed_schema(
        "url",
        url={"type": "string", "description": "Such as s3://bucket/prefix."},
        options={"type": "object", "description": "The store's own options.", "default": {}},
    ),
    create_filesystem=_fsspec_filesystem,
)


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
            spec = attrs.evolve(spec, sandbox=definition.Source(LOCAL_SANDBOX.id))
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
        for _, source, provider in self.parts(spec):
            assert provider
            config.register_secrets(provider, source.config)
        return ResolvedWorkspace(id, spec, sandbox, filesystem)

    def parts(self, spec: WorkspaceSpec) -> Iterator[Part]:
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
                known = ", ".join(getattr(self, table := _TABLES[kind]))
                fault = f"no {kind} provider {source.provider!r} is registered"
                fix = f"Choose one of those, or add it to `{table}` in [editor] or in MastraEditor."
                yield (kind, "provider"), f"{fault} (registered: {known})", fix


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
    locate: Callable[[tuple[str, ...]], Location],
    problems: Problems,
) -> WorkspaceCatalog:
    """Takes the built-in providers, then those of `[editor]`, then the `MastraEditor`'s."""
    if not isinstance(editor := editor or MastraEditor(), MastraEditor):
        fix = "Write it as MastraEditor(sandboxes={provider.id: provider})."
        problems.error(editor_location, "`editor` is not a MastraEditor", fix=fix)
        editor = MastraEditor()

    def collect[P: Provider](cls: type[P], table: str, *built_in: P) -> dict[str, P]:
        found = list(built_in)
        for name in getattr(settings, table):
            with problems.collect():
                found.append(_import_provider(cls, name, locate(("editor", table))))
        with problems.collect():
            found.extend(_given_providers(cls, getattr(editor, table), editor_location))
        return {provider.id: provider for provider in found}

    sandboxes = collect(SandboxProvider, "sandboxes", LOCAL_SANDBOX)
    filesystems = collect(FilesystemProvider, "filesystems", LOCAL_FILESYSTEM, FSSPEC_FILESYSTEM)
    catalog = WorkspaceCatalog(root, sandboxes, filesystems, settings.max_sandboxes)

    def check(id: str) -> ResolvedWorkspace | None:
        try:
            check_id(id)
            return catalog.resolve(id, workspaces[id])
        except Invalid as invalid:
            invalid.report(lambda keys: locate(("workspaces", id, *keys)), problems)
            return None

    return attrs.evolve(catalog, stored={id: check(id) for id in workspaces})


def _import_provider[P: Provider](cls: type[P], name: str, location: Location) -> P:
    try:
        given = pkgutil.resolve_name(name)
    except Exception as error:  # a module's own code may raise anything
        fix = 'Name it as "module:attribute", and install its package.'
        raise ConfigError(location, f"cannot import {name!r}: {describe(error)}", fix=fix) from None
    return _convert(cls, given, location)


def _given_providers[P: Provider](cls: type[P], given: object, location: Location) -> Iterator[P]:
    fix = "Write it as {provider.id: provider}."
    if not isinstance(given, Mapping):
        raise ConfigError(location, "the editor's providers are not a mapping", fix=fix)
    for key, value in given.items():
        if (provider := _convert(cls, value, location)).id != key:
            message = f"provider {provider.id!r} is under the key {key!r}"
            raise ConfigError(location, message, fix=fix)
        yield provider


def _convert[P: Provider](cls: type[P], given: object, location: Location) -> P:
    """Converts any object with a provider's attributes to `cls`."""
    fields: dict[str, Any] = {name: getattr(given, name, None) for name in attrs.fields_dict(cls)}
    *_, factory = fields
    named = isinstance(fields["id"], str) and isinstance(fields["name"], str)
    if not named or not callable(fields[factory]):
        fix = f"Give it the strings `id` and `name`, and the function `{factory}`."
        raise ConfigError(location, f"a {type(given).__name__} is not a {cls.__name__}", fix=fix)
    if fields["config_schema"] is not None:
        try:
            fields["config_schema"] = Schema.of(fields["config_schema"]).schema
        except ValueError as error:
            message = f"the `config_schema` of provider {fields['id']!r}: {error}"
            raise ConfigError(location, message, fix="Correct it.") from None
    return cls(**fields)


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
                message = f"mastra.toml has no workspace {id!r}, so it must be in the database"
                fix = f"Add [workspaces.{id}], or save it with `editor.workspaces.create`."
                problems.warn(location, message, fix=fix)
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
