"""The providers to choose from: the built-in ones, and those that a project registers."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from mastrad.core.errors import describe, require_extra
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.core.schema import Schema
from mastrad.workspace.definition import EditorSettings
from mastrad.workspace.providers import (
    Config,
    FilesystemProvider,
    MastraEditor,
    Provider,
    SandboxProvider,
)

Locate = Callable[[tuple[str, ...]], Location]

ENV_SCHEMA = {
    "type": "object",
    "description": "Variables for every command.",
    "additionalProperties": {"type": "string"},
    "default": {},
}


def closed_schema(*required: str, **properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _lazy(factory: str) -> Callable[[Config], Any]:
    """Wraps a built-in provider's factory, so that its module is imported only at first use."""
    return lambda config: pkgutil.resolve_name(f"mastrad.workspace.{factory}")(config)


def _fsspec_filesystem(config: Config) -> Any:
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


def register(
    editor: object, location: Location, settings: EditorSettings, locate: Locate, problems: Problems
) -> tuple[dict[str, SandboxProvider], dict[str, FilesystemProvider]]:
    """Collects the built-in providers, then those of `[editor]`, then the `MastraEditor`'s."""
    if not isinstance(editor := editor or MastraEditor(), MastraEditor):
        fix = "Write it as MastraEditor(sandboxes={provider.id: provider})."
        problems.error(location, "`editor` is not a MastraEditor", fix=fix)
        editor = MastraEditor()

    def collect[P: Provider](cls: type[P], table: str, *built_in: P) -> dict[str, P]:
        found = {provider.id: provider for provider in built_in}
        for name in getattr(settings, table):
            with problems.collect():
                line = locate(("editor", table))
                provider = _convert(cls, _import(name, line), line)
                found[provider.id] = provider
        with problems.collect():
            fix = "Write it as {provider.id: provider}."
            if not isinstance(given := getattr(editor, table), Mapping):
                raise ConfigError(location, "the editor's providers are not a mapping", fix=fix)
            for key, value in given.items():
                if (provider := _convert(cls, value, location)).id != key:
                    message = f"provider {provider.id!r} is under the key {key!r}"
                    raise ConfigError(location, message, fix=fix)
                found[key] = provider
        return found

    return (
        collect(SandboxProvider, "sandboxes", LOCAL_SANDBOX),
        collect(FilesystemProvider, "filesystems", LOCAL_FILESYSTEM, FSSPEC_FILESYSTEM),
    )


def _import(name: str, location: Location) -> object:
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # a module's own code may raise anything
        fix = 'Name it as "module:attribute", and install its package.'
        raise ConfigError(location, f"cannot import {name!r}: {describe(error)}", fix=fix) from None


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
