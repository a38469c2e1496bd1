"""Turns a recipe into a live sandbox or filesystem, through its provider."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any

import attrs
import trio

from mastrad.core.convert import Invalid
from mastrad.core.errors import MastradError
from mastrad.tools.invoke import ThreadPool, invoke
from mastrad.workspace import config
from mastrad.workspace.catalog import ResolvedWorkspace
from mastrad.workspace.definition import Source
from mastrad.workspace.guard import Guard
from mastrad.workspace.providers import Config, Filesystem, Provider, Sandbox
from mastrad.workspace.shell_files import ShellFilesystem

log = logging.getLogger(__name__)

START_TIMEOUT = 30.0
CLOSE_TIMEOUT = 5.0


@attrs.frozen
class Hydrated:
    guard: Guard
    sandbox: Sandbox | None
    files: Filesystem


@contextlib.asynccontextmanager
async def hydrate(recipe: ResolvedWorkspace, given: Config) -> AsyncIterator[Hydrated]:
    """`given` is an empty config that says whom the sandbox is for."""
    guard = Guard(f"provider {recipe.provider.id!r} of workspace {recipe.id!r}")
    made = await guard.call("start", START_TIMEOUT, lambda: _create(recipe, given, guard))
    try:
        if not recipe.sandbox:
            yield Hydrated(guard, None, made)
        elif hasattr(made, "execute") and hasattr(made, "aclose"):
            yield Hydrated(guard, made, getattr(made, "filesystem", None) or ShellFilesystem(made))
        else:
            message = f"{guard.subject} made a {type(made).__name__}, which is not a sandbox."
            raise MastradError("sandbox_failed", f"{message} Give it `execute` and `aclose`.")
    finally:
        if close := getattr(made, "aclose", None):
            try:
                with trio.CancelScope(shield=True):
                    await guard.call("close", CLOSE_TIMEOUT, close)
            except MastradError as error:
                log.warning("%s", error)


async def _create(recipe: ResolvedWorkspace, given: Config, guard: Guard) -> Any:
    def settle(provider: Provider, source: Source) -> dict[str, Any]:
        values, secrets = config.resolve(provider, source.config)
        guard.secrets += secrets
        if values != source.config and (faults := list(config.faults(provider, values))):
            raise Invalid(faults)
        return values

    spec, made = recipe.spec, attrs.evolve(given)
    create: Callable[[Config], Any]
    if recipe.filesystem and spec.filesystem:
        create = recipe.filesystem.create_filesystem
        made.update(settle(recipe.filesystem, spec.filesystem))
    if recipe.sandbox and spec.sandbox:  # with both, they are `local`, and share one config
        create = recipe.sandbox.create_sandbox
        made.update(settle(recipe.sandbox, spec.sandbox))
    return await invoke(functools.partial(create, made), ThreadPool())
