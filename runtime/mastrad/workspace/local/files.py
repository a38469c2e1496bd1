"""A folder on this machine, which no path or link leads out of.

A path is walked one name at a time from open folders, and the kernel never follows a link for us,
so a command that swaps a folder for a link finds no gap between the check and the use.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Self

import attrs
import trio

from mastrad.core.errors import MastradError
from mastrad.workspace.local.folders import make_private
from mastrad.workspace.local.isolation import readable
from mastrad.workspace.providers import Config, Entry, os_error

MAX_LINKS = 40

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@attrs.frozen
class LocalFilesystem:
    root: Path
    mount_point: str = ""
    """Where commands see the root, if that is elsewhere. Their absolute links start with it."""

    @classmethod
    def of(cls, config: Config) -> Self:
        if config.temporary or "base_path" not in config:
            return cls(make_private(config.folder / "files").resolve())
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
        return cls(make_private(base / config.tenant))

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
            mode = 0o755 if executable else 0o644
            with contextlib.suppress(FileNotFoundError):
                _require_file(mode := os.lstat(name, dir_fd=folder).st_mode)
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
            fd, entries = os.open(name, _FOLDER, dir_fd=folder), []
            try:
                for each in os.listdir(fd):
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
            if _entry(folder, name).type != "directory":
                os.unlink(name, dir_fd=folder)
            else:
                (shutil.rmtree if recursive else os.rmdir)(name, dir_fd=folder)

        await self._at(path, delete, follow=False)

    async def _at[T](
        self, path: str, work: Callable[[int, str], T], create: bool = False, follow: bool = True
    ) -> T:
        return await trio.to_thread.run_sync(self._walk, path, work, create, follow)

    def _walk[T](self, path: str, work: Callable[[int, str], T], create: bool, follow: bool) -> T:
        """Calls `work` with the open folder that holds the path's last name, and that name."""
        folders, names, links = [os.open(self.root, _FOLDER)], path.split("/")[::-1], 0
        try:
            while True:
                name = names.pop() or "."
                if name == "..":
                    if len(folders) == 1:
                        raise _outside()
                    os.close(folders.pop())
                    names.append(".")
                elif (names or follow) and (target := _link_target(folders[-1], name)):
                    if (links := links + 1) > MAX_LINKS:
                        raise os_error(errno.ELOOP)
                    if target.startswith("/"):
                        target = "../" * (len(folders) - 1) + self._from_root(target)
                    names += target.split("/")[::-1]
                elif not names:
                    return work(folders[-1], name)
                elif name != ".":
                    if create:
                        with contextlib.suppress(FileExistsError):
                            os.mkdir(name, dir_fd=folders[-1])
                    folders.append(os.open(name, _FOLDER, dir_fd=folders[-1]))
        finally:
            for folder in folders:
                os.close(folder)

    def _from_root(self, target: str) -> str:
        for root in filter(None, (self.mount_point, str(self.root))):
            with contextlib.suppress(ValueError):
                return str(PurePosixPath(target).relative_to(root))
        raise _outside()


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
