"""What a workspace that comes through the editor may hold, and what a stored agent's may reach."""

from collections.abc import Iterator

from mastrad.core.convert import Fault, Invalid, parse
from mastrad.workspace import config
from mastrad.workspace.catalog import (
    FSSPEC_FILESYSTEM,
    LOCAL_FILESYSTEM,
    LOCAL_SANDBOX,
    ResolvedWorkspace,
    WorkspaceCatalog,
)
from mastrad.workspace.definition import WorkspaceSpec

_ISOLATED = ("auto", "bwrap", "landlock")


def storable(catalog: WorkspaceCatalog, id: str, body: object) -> ResolvedWorkspace:
    """Checks a workspace that is to be stored. Raises `Invalid`, also for a literal secret."""
    resolved = catalog.resolve(id, parse(WorkspaceSpec, body))
    fix = 'Put it in the environment, and write {"env": "NAME"} here.'
    if faults := [
        ((kind, "config", *keys), "a secret is never stored", fix)
        for kind, source, provider in catalog.parts(resolved.spec)
        if provider
        for keys in config.literal_secrets(provider, source.config)
    ]:
        raise Invalid(faults)
    return resolved


def check_confined(resolved: ResolvedWorkspace) -> None:
    """Raises `Invalid` if it could reach files that the project guards with rules of its own."""
    if faults := list(_ways_out(resolved)):
        raise Invalid(faults)


def _ways_out(resolved: ResolvedWorkspace) -> Iterator[Fault]:
    sandbox, files = resolved.spec.sandbox, resolved.spec.filesystem
    fix = "Write the workspace in mastra.toml, and refer to it."
    local = sandbox.config if sandbox and resolved.sandbox == LOCAL_SANDBOX else {}
    if local.get("isolation", "auto") not in _ISOLATED:
        fault = "only the project can give a stored agent a shell with no isolation"
        yield ("sandbox", "config", "isolation"), fault, fix
    for provider, key in (LOCAL_FILESYSTEM, "base_path"), (FSSPEC_FILESYSTEM, "url"):
        if files and resolved.filesystem == provider and key in files.config:
            fault = "only the project can give a stored agent files that are not its own"
            yield ("filesystem", "config", key), fault, fix
