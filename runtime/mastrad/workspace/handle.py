"""One end user's access to a workspace, which tools, clients and `RunContext.workspace` share."""

import contextlib
import errno
import hashlib
import logging
import posixpath
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

from mastrad.actors.supervisor import remember
from mastrad.core.errors import MastradError
from mastrad.core.scrubber import scrub
from mastrad.tools.definition import Tool
from mastrad.workspace import providers
from mastrad.workspace.actor import SEED_RECORD, SKILLS_FOLDER, Process, SandboxActor
from mastrad.workspace.bundles import Bundles, Seeds
from mastrad.workspace.definition import WorkspaceSpec
from mastrad.workspace.live import FILE_TIMEOUT, RequestError
from mastrad.workspace.output import Command
from mastrad.workspace.providers import MAX_FILE, CommandResult, Entry, Filesystem, OnOutput

log = logging.getLogger(__name__)

MAX_TIMEOUT = 3600.0
MAX_COMMAND = 100_000  # bytes; the kernel takes little more in one argument

_NO_ISOLATION = (
    "neither bubblewrap nor Landlock works here, so the command did not run. Install "
    'bubblewrap, or accept the risk with isolation = "none" in the sandbox\'s config.'
)
_CODES = {errno.ENOENT: "file_not_found", errno.EACCES: "path_refused"}
_BY_CLASS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


@attrs.frozen
class Reads:
    """What each file held when one thread or run last saw it, for `require_read_before_write`."""

    _digests: dict[tuple[str, ...], bytes]
    _sandbox: str
    reader: str
    """Empty for a client."""

    def note(self, path: str, data: bytes) -> None:
        remember(self._digests, (self._sandbox, self.reader, path), hashlib.sha256(data).digest())

    def check(self, path: str, data: bytes) -> None:
        digest = self._digests.get((self._sandbox, self.reader, path))
        if digest != hashlib.sha256(data).digest():
            fault = "has changed since you read it" if digest else "has not been read"
            raise RequestError("read_required", f"{path} {fault}. Call read_file on it first.")


