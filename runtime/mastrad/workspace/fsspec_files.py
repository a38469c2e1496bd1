"""Files on any store that fsspec knows."""

import contextlib
import datetime
import errno
import os
import posixpath
from collections.abc import Callable, Sequence
from typing import Any

import fsspec
import trio

from mastrad.workspace.local.folders import make_private
from mastrad.workspace.providers import Config, Entry, os_error

THREADS = 64  # of its own, so that a store that hangs takes none that others need
KEEP = ".mastra-keep"  # an object store has no empty folders

_OBJECT_STORES = {"s3", "gs", "gcs", "abfs", "memory"}  # where one upload is atomic


class FsspecFilesystem:
    def __init__(self, config: Config) -> None:
        options = {**config["options"], "skip_instance_cache": True}
        self._store, root = fsspec.core.url_to_fs(config["url"], **options)
        self._root = posixpath.join(root, config.tenant)
        if config.tenant:
            make_private(config.folder)  # which tells the eraser that this tenant may have files
        self._threads = trio.CapacityLimiter(THREADS)
        names = self._store.protocol
        self._flat = not _OBJECT_STORES.isdisjoint([names] if isinstance(names, str) else names)

    async def read(self, path: str, limit: int) -> bytes:
        def read(full: str) -> bytes:
            if (entry := self._stat(full)).type == "directory":
                raise os_error(errno.EISDIR)
            end = min(limit, entry.size)
            return self._store.cat_file(full, start=0, end=end) if end else b""

        return await self._at(path, read)

    async def write(self, path: str, data: bytes, executable: bool = False) -> None:
        def write(full: str) -> None:
            if full == self._full(".") or self._store.isdir(full):
                raise os_error(errno.EISDIR)
            if self._flat:
                self._store.pipe_file(full, data)
            else:
                self._store.makedirs(folder := posixpath.dirname(full), exist_ok=True)
                self._store.pipe_file(temporary := f"{folder}/.mastra-{os.urandom(6).hex()}", data)
                self._store.mv(temporary, full)

        await self._at(path, write)

    async def stat(self, path: str) -> Entry:
        return await self._at(path, self._stat)

    async def list(self, path: str) -> Sequence[Entry]:
        def scan(full: str) -> Sequence[Entry]:
            if self._stat(full).type != "directory":
                raise os_error(errno.ENOTDIR)
            return [entry for entry in map(_entry, self._children(full)) if entry.name != KEEP]

        return await self._at(path, scan)

    async def mkdir(self, path: str) -> None:
        if self._flat:
            await self.write(f"{path}/{KEEP}", b"")
        else:
            await self._at(path, lambda full: self._store.makedirs(full, exist_ok=True))

    async def delete(self, path: str, recursive: bool) -> None:
        # fsspec's own `rm` would take `*` in a name as a pattern.
        def remove(full: str) -> None:
            if self._stat(full).type != "directory":
                self._store.rm_file(full)
                return
            folders = [full]
            for folder in folders:
                children = [_entry(info) for info in self._children(folder)]
                if not recursive and any(child.name != KEEP for child in children):
                    raise os_error(errno.ENOTEMPTY)
                for child in children:
                    remove = folders.append if child.type == "directory" else self._store.rm_file
                    remove(f"{folder}/{child.name}")
            for folder in () if self._flat else reversed(folders):
                self._store.rmdir(folder)

        await self._at(path, remove)

    def _full(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._root, path))

    def _stat(self, full: str) -> Entry:
        if full == self._full("."):  # a new tenant's root does not exist yet
            return Entry(".", "directory")
        try:
            return _entry(self._store.info(full))
        except FileNotFoundError:
            raise os_error(errno.ENOENT) from None

    def _children(self, full: str) -> Sequence[dict[str, Any]]:
        with contextlib.suppress(FileNotFoundError):
            return [i for i in self._store.ls(full, detail=True) if i["name"].rstrip("/") != full]
        return []

    async def _at[T](self, path: str, work: Callable[[str], T]) -> T:
        def run() -> T:
            self._store.invalidate_cache()  # others may write to the store too
            return work(self._full(path))

        return await trio.to_thread.run_sync(run, abandon_on_cancel=True, limiter=self._threads)


def _entry(info: dict[str, Any]) -> Entry:
    name = posixpath.basename(info["name"].rstrip("/"))
    when = info.get("mtime") or info.get("LastModified")
    when = when.timestamp() if isinstance(when, datetime.datetime) else when
    when = when if isinstance(when, float) else None
    if info.get("islink") or info["type"] == "link":
        return Entry(name, "link", info["size"] or 0, when)
    if info["type"] == "directory":
        return Entry(name, "directory", 0, when)
    return Entry(name, "file", info["size"] or 0, when)
