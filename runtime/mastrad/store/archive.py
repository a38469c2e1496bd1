"""Writes folders to a tar stream, and extracts them, trusting neither the files nor the archive.

Each name is opened from its folder's descriptor and no link is followed, so swapping a folder for
a link leads nowhere else. `tarfile`'s own `add` and `extract` go by path, and fill in holes.
"""

import contextlib
import errno
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterator

import attrs

MAX_DEPTH = 200  # each level holds a descriptor, and macOS allows 256 by default

_CHUNK = 2**20
_MAX_LINK = 1000  # bytes in the path that a hard link names, which the kernel must take whole
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


@attrs.frozen
class Writer:
    _write: Callable[[bytes], object]
    _warn: Callable[[str, str], None]
    """Is given the path of what could not be copied whole, and why."""
    _hard_links: dict[tuple[int, ...], str] = attrs.Factory(dict)

    def add(self, folder: int, name: str, path: str) -> None:
        """Adds the entry `name` of the open `folder`, and all under it, as `path`."""
        member = tarfile.TarInfo(path)
        with contextlib.ExitStack() as opened:
            try:
                found = os.lstat(name, dir_fd=folder)
                if stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode):
                    opened.callback(os.close, fd := os.open(name, _READ, dir_fd=folder))
                    found = os.fstat(fd)  # it may have been replaced
                children = []
                if stat.S_ISLNK(found.st_mode):
                    member.type, member.linkname = tarfile.SYMTYPE, os.readlink(name, dir_fd=folder)
                elif stat.S_ISDIR(found.st_mode):
                    if path.count("/") >= MAX_DEPTH:
                        raise OSError(0, f"it is more than {MAX_DEPTH} folders deep")
                    member.type, children = tarfile.DIRTYPE, sorted(os.listdir(fd))  # noqa: PTH208
                elif not stat.S_ISREG(found.st_mode):
                    raise OSError(0, "it is a pipe, a socket or a device")
            except OSError as error:
                self._warn(path, f"skipped: {error.strerror}")
                return
            member.mode, member.mtime = stat.S_IMODE(found.st_mode), int(found.st_mtime)
            if member.isfile():
                self._add_file(member, fd, found)
            else:
                self._write(member.tobuf())
            for child in children:
                self.add(fd, child, f"{path}/{child}")

    def finish(self) -> None:
        self._write(bytes(2 * tarfile.BLOCKSIZE))

    def _add_file(self, member: tarfile.TarInfo, fd: int, found: os.stat_result) -> None:
        if found.st_nlink > 1 and len(os.fsencode(member.name)) < _MAX_LINK:
            key = found.st_dev, found.st_ino, found.st_ctime_ns  # an inode's number is used again
            if (first := self._hard_links.setdefault(key, member.name)) != member.name:
                member.type, member.linkname = tarfile.LNKTYPE, first
                self._write(member.tobuf())
                return
        extents = list(_extents(fd, found.st_size))
        member.size = sum(size for _, size in extents)
        if member.size < found.st_size:  # GNU's sparse format 0.1, which tar and `tarfile` read
            extents.append((found.st_size, 0))
            member.pax_headers = {
                "GNU.sparse.size": str(found.st_size),
                "GNU.sparse.numblocks": str(len(extents)),
                "GNU.sparse.map": ",".join(f"{start},{size}" for start, size in extents),
            }
        self._write(member.tobuf())
        for offset, size in _chunks(extents):
            self._write(os.pread(fd, size, offset).ljust(size, b"\0"))  # the header has the size
        self._write(bytes(-member.size % tarfile.BLOCKSIZE))
        now = os.fstat(fd)
        if (now.st_size, now.st_mtime_ns) != (found.st_size, found.st_mtime_ns):
            self._warn(member.name, "it changed while it was read, so its copy may be incomplete")


def extract(tar: tarfile.TarFile, stream: io.BufferedIOBase, root: int) -> None:
    """Extracts the rest of `tar`, which reads `stream`, into the empty folder `root`.

    An entry can go only into a folder that this call has made. Any other raises `TarError`.
    """
    folders = [("", root, tarfile.TarInfo())]  # the open ones, from the root down
    files = set()
    try:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
            name = member.name.rpartition("/")[2]
            while len(folders) > 1 and folders[-1][0] + name != member.name:
                _close(*folders.pop()[1:])
            prefix, parent, _ = folders[-1]
            if prefix + name != member.name or name in ("", ".", "..") or folders[MAX_DEPTH + 1 :]:
                raise tarfile.TarError(f"{member.name[:200]!r} is not in a folder of the archive")
            if member.isdir():
                os.mkdir(name, 0o700, dir_fd=parent)
                folders.append((f"{member.name}/", os.open(name, _READ, dir_fd=parent), member))
            elif member.isfile():
                _extract_file(member, stream, name, parent)
                files.add(member.name)
            elif member.issym() and prefix:
                os.symlink(member.linkname, name, dir_fd=parent)
            elif member.islnk() and member.linkname in files and "/" in member.linkname and prefix:
                os.link(member.linkname, name, src_dir_fd=root, dst_dir_fd=parent)
            else:
                raise tarfile.TarError(f"{member.name[:200]!r} is of a kind that no backup holds")
    finally:
        for _, fd, folder in folders[1:]:
            _close(fd, folder)


def _extract_file(member: tarfile.TarInfo, stream: io.BufferedIOBase, name: str, at: int) -> None:
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=at)
    try:
        with open(fd, "wb", closefd=False) as file:
            for offset, size in _chunks(member.sparse or [(0, member.size)]):  # type: ignore[arg-type]
                if len(data := stream.read(size)) < size:
                    raise EOFError("it ends in the middle of a file")
                file.seek(offset)
                file.write(data)
            file.truncate(int(member.pax_headers.get("GNU.sparse.size", member.size)))
    finally:
        _close(fd, member)


def _close(fd: int, member: tarfile.TarInfo) -> None:
    """Sets the mode and the time last, since writing needs the one and changes the other."""
    try:
        os.fchmod(fd, member.mode & 0o1777)  # no set-user-id program is made
        os.utime(fd, (member.mtime, member.mtime))
    finally:
        os.close(fd)


def _extents(fd: int, size: int) -> Iterator[tuple[int, int]]:
    """Yields the start and length of each part of a file that is not a hole."""
    end = 0
    try:
        while (start := os.lseek(fd, end, os.SEEK_DATA)) < size:
            end = min(os.lseek(fd, start, os.SEEK_HOLE), size)
            yield start, end - start
    except OSError as error:
        if error.errno != errno.ENXIO:  # which says that no data follows
            yield end, size - end


def _chunks(extents: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, size in extents:
        for done in range(0, size, _CHUNK):
            yield start + done, min(_CHUNK, size - done)