@attrs.define
class WorkspaceHandle:
    _id: str
    spec: WorkspaceSpec
    _in_sandbox: Callable[[Callable[[SandboxActor], Awaitable[Any]]], Awaitable[Any]]
    _seeds: Seeds | None
    _reads: Reads
    lacks_isolation: bool
    """The config expects isolation, and this machine has none."""
    bundles: Bundles | None
    """What commands may read, beside the workspace's own files."""
    tools: Mapping[str, Tool] = attrs.Factory(dict)
    _notice: str = ""

    def take_notice(self) -> str:
        """Returns, only once, the notice that the sandbox has been replaced."""
        notice, self._notice = self._notice, ""
        return notice

    async def execute(
        self,
        command: str,
        *,
        timeout: float = providers.DEFAULT_TIMEOUT,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        on_output: OnOutput = lambda text: None,
        approved: bool = False,
    ) -> CommandResult:
        """Runs a command. Where there is no isolation, a person must have `approved` it."""
        request = Command(command, timeout, cwd, env or {}, on_output)
        return await self._run(request, approved, SandboxActor.execute)

    async def spawn(self, command: str, timeout: float, cwd: str | None, approved: bool) -> str:
        """Starts a command in the background, and returns its id."""
        return await self._run(Command(command, timeout, cwd), approved, SandboxActor.spawn)

    async def locate(self, bundle: str) -> str:
        """Returns the folder in which commands find one of `bundles`."""
        bundles = self.bundles
        assert bundles
        return await self._use(lambda actor: actor.skills.locate(bundles, bundle))

    async def process(self, pid: str) -> Process:
        return await self._use(lambda actor: actor.process(pid))

    async def read(self, path: str, *, mark_read: bool = False) -> bytes:
        """Reads a whole file. `mark_read` lets the read count for `require_read_before_write`."""

        async def read(files: Filesystem, path: str) -> bytes:
            data = await _read_whole(files, path)
            if mark_read:
                self._reads.note(path, data)
            return data

        return await self._on_files(path, read)

    async def write(self, path: str, content: str | bytes) -> None:
        data = content.encode() if isinstance(content, str) else content
        await self._on_files(path, lambda files, at: files.write(at, _bounded(data)), writes=True)

    async def rewrite(
        self, path: str, change: Callable[[bytes | None], bytes], *, must_have_read: bool
    ) -> None:
        """Replaces a file by a function of what it holds, with no other change in between."""

        async def rewrite(files: Filesystem, path: str) -> None:
            old = None
            with contextlib.suppress(FileNotFoundError):
                old = await _read_whole(files, path)
            if must_have_read and old is not None:
                self._reads.check(path, old)
            await files.write(path, new := _bounded(change(old)))
            if must_have_read or old is None:
                self._reads.note(path, new)

        await self._on_files(path, rewrite, writes=True)

    async def stat(self, path: str) -> Entry:
        return await self._on_files(path, lambda files, path: files.stat(path))

    async def mkdir(self, path: str) -> None:
        await self._on_files(path, lambda files, path: files.mkdir(path), writes=True)

    async def delete(
        self, path: str, *, recursive: bool = False, must_have_read: bool = False
    ) -> None:
        async def delete(files: Filesystem, path: str) -> None:
            if path == ".":
                raise PermissionError("the workspace itself cannot be deleted")
            if must_have_read and (await files.stat(path)).type == "file":
                self._reads.check(path, await _read_whole(files, path))
            await files.delete(path, recursive)

        await self._on_files(path, delete, writes=True)

    async def list(self, path: str = ".") -> list[Entry]:
        entries = await self._on_files(path, lambda files, path: files.list(path))
        shown = (entry for entry in entries if entry.name not in (SEED_RECORD, SKILLS_FOLDER))
        return sorted(shown, key=lambda entry: entry.name)

    async def relative(self, path: str) -> str:
        """Returns `path` relative to the workspace's root."""

        async def relative(actor: SandboxActor) -> str:
            return _inside(actor, path)

        return await self._use(relative)

    async def _run[T](
        self, command: Command, approved: bool, run: Callable[[SandboxActor, Command], Awaitable[T]]
    ) -> T:
        if not self.spec.sandbox:
            message = f"workspace {self._id!r} has only files. Give it a `sandbox`."
            raise MastradError("no_sandbox", message)
        if not 0 < command.timeout <= MAX_TIMEOUT:
            message = f"timeout is in seconds: more than 0, and up to {MAX_TIMEOUT:g}."
            raise MastradError("invalid_params", message)
        if "\0" in command.text or len(command.text.encode()) > MAX_COMMAND:
            message = f"a command is up to {MAX_COMMAND} bytes, with no NUL. Put it in a file."
            raise MastradError("invalid_params", message)

        async def start(actor: SandboxActor) -> T:
            # The sandbox itself is asked, since its config may be newer than this run's tools.
            unisolated = getattr(actor.live.sandbox, "needs_approval", False)
            if unisolated and not (approved and self.lacks_isolation):
                raise MastradError("isolation_unavailable", _NO_ISOLATION)
            try:
                if self.bundles:
                    await actor.skills.sync(self.bundles)
            except providers.SandboxGone:
                raise
            except MastradError as error:  # not raised, or no command could run to fix the cause
                log.warning("%s", error)
            cwd = command.cwd and _inside(actor, command.cwd)
            return await run(actor, attrs.evolve(command, cwd=cwd))

        return await self._use(start)

    async def _on_files[T](
        self, path: str, work: Callable[[Filesystem, str], Awaitable[T]], *, writes: bool = False
    ) -> T:
        if writes and self.spec.read_only:
            raise MastradError("read_only", "this workspace is read-only.")

        async def attempt(actor: SandboxActor) -> T:
            try:
                relative = _inside(actor, path)
                if writes and relative.partition("/")[0] == SKILLS_FOLDER:
                    raise PermissionError("a skill's files are read-only")
                return await work(actor.live.files, relative)
            except OSError as error:
                code = _CODES.get(error.errno or _BY_CLASS.get(type(error), 0), "file_error")
                cause = scrub(error.strerror or str(error))
                raise RequestError(code, f"{path[:200]}: {cause}") from None

        async def guarded(actor: SandboxActor) -> T:
            async with actor.write_lock if writes else contextlib.nullcontext():
                return await actor.live.call("reach its files", FILE_TIMEOUT, attempt, actor)

        return await self._use(guarded)

    async def _use[T](self, work: Callable[[SandboxActor], Awaitable[T]]) -> T:
        async def prepared(actor: SandboxActor) -> T:
            if self._seeds:
                await actor.seed(self._seeds)
            if self._reads.reader:  # a client's call leaves the notice for the model
                self._notice = actor.notices.pop(actor.name, self._notice)
            return await work(actor)

        result: T = await self._in_sandbox(prepared)
        return result


def _inside(actor: SandboxActor, path: str) -> str:
    """Makes `path` relative to the root. An absolute one must be under the `working_directory`."""
    clean = posixpath.normpath(path)
    if clean.startswith("/"):
        root = getattr(actor.live.sandbox, "working_directory", None)
        clean = posixpath.relpath(clean, root) if root else ".."
    if "\0" in clean or clean.partition("/")[0] == "..":
        message = f"{path[:200]!r} is outside the workspace. Give a path relative to its root."
        raise RequestError("path_refused", message)
    return clean


async def _read_whole(files: Filesystem, path: str) -> bytes:
    return _bounded(await files.read(path, MAX_FILE + 1))


def _bounded(data: bytes) -> bytes:
    if len(data) > MAX_FILE:
        raise OSError(errno.EFBIG, f"larger than {MAX_FILE >> 20} MiB. Use a command on it.")
    return data
