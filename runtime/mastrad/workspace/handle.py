"""One end user's access to a workspace, which tools, clients and `RunContext.workspace` share."""

import contextlib
import errno
import hashlib
import heapq
import itertools
import logging
import operator
import posixpath
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Protocol

import attrs

from mastrad.actors.supervisor import remember
from mastrad.core.errors import MastradError
from mastrad.core.scrubber import scrub
from mastrad.tools.definition import Tool
from mastrad.workspace import providers
from mastrad.workspace.actor import Process, WorkspaceActor
from mastrad.workspace.bundles import Bundles, Seeds
from mastrad.workspace.catalog import LOCAL_SANDBOX
from mastrad.workspace.definition import WorkspaceSpec
from mastrad.workspace.live import FILE_TIMEOUT, RequestError
from mastrad.workspace.output import Command
from mastrad.workspace.providers import (
    MAX_ENTRIES,
    MAX_FILE,
    CommandResult,
    Entry,
    Filesystem,
    OnOutput,
)
from mastrad.workspace.seeds import SEED_RECORD
from mastrad.workspace.shares import Share
from mastrad.workspace.skill_files import SKILLS_FOLDER

log = logging.getLogger(__name__)

MAX_TIMEOUT = 3600.0
MAX_PATH = 4096
HASH_IN_THREAD = 2**18  # bytes
MAX_COMMAND = 100_000  # bytes; the kernel takes little more in one argument

_NO_ISOLATION = (
    "neither bubblewrap nor Landlock works here, so the command did not run. Install "
    'bubblewrap, or accept the risk with isolation = "none" in the sandbox\'s config.'
)
_CODES = {errno.ENOENT: "file_not_found", errno.EACCES: "path_refused"}
_BY_CLASS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


class Access(Protocol):
    """A handle's way to the actors that have its files and its sandbox."""

    async def files[T](self, work: Callable[[WorkspaceActor], Awaitable[T]]) -> T: ...
    async def sandbox[T](self, work: Callable[[WorkspaceActor], Awaitable[T]]) -> T: ...
    def process(self, pid: str) -> Process: ...
    def take_notice(self) -> str: ...


@attrs.frozen
class Reads:
    """What each file held when one thread or run last saw it, for `require_read_before_write`."""

    _digests: dict[tuple[str, ...], bytes]
    _sandbox: str
    reader: str
    """Empty for a client."""

    def note(self, path: str, digest: bytes) -> None:
        remember(self._digests, (self._sandbox, self.reader, path), digest)

    def check(self, path: str, digest: bytes) -> None:
        if (seen := self._digests.get((self._sandbox, self.reader, path))) != digest:
            fault = "has changed since you read it" if seen else "has not been read"
            raise RequestError("read_required", f"{path} {fault}. Call read_file on it first.")


