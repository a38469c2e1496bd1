"""A folder on this machine, which no path or link leads out of.

A path is walked one name at a time from open folders, and the kernel never follows a link for us,
so a command that swaps a folder for a link finds no gap between the check and the use.
"""

import contextlib
import errno
import itertools
import math
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

import attrs
import trio

from mastrad.actors.fair import FairLimiter
from mastrad.core.errors import MastradError
from mastrad.workspace.local import tree
from mastrad.workspace.local.folders import make_private
from mastrad.workspace.local.isolation import MOUNT_POINT, readable
from mastrad.workspace.local.quota import Quota
from mastrad.workspace.local.records import open_quota
from mastrad.workspace.providers import MAX_ENTRIES, Config, Entry, os_error

MAX_LINKS = 40
THREADS = 16

_threads = trio.lowlevel.RunVar[tuple[FairLimiter, trio.CapacityLimiter] | None]("files", None)


async def run_in_thread[T](owner: str, work: Callable[[], T]) -> T:
    """Runs `work` on one of the threads that end users share for their files."""
    if not (limiters := _threads.get()):
        _threads.set(limiters := (FairLimiter(THREADS), trio.CapacityLimiter(THREADS)))
    async with limiters[0].hold(owner):
        return await trio.to_thread.run_sync(work, limiter=limiters[1])


@attrs.frozen
class LocalFilesystem:
    root: Path
    owner: str
    quota: Quota
    mount_point: str = ""
    """Where commands see the root, if that is elsewhere. Their absolute links start with it."""

    @classmethod
    def of(cls, config: Config) -> Self:
        """Makes the folder if need be. It blocks, so call it in a thread."""
        root = _make_root(config)
        mount_point = MOUNT_POINT if config.get("isolation") in ("auto", "bwrap") else ""
        return cls(root, config.owner, open_quota(config, root), mount_point)

    async def read(self, path: str, limit: int) -> bytes:
        def read(folder: int, name: str) -> bytes:
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                _require_file(os.fstat(fd).st_mode)
                with open(fd, "rb", closefd=False) as file:
                    return file.read(limit)
            finally:
                os.close(fd)

        return await self._at(path, read)

    async def write(self, path: str, data: bytes, executable: bool = False) -> None:
        def write(folder: int, name: str) -> None:
            mode, old_size = 0o755 if executable else 0o644, 0
            with contextlib.suppress(FileNotFoundError):
                old = os.lstat(name, dir_fd=folder)
                _require_file(mode := old.st_mode)
                old_size = tree.size_of(old) if old.st_nlink == 1 else tree.BLOCK
            size = (math.ceil(len(data) / tree.BLOCK) or 1) * tree.BLOCK
            (self.quota.require if size > old_size else self.quota.add)(
                size - old_size, 0 if old_size else 1
            )
            temporary = f".mastra-{os.urandom(6).hex()}"
            fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                with open(fd, "wb") as file:
                    os.fchmod(fd, mode & 0o777)
                    file.write(data)
                    file.flush()
                    os.fsync(fd)
                os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(temporary, dir_fd=folder)
                raise

        await self._at(path, write, create=True)

    async def stat(self, path: str) -> Entry:
        return attrs.evolve(await self._at(path, _entry), name=PurePosixPath(path).name or ".")

    async def list(self, path: str) -> Sequence[Entry]:
        def scan(folder: int, name: str) -> Sequence[Entry]:
            fd, entries = os.open(name, tree.FOLDER, dir_fd=folder), []
            try:
                with os.scandir(fd) as found:  # the caller refuses more
                    names = [each.name for each in itertools.islice(found, MAX_ENTRIES + 1)]
                for each in names:
                    with contextlib.suppress(FileNotFoundError):
                        entries.append(_entry(fd, each))
            finally:
                os.close(fd)
            return entries

        return await self._at(path, scan)

    async def mkdir(self, path: str) -> None:
        await self._at(f"{path}/.", lambda folder, name: None, create=True)

    async def delete(self, path: str, recursive: bool) -> None:
        def delete(folder: int, name: str) -> None:
            if not recursive and _entry(folder, name).type == "directory":
                os.rmdir(name, dir_fd=folder)
                self.quota.add(-tree.BLOCK, -1)
                return
            size = files = 0
            try:
                with contextlib.closing(tree.remove(".", name, folder)) as steps:
                    for freed in steps:
                        size, files = size + freed, files + 1
                        trio.from_thread.check_cancelled()
            finally:
                self.quota.add(-size, -files)

        await self._at(path, delete, follow=False)

    async def _at[T](
        self, path: str, work: Callable[[int, str], T], create: bool = False, follow: bool = True
    ) -> T:
        return await run_in_thread(self.owner, lambda: self._walk(path, work, create, follow))

    def _walk[T](self, path: str, work: Callable[[int, str], T], create: bool, follow: bool) -> T:
        """Calls `work` with the open folder that holds the path's last name, and that name."""
        names, links, missing = path.split("/")[::-1], 0, 0
        with tree.Cursor(self.root) as cursor:
            while True:
                trio.from_thread.check_cancelled()
                name = names.pop() or "."
                if name == "..":
                    if not cursor.depth:
                        raise _outside()
                    cursor.up()
                    names.append(".")
                elif (names or follow) and (target := _link_target(cursor.fd, name)):
                    if (links := links + 1) > MAX_LINKS:
                        raise os_error(errno.ELOOP)
                    if target.startswith("/"):
                        target = "../" * cursor.depth + self._from_root(target)
                    names += target.split("/")[::-1]
                elif not names:
                    return work(cursor.fd, name)
                elif name != ".":
                    if create and not os.access(name, os.F_OK, dir_fd=cursor.fd):
                        if not missing:  # all at once, so that a refusal leaves none behind
                            missing = len(names)
                            self.quota.require(missing * tree.BLOCK, missing)
                        missing -= 1
                        with contextlib.suppress(FileExistsError):
                            os.mkdir(name, dir_fd=cursor.fd)
                    cursor.down(name)

    def _from_root(self, target: str) -> str:
        for root in filter(None, (self.mount_point, str(self.root))):
            with contextlib.suppress(ValueError):
                return str(PurePosixPath(target).relative_to(root))
        raise _outside()


