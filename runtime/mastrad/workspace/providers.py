"""What a package implements to give workspaces a new kind of sandbox or filesystem."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

import attrs

from mastrad.core.errors import MastradError

EnvVars = Mapping[str, str]
OnOutput = Callable[[str], None]

DEFAULT_TIMEOUT = 30.0
MAX_FILE = 8 * 2**20  # bytes, for any file that passes through the daemon
MAX_ENTRIES = 50_000  # of a folder that is listed
TIMED_OUT = 124  # the exit code, as with timeout(1)


@attrs.frozen(kw_only=True)
class CommandResult:
    exit_code: int
    stdout: str = ""
    stderr: str = ""
    timed_out: bool = False


class SandboxGone(MastradError):
    """The sandbox is gone for certain, and the call did not start: it is safe to try a new one."""

    def __init__(self, message: str = "the sandbox is gone.") -> None:
        super().__init__("sandbox_gone", message)


class Sandbox(Protocol):
    """A place to run commands. An optional `filesystem` attribute holds the files they see."""

    async def execute(
        self, command: str, *, timeout: float, cwd: str | None, env: EnvVars, on_output: OnOutput
    ) -> CommandResult:
        """Runs a shell command, which ends at `timeout` or when this call is cancelled."""

    async def aclose(self) -> None: ...


@attrs.frozen
class Entry:
    name: str
    type: Literal["file", "directory", "link", "other"]
    size: int = 0
    modified_at: float | None = None


class Filesystem(Protocol):
    """Paths are relative and normalised, and "." is the root. Failures are `OSError`s."""

    async def read(self, path: str, limit: int) -> bytes:
        """Returns the file's first `limit` bytes."""

    async def write(self, path: str, data: bytes, executable: bool = False) -> None:
        """Replaces the file atomically, and makes its parent folders."""

    async def stat(self, path: str) -> Entry: ...

    async def list(self, path: str) -> Sequence[Entry]: ...

    async def mkdir(self, path: str) -> None:
        """Makes the folder and its parents, unless they exist."""

    async def delete(self, path: str, recursive: bool) -> None: ...


@attrs.define(kw_only=True, eq=False, repr=False, slots=False)
class Config(dict[str, Any]):
    """What a provider is given: its checked config, and whom the sandbox is for."""

    folder: Path
    """A path on this machine for this sandbox alone, the same at each start. Not yet made."""
    tenant: str = ""
    """A safe name for the end user, thread or run. Empty where everyone has the same files."""
    owner: str = ""
    """A safe name that all of one end user's sandboxes have in common, for sharing out limits."""
    private: tuple[Path, ...] = ()
    """What commands must never see: the project, then its state."""
    read_only: bool = False
    temporary: bool = False
    """The files last for one run. `folder` is then deleted, so it is the place for them."""


@attrs.frozen(kw_only=True)
class Provider:
    id: str
    name: str
    description: str | None = None
    config_schema: Mapping[str, Any] | None = None


@attrs.frozen(kw_only=True)
class SandboxProvider(Provider):
    create_sandbox: Callable[[Config], Awaitable[Sandbox] | Sandbox]


@attrs.frozen(kw_only=True)
class FilesystemProvider(Provider):
    create_filesystem: Callable[[Config], Awaitable[Filesystem] | Filesystem]


@attrs.frozen(kw_only=True)
class MastraEditor:
    """More providers, by id. Any object with a provider's attributes will do."""

    sandboxes: Mapping[str, Any] = attrs.Factory(dict)
    filesystems: Mapping[str, Any] = attrs.Factory(dict)


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