@attrs.define
class WorkspaceHandle:
    _id: str
    spec: WorkspaceSpec
    temporary: bool
    _access: Access
    share: Share
    _seeds: Seeds | None
    _reads: Reads
    lacks_isolation: bool
    """The config expects isolation, and this machine has none."""
    bundles: Bundles | None
    """What commands may read, beside the workspace's own files."""
    tools: Mapping[str, Tool] = attrs.Factory(dict)

    def take_notice(self) -> str:
        """Returns, only once, the notice that the sandbox has been replaced."""
        return self._access.take_notice()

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
        return await self._run(request, approved, WorkspaceActor.execute)

    async def spawn(self, command: str, timeout: float, cwd: str | None, approved: bool) -> str:
        """Starts a command in the background, and returns its id."""
        return await self._run(Command(command, timeout, cwd), approved, WorkspaceActor.spawn)

    async def locate(self, bundle: str) -> str:
        """Returns the folder in which commands find one of `bundles`."""
        bundles = self.bundles
        assert bundles
        return await self._access.sandbox(lambda it: it.skills.locate(bundles, bundle, self.share))

    def process(self, pid: str) -> Process:
        """Finds a background command. It starts no sandbox, and waits for none."""
        return self._access.process(pid)

    async def read(self, path: str, *, mark_read: bool = False) -> bytes:
        """Reads a whole file. `mark_read` lets the read count for `require_read_before_write`."""

        async def read(files: Filesystem, path: str) -> bytes:
            data = await _read_whole(files, path)
            if mark_read:
                self._reads.note(path, await self._digest(data))
            return data

        return await self._on_files(path, read)

    async def write(self, path: str, content: str | bytes) -> None:
        data = content.encode() if isinstance(content, str) else content
        await self._on_files(path, lambda files, at: files.write(at, _bounded(data)), writes=True)

    async def rewrite(
        self, path: str, change: Callable[[bytes | None], Awaitable[bytes]], *, must_have_read: bool
    ) -> None:
        """Replaces a file by a function of what it holds, with no other change in between."""

        async def rewrite(files: Filesystem, path: str) -> None:
            old = None
            with contextlib.suppress(FileNotFoundError):
                old = await _read_whole(files, path)
            if must_have_read and old is not None:
                self._reads.check(path, await self._digest(old))
            await files.write(path, new := _bounded(await change(old)))
            if must_have_read or old is None:
                self._reads.note(path, await self._digest(new))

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
                self._reads.check(path, await self._digest(await _read_whole(files, path)))
            await files.delete(path, recursive)

        await self._on_files(path, delete, writes=True)

    async def list(self, path: str = ".") -> list[Entry]:
        """Lists a folder, by name."""

        async def scan(files: Filesystem, path: str) -> Sequence[Entry]:
            if len(entries := await files.list(path)) > MAX_ENTRIES:
                raise OSError(errno.EFBIG, f"more than {MAX_ENTRIES} entries. Use a command on it.")
            return entries

        return await self.share.collect(_sorted(await self._on_files(path, scan)))

    async def relative(self, path: str) -> str:
        """Returns `path` relative to the workspace's root."""

        async def relative(actor: WorkspaceActor) -> str:
            return _inside(actor, path)

        return await self._with_files(relative)

    async def _digest(self, data: bytes) -> bytes:
        if len(data) < HASH_IN_THREAD:
            return hashlib.sha256(data).digest()
        return (await self.share.in_thread(hashlib.sha256, data)).digest()

    async def _run[T](
        self,
        command: Command,
        approved: bool,
        run: Callable[[WorkspaceActor, Command], Awaitable[T]],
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

        async def start(actor: WorkspaceActor) -> T:
            if self._seeds and actor.workspace.sandbox == LOCAL_SANDBOX:
                await self._access.files(self._seed)
            else:
                await self._seed(actor)
            # The sandbox itself is asked, since its config may be newer than this run's tools.
            unisolated = getattr(actor.live.sandbox, "needs_approval", False)
            if unisolated and not (approved and self.lacks_isolation):
                raise MastradError("isolation_unavailable", _NO_ISOLATION)
            try:
                if self.bundles:
                    await actor.skills.sync(self.bundles, self.share)
            except providers.SandboxGone:
                raise
            except MastradError as error:  # not raised, or no command could run to fix the cause
                log.warning("%s", error)
            cwd = command.cwd and _inside(actor, command.cwd)
            return await run(actor, attrs.evolve(command, cwd=cwd))

        async with self.share.command():
            return await self._access.sandbox(start)

    async def _on_files[T](
        self, path: str, work: Callable[[Filesystem, str], Awaitable[T]], *, writes: bool = False
    ) -> T:
        if writes and self.spec.read_only:
            raise MastradError("read_only", "this workspace is read-only.")

        async def attempt(actor: WorkspaceActor) -> T:
            try:
                relative = _inside(actor, path)
                if writes and relative.partition("/")[0] == SKILLS_FOLDER:
                    raise PermissionError("a skill's files are read-only")
                return await work(actor.live.files, relative)
            except OSError as error:
                code = _CODES.get(error.errno or _BY_CLASS.get(type(error), 0), "file_error")
                cause = scrub(error.strerror or str(error))
                raise RequestError(code, f"{path[:200]}: {cause}") from None

        async def guarded(actor: WorkspaceActor) -> T:
            lock = actor.write_lock if writes else contextlib.nullcontext()
            async with lock, actor.file_operation(self.share):
                return await actor.live.call("reach its files", FILE_TIMEOUT, attempt, actor)

        return await self._with_files(guarded)

    async def _with_files[T](self, work: Callable[[WorkspaceActor], Awaitable[T]]) -> T:
        async def seeded(actor: WorkspaceActor) -> T:
            await self._seed(actor)
            return await work(actor)

        return await self._access.files(seeded)

    async def _seed(self, actor: WorkspaceActor) -> None:
        if self._seeds:
            await actor.seed(self._seeds, self.share)


def _inside(actor: WorkspaceActor, path: str) -> str:
    """Makes `path` relative to the root. An absolute one must be under the `working_directory`."""
    if len(path) > MAX_PATH:
        message = f"a path has up to {MAX_PATH} characters. Use fewer folders, or shorter names."
        raise RequestError("path_refused", message)
    clean = posixpath.normpath(path)
    if clean.startswith("/"):
        root = actor.live.working_directory
        clean = posixpath.relpath(clean, root) if root else ".."
    if "\0" in clean or clean.partition("/")[0] == "..":
        message = f"{path[:200]!r} is outside the workspace. Give a path relative to its root."
        raise RequestError("path_refused", message)
    return clean


def _sorted(entries: Sequence[Entry]) -> Iterator[Entry | None]:
    """Sorts in short steps, and leaves out mastrad's own files."""
    name, runs = operator.attrgetter("name"), []
    for some in itertools.batched(entries, 2000, strict=False):
        runs.append(sorted(some, key=name))
        yield None
    for entry in heapq.merge(*runs, key=name):
        if entry.name not in (SEED_RECORD, SKILLS_FOLDER):
            yield entry


async def _read_whole(files: Filesystem, path: str) -> bytes:
    return _bounded(await files.read(path, MAX_FILE + 1))


def _bounded(data: bytes) -> bytes:
    if len(data) > MAX_FILE:
        raise OSError(errno.EFBIG, f"larger than {MAX_FILE >> 20} MiB. Use a command on it.")
    return data
