"""One end user's way into a workspace: what tools, clients and `RunContext.workspace` all use."""

import contextlib
import errno
import functools
import logging
import posixpath
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import attrs

from mastrad.core.errors import MastradError
from mastrad.tools.definition import Tool
from mastrad.workspace.actor import Command, Process, SandboxActor
from mastrad.workspace.bundles import Bundles
from mastrad.workspace.definition import WorkspaceSpec
from mastrad.workspace.guard import Refusal
from mastrad.workspace.pool import Pool, SandboxKey
from mastrad.workspace.providers import (
    DEFAULT_TIMEOUT,
    MAX_FILE,
    CommandResult,
    Entry,
    Filesystem,
    OnOutput,
    SandboxGone,
)
from mastrad.workspace.reads import Reads
from mastrad.workspace.seeds import LEDGER, Seeds, copy_seeds
from mastrad.workspace.skill_files import FOLDER

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_TIMEOUT = 3600.0
MAX_COMMAND = 100_000  # bytes; the kernel takes little more in one argument
FILE_TIMEOUT = 120.0

_CODES = {errno.ENOENT: "file_not_found", errno.EACCES: "path_refused"}
_BY_CLASS = {FileNotFoundError: errno.ENOENT, PermissionError: errno.EACCES}


@attrs.define
class WorkspaceHandle:
    _pool: Pool
    _seat: SandboxKey
    _seeds: Seeds | None
    _reads: Reads
    _reader: str
    lacks_isolation: bool
    """The config expects isolation, and this machine has none to give."""
    bundles: Bundles | None
    """What commands may read, beside the workspace's own files."""
    _notice: str = ""

    @property
    def spec(self) -> WorkspaceSpec:
        return self._seat.recipe.spec

    @property
    def tools(self) -> Mapping[str, Tool]:
        from mastrad.workspace.tools import toolbox

        spec = self.spec
        return toolbox(spec.tools, bool(spec.sandbox), spec.read_only, self.lacks_isolation)

    def take_notice(self) -> str:
        """Says, once, that the sandbox has been replaced."""
        notice, self._notice = self._notice, ""
        return notice

    async def execute(
        self,
        command: str,
        *,
        timeout: float = DEFAULT_TIMEOUT,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        on_output: OnOutput = lambda text: None,
        approved: bool = False,
    ) -> CommandResult:
        """`approved` says that a person has agreed to it, which counts where nothing isolates."""
        self._check(command, timeout)

        async def run(actor: SandboxActor) -> CommandResult:
            self._check_isolation(actor, approved)
            await self._lend_if_possible(actor)
            order = Command(command, timeout, cwd and _inside(actor, cwd), env or {})
            return await actor.execute(order, on_output)

        return await self._use(run)

    async def spawn(self, command: str, timeout: float, cwd: str | None, approved: bool) -> str:
        """Starts a command in the background, and returns its id."""
        self._check(command, timeout)

        async def start(actor: SandboxActor) -> str:
            self._check_isolation(actor, approved)
            await self._lend_if_possible(actor)
            # Finds out now if the sandbox is gone, while the command can still go to a new one.
            await actor.execute(Command("true", DEFAULT_TIMEOUT, None, {}), lambda text: None)
            return actor.spawn(Command(command, timeout, cwd and _inside(actor, cwd), {}))

        return await self._use(start)

    async def locate(self, bundle: str) -> str:
        """The folder in which commands find one of `bundles`."""

        async def locate(actor: SandboxActor) -> str:
            assert self.bundles
            await actor.lender.lend(self.bundles)
            return actor.lender.locate(self.bundles.owner, bundle)

        return await self._use(locate)

    async def process(self, pid: str) -> Process:
        async def find(actor: SandboxActor) -> Process:
            if pid not in actor.processes:
                known = ", ".join(actor.processes) or "none"
                raise Refusal("process_not_found", f"there is no process {pid}. Known: {known}.")
            return actor.processes[pid]

        return await self._use(find)

    async def read(self, path: str, *, remember: bool = False) -> bytes:
        """`remember` lets the read count for `require_read_before_write`."""

        async def read(files: Filesystem, path: str) -> bytes:
            data = await _read_whole(files, path)
            if remember:
                self._reads.note(self._key(path), data)
            return data

        return await self._on_files(path, read)

    async def write(self, path: str, content: str | bytes) -> None:
        data = content.encode() if isinstance(content, str) else content
        await self._change(path, lambda files, path: _write_whole(files, path, data))

    async def rewrite(
        self, path: str, change: Callable[[bytes | None], bytes], *, must_have_read: bool
    ) -> None:
        """Replaces a file by a function of what it holds, with no other change in between."""

        async def rewrite(files: Filesystem, path: str) -> None:
            old = None
            with contextlib.suppress(FileNotFoundError):
                old = await _read_whole(files, path)
            if must_have_read and old is not None:
                self._reads.check(self._key(path), old)
            await _write_whole(files, path, new := change(old))
            if must_have_read or old is None:
                self._reads.note(self._key(path), new)

        await self._change(path, rewrite)

    async def stat(self, path: str) -> Entry:
        return await self._on_files(path, lambda files, path: files.stat(path))

    async def mkdir(self, path: str) -> None:
        await self._change(path, lambda files, path: files.mkdir(path))

    async def delete(
        self, path: str, *, recursive: bool = False, must_have_read: bool = False
    ) -> None:
        async def delete(files: Filesystem, path: str) -> None:
            if path == ".":
                raise PermissionError("the workspace itself cannot be deleted")
            if must_have_read and (await files.stat(path)).type == "file":
                self._reads.check(self._key(path), await _read_whole(files, path))
            await files.delete(path, recursive)

        await self._change(path, delete)

    async def list(self, path: str = ".") -> list[Entry]:
        entries = await self._on_files(path, lambda files, path: files.list(path))
        shown = (entry for entry in entries if entry.name not in (LEDGER, FOLDER))
        return sorted(shown, key=lambda entry: entry.name)

    async def relative(self, path: str) -> str:
        """`path`, from the workspace's root."""

        async def relate(files: Filesystem, path: str) -> str:
            return path

        return await self._on_files(path, relate)

    def _key(self, path: str) -> tuple[str, ...]:
        return self._seat.name, self._reader, path

    def _check(self, command: str, timeout: float) -> None:
        if not self.spec.sandbox:
            message = f"workspace {self._seat.recipe.id!r} has only files. Give it a `sandbox`."
            raise MastradError("no_sandbox", message)
        if not 0 < timeout <= MAX_TIMEOUT:
            message = f"timeout is in seconds: more than 0, and up to {MAX_TIMEOUT:g}."
            raise MastradError("invalid_params", message)
        if "\0" in command or len(command.encode()) > MAX_COMMAND:
            message = f"a command is up to {MAX_COMMAND} bytes, with no NUL. Put it in a file."
            raise MastradError("invalid_params", message)

    def _check_isolation(self, actor: SandboxActor, approved: bool) -> None:
        # The sandbox itself is asked, since its config may be newer than this run's tools.
        exposed = getattr(actor.live.sandbox, "needs_approval", False)
        if exposed and not (approved and self.lacks_isolation):
            raise MastradError(
                "isolation_unavailable",
                "neither bubblewrap nor Landlock works here, so the command did not run. Install "
                'bubblewrap, or accept the risk with isolation = "none" in the sandbox\'s config.',
            )

    async def _lend_if_possible(self, actor: SandboxActor) -> None:
        try:
            if self.bundles:
                await actor.lender.lend(self.bundles)
        except SandboxGone:
            raise
        except MastradError as error:  # which must not lock out the command that would mend it
            log.warning("%s", error)

    async def _change(self, path: str, work: Callable[[Filesystem, str], Awaitable[None]]) -> None:
        if self.spec.read_only:
            raise MastradError("read_only", "this workspace is read-only.")

        async def change(files: Filesystem, path: str) -> None:
            if path.partition("/")[0] == FOLDER:
                raise PermissionError("a skill's files are read-only")
            await work(files, path)

        await self._on_files(path, change, exclusive=True)

    async def _on_files(
        self, path: str, work: Callable[[Filesystem, str], Awaitable[T]], exclusive: bool = False
    ) -> T:
        async def attempt(actor: SandboxActor) -> T:
            try:
                return await work(actor.live.files, _inside(actor, path))
            except OSError as error:
                code = _CODES.get(error.errno or _BY_CLASS.get(type(error), 0), "file_error")
                cause = actor.live.guard.scrub(error.strerror or str(error))
                raise Refusal(code, f"{path[:200]}: {cause}") from None

        async def guarded(actor: SandboxActor) -> T:
            async with actor.changing if exclusive else contextlib.nullcontext():
                call = functools.partial(attempt, actor)
                return await actor.live.guard.call("reach its files", FILE_TIMEOUT, call)

        return await self._use(guarded)

    async def _use(self, work: Callable[[SandboxActor], Awaitable[T]]) -> T:
        async def prepared(actor: SandboxActor) -> T:
            if (seeds := self._seeds) and seeds not in actor.planted:
                async with actor.changing:
                    if seeds not in actor.planted:
                        copy = functools.partial(copy_seeds, seeds, actor.live.files)
                        await actor.live.guard.call("take the seeds", FILE_TIMEOUT, copy)
                        actor.planted.add(seeds)
            if actor.notice and self._reader:  # a client's call leaves it for the model
                self._notice, actor.notice = actor.notice, ""
            return await work(actor)

        return await self._pool.use(self._seat, prepared)


def _inside(actor: SandboxActor, path: str) -> str:
    """`path` as a filesystem takes it. An absolute one may start as `pwd` does in a command."""
    clean = posixpath.normpath(path)
    if clean.startswith("/"):
        root = getattr(actor.live.sandbox, "working_directory", None)
        clean = posixpath.relpath(clean, root) if root else ".."
    if "\0" in clean or clean.partition("/")[0] == "..":
        message = f"{path[:200]!r} is outside the workspace. Give a path relative to its root."
        raise Refusal("path_refused", message)
    return clean


async def _read_whole(files: Filesystem, path: str) -> bytes:
    return _within_limit(await files.read(path, MAX_FILE + 1))


async def _write_whole(files: Filesystem, path: str, data: bytes) -> None:
    await files.write(path, _within_limit(data))


def _within_limit(data: bytes) -> bytes:
    if len(data) > MAX_FILE:
        raise OSError(errno.EFBIG, f"larger than {MAX_FILE >> 20} MiB. Use a command on it.")
    return data
