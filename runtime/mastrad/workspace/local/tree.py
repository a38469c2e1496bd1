"""Measures and removes trees of any depth, with no recursion and a few descriptors.

Commands may change a tree meanwhile, so no link is followed. The exec server imports this too.
"""

import errno
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator, Iterator

BLOCK = 4096  # the least that a name counts for, so that empty files are not free
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

_UNREAD = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY  # needs no right to list


class Cursor:
    """An open folder that moves down and up a tree, and never above where it began."""

    def __init__(self, path: str | os.PathLike[str], dir_fd: int | None = None) -> None:
        self.fd = os.open(path, _UNREAD, dir_fd=dir_fd)
        self._parents: list[int] = []

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    @property
    def depth(self) -> int:
        return len(self._parents)

    def down(self, name: str) -> None:
        parent = os.fstat(self.fd).st_ino
        self._move(name, FOLDER)
        self._parents.append(parent)

    def up(self) -> None:
        self._move("..", _UNREAD)
        if os.fstat(self.fd).st_ino != self._parents.pop():
            raise OSError(errno.ESTALE, "a folder was moved meanwhile. Try again.")

    def _move(self, name: str, flags: int) -> None:
        old, self.fd = self.fd, os.open(name, flags, dir_fd=self.fd)
        os.close(old)


def size_of(found: os.stat_result) -> int:
    return max(found.st_blocks * 512, BLOCK)


def sizes(path: str) -> Iterator[int]:
    """Yields the disk space of everything in a folder. A file with many names counts once."""
    linked = set()
    with Cursor(os.path.dirname(path)) as cursor:
        for _, found in _walk(cursor, os.path.basename(path), stat.S_IRUSR | stat.S_IXUSR):
            if cursor.depth:
                yield BLOCK if found.st_ino in linked else size_of(found)
            if found.st_nlink > 1 and stat.S_ISREG(found.st_mode):
                linked.add(found.st_ino)


def remove(parent: str, name: str, dir_fd: int | None = None) -> Generator[int]:
    """Removes all that it can, yielding the space that each entry frees. Then raises any error."""
    failure = None
    with Cursor(parent, dir_fd) as cursor:
        for each, found in _walk(cursor, name, stat.S_IRWXU):
            is_folder = stat.S_ISDIR(found.st_mode)
            try:
                (os.rmdir if is_folder else os.unlink)(each, dir_fd=cursor.fd)
            except OSError as error:
                if error.errno != errno.ENOENT:
                    failure = failure or error
                yield 0
            else:
                yield size_of(found) if is_folder or found.st_nlink == 1 else BLOCK
    if failure:
        raise failure


def _walk(cursor: Cursor, name: str, access: int) -> Iterator[tuple[str, os.stat_result]]:
    """Yields `name` and all under it, children first, with the cursor in each one's folder.

    A folder that lacks the permissions in `access` has them while the walk is inside it.
    """
    pending = [(name, os.lstat(name, dir_fd=cursor.fd), False)]
    while pending:
        name, found, entered = pending.pop()
        locked = found.st_mode & access != access
        if entered:
            cursor.up()
            if locked:
                _chmod(cursor, name, found.st_mode | access, found.st_mode)
        elif stat.S_ISDIR(found.st_mode):
            if locked:
                _chmod(cursor, name, found.st_mode, found.st_mode | access)
            if _enter(cursor, name):
                pending.append((name, found, True))
                for child, inside in _children(cursor):
                    if stat.S_ISDIR(inside.st_mode):
                        pending.append((child, inside, False))
                    else:
                        yield child, inside
                continue
        yield name, found


def _enter(cursor: Cursor, name: str) -> bool:
    try:
        cursor.down(name)
    except OSError:  # it has gone, or is another user's
        return False
    return True


def _children(cursor: Cursor) -> Iterator[tuple[str, os.stat_result]]:
    with os.scandir(cursor.fd) as entries:
        for entry in entries:
            try:
                found = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            yield entry.name, found


def _chmod(cursor: Cursor, name: str, old: int, new: int) -> None:
    """Changes a folder's mode, unless a command has done so meanwhile."""
    try:
        if os.lstat(name, dir_fd=cursor.fd).st_mode == old:
            os.chmod(name, stat.S_IMODE(new), dir_fd=cursor.fd, follow_symlinks=False)
    except OSError, ValueError, NotImplementedError:  # the last two, if it has become a link
        pass
