"""Starts a workspace through its provider, whose code may hang, raise, or repeat a secret."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import attrs
import trio

from mastrad.core.convert import Invalid
from mastrad.core.errors import MastradError, describe, leaves
from mastrad.tools.invoke import invoke
from mastrad.tools.threads import ThreadPool
from mastrad.workspace import config
from mastrad.workspace.catalog import ResolvedWorkspace
from mastrad.workspace.definition import Source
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
    workspace: ResolvedWorkspace, base: Config
) -> AsyncIterator[LiveWorkspace]:
    """Starts the sandbox or filesystem. `base` is an empty config that says whom it is for."""
    live = LiveWorkspace(f"provider {workspace.provider.id!r} of workspace {workspace.id!r}")
    made = await live.call("start", START_TIMEOUT, _create, workspace, base)
    try:
        if not workspace.sandbox:
            live.files = made
        elif hasattr(made, "execute") and hasattr(made, "aclose"):
            live.sandbox = made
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


async def _create(workspace: ResolvedWorkspace, base: Config) -> Any:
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
        create = workspace.sandbox.create_sandbox
        resolved.update(resolve(workspace.sandbox, spec.sandbox))
    return await invoke(functools.partial(create, resolved), ThreadPool())
