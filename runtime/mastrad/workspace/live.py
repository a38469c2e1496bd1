"""Starts a workspace through its provider, whose code may hang, raise, or repeat a secret."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

import attrs
import trio

from mastrad.core.convert import Invalid
from mastrad.core.errors import MastradError, describe, leaves
from mastrad.tools.invoke import invoke
from mastrad.tools.threads import ThreadPool
from mastrad.workspace import config
from mastrad.workspace.catalog import ResolvedWorkspace
from mastrad.workspace.definition import Source
from mastrad.workspace.local import isolation
from mastrad.workspace.local.files import LocalFilesystem
from mastrad.workspace.providers import Config, Filesystem, Provider, Sandbox, SandboxGone
from mastrad.workspace.shell_files import ShellFilesystem

log = logging.getLogger(__name__)

START_TIMEOUT = 30.0
CLOSE_TIMEOUT = 5.0
FILE_TIMEOUT = 120.0


class RequestError(MastradError):
    """A mistake in one request, as opposed to a failure of the sandbox."""


@attrs.define
class LiveWorkspace:
    subject: str
    """What errors call the provider."""
    sandbox: Sandbox | None = None
    files: Filesystem = attrs.field(init=False)
    working_directory: str | None = None
    """The root of the files, as commands see it."""

    async def call[T](
        self, action: str, limit: float, work: Callable[..., Awaitable[T]], *args: Any
    ) -> T:
        """Runs the provider's code with a timeout, and turns any failure into a scrubbed error."""
        try:
            with trio.move_on_after(limit):
                return await work(*args)
            cause = f"no answer within {limit:g} s."
        except (Exception, SystemExit) as error:
            cause = describe(error)
            if all(isinstance(leaf, SandboxGone) for leaf in leaves(error)):
                raise SandboxGone(cause) from None
            if isinstance(error, RequestError):
                raise
        raise MastradError("sandbox_failed", f"{self.subject} failed to {action}: {cause}")


@contextlib.asynccontextmanager
async def open_workspace(
    workspace: ResolvedWorkspace, base: Config, *, files_only: bool = False
) -> AsyncIterator[LiveWorkspace]:
    """Starts the sandbox or filesystem. `base` is an empty config that says whom it is for.

    With `files_only`, a `local` sandbox's files are opened, and no sandbox is started.
    """
    live = LiveWorkspace(f"provider {workspace.provider.id!r} of workspace {workspace.id!r}")
    made = await live.call("start", START_TIMEOUT, _create, workspace, base, files_only)
    try:
        if not workspace.sandbox:
            live.files = made
        elif files_only:
            live.files, live.working_directory = made, made.mount_point or str(made.root)
        elif hasattr(made, "execute") and hasattr(made, "aclose"):
            live.sandbox, live.working_directory = made, getattr(made, "working_directory", None)
            live.files = getattr(made, "filesystem", None) or ShellFilesystem(made)
        else:
            message = f"{live.subject} made a {type(made).__name__}, which is not a sandbox."
            raise MastradError("sandbox_failed", f"{message} Give it `execute` and `aclose`.")
        yield live
    finally:
        if close := getattr(made, "aclose", None):
            try:
                with trio.CancelScope(shield=True):
                    await live.call("close", CLOSE_TIMEOUT, close)
            except MastradError as error:
                log.warning("%s", error)


async def _create(workspace: ResolvedWorkspace, base: Config, files_only: bool) -> Any:
    def resolve(provider: Provider, source: Source) -> dict[str, Any]:
        values = config.resolve(provider, source.config)
        if values != source.config and (faults := list(config.faults(provider, values))):
            raise Invalid(faults)
        return values

    spec, resolved = workspace.spec, attrs.evolve(base)
    create: Callable[[Config], Any]
    if workspace.filesystem and spec.filesystem:
        create = workspace.filesystem.create_filesystem
        resolved.update(resolve(workspace.filesystem, spec.filesystem))
    if workspace.sandbox and spec.sandbox:  # with both, they are `local`, and share one config
        create = _sandbox_files if files_only else workspace.sandbox.create_sandbox
        resolved.update(resolve(workspace.sandbox, spec.sandbox))
    return await invoke(functools.partial(create, resolved), ThreadPool())


async def _sandbox_files(resolved: Config) -> LocalFilesystem:
    """Opens a `local` sandbox's files, with the absolute paths that its commands see."""
    files = await ThreadPool().run(functools.partial(LocalFilesystem.of, resolved))
    if (kind := resolved["isolation"]) == "auto":
        kind = await isolation.best_isolation()
    mount_point = isolation.MOUNT_POINT if kind == "bwrap" else ""
    return attrs.evolve(cast(LocalFilesystem, files), mount_point=mount_point)