def _make_root(config: Config) -> Path:
    if config.temporary or "base_path" not in config:
        return make_private(config.folder / "files").resolve()
    base = (config.private[0] / Path(config["base_path"]).expanduser()).resolve()
    root, state = (path.resolve() for path in config.private)
    if root.is_relative_to(base) or state.is_relative_to(base) or base.is_relative_to(state):
        message = f"{base} holds the project's keys or state. Choose another `base_path`."
        raise MastradError("invalid_config", message)
    if not config.read_only and any(map(base.is_relative_to, readable(config.private))):
        message = f"every sandbox can read {base}, which is among the system's programs."
        raise MastradError("invalid_config", f"{message} Choose another `base_path`.")
    if config.read_only and not base.is_dir():
        raise MastradError("invalid_config", f"{base} is not a folder. Correct `base_path`.")
    return make_private(base / config.tenant)


def _outside() -> OSError:
    return PermissionError(errno.EACCES, "it leads outside the workspace")


def _link_target(folder: int, name: str) -> str | None:
    try:
        return os.readlink(name, dir_fd=folder)
    except OSError:
        return None


def _require_file(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise os_error(errno.EISDIR)
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "not a regular file")


def _entry(folder: int, name: str) -> Entry:
    found = os.lstat(name, dir_fd=folder)
    if stat.S_ISREG(found.st_mode):
        return Entry(name, "file", found.st_size, found.st_mtime)
    if stat.S_ISDIR(found.st_mode):
        return Entry(name, "directory", 0, found.st_mtime)
    return Entry(name, "link" if stat.S_ISLNK(found.st_mode) else "other", 0, found.st_mtime)
