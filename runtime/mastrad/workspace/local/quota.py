"""How much more one workspace may put on disk. The daemon and the exec server both use this.

Three limits apply: the workspace's own, the store's reserve, and the end user's share. The share
follows `FairLimiter`'s rule: an end user may hold no more than is still free above the reserve.
Others' writes shrink a share after the fact, so an end user also has a ceiling, which they cannot
lower: what the user held on passing the share, and a small allowance.

Measuring walks the files, so its result is kept in a record. Between two measurements the workspace
has grown by no more than the disk has, unless others freed space, so a timer measures it too.
"""

import errno
import os
import struct
import time

from . import tree
from .processes import listdir, read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

MB = 2**20
MAX_RESERVE = 1024 * MB
MAX_RESERVED_INODES = 16_384
FASTEST = 4096 * MB  # bytes a second that a command is taken to fill, of disk or of memory
ALLOWANCE = 32  # a ceiling leaves one part in this many of the room above the reserve
REST = 100  # the timer waits this many times as long as the last measurement took
UNLINKED_LIFETIME = 60.0  # so that a figure left by a killed exec server stops counting

# A full workspace can still make small files, as in `rm big && echo done >log`, up to a point.
SMALL_FILE, SMALL_FILES = 64 * 1024, 16 * MB

_MEASURED, _UNLINKED = struct.Struct("5q2d2q?"), struct.Struct("qd")


class Disk:
    """A disk at one moment. `room` and `inodes` are what is free above the reserve."""

    def __init__(self, path: str) -> None:
        found = os.statvfs(path)
        self.reserve = min(found.f_blocks * found.f_frsize // 4, MAX_RESERVE)
        self.room = found.f_bavail * found.f_frsize - self.reserve
        self.inodes = found.f_favail - min(found.f_files // 4, MAX_RESERVED_INODES)
        self.taken = (found.f_blocks - found.f_bfree) * found.f_frsize
        self.taken += (found.f_files - found.f_ffree) * tree.BLOCK
        if not found.f_files:  # it makes inodes as it needs them
            self.inodes = 2**48
        if not found.f_blocks:  # it does not tell its size
            self.room = 2**60


class Record:
    """A workspace's last measurement, as its file holds it. A missing one is all zeros."""

    def __init__(self, data: bytes = b"") -> None:
        data = data.ljust(_MEASURED.size + _UNLINKED.size, b"\0")
        fields = _MEASURED.unpack_from(data)
        self.size: int = fields[0]
        self.files: int = fields[1]
        self.others_size: int = fields[2]  # of the end user's other workspaces
        self.others_files: int = fields[3]
        self.taken: int = fields[4]  # of the whole disk
        self.measured_at: float = fields[5]
        self.duration: float = fields[6]
        self.ceiling: tuple[int, int] = fields[7:9]  # the end user's, in bytes and in files
        self.is_past_share: bool = fields[9]
        unlinked, seen_at = _UNLINKED.unpack_from(data, _MEASURED.size)
        self.unlinked: int = unlinked if abs(time.time() - seen_at) < UNLINKED_LIFETIME else 0

    def pack(self) -> bytes:
        sizes = self.size, self.files, self.others_size, self.others_files, self.taken
        times = self.measured_at, self.duration
        return _MEASURED.pack(*sizes, *times, *self.ceiling, self.is_past_share)

    @property
    def held(self) -> tuple[int, int]:
        """The bytes and the files in all of the end user's workspaces."""
        return self.size + self.unlinked + self.others_size, self.files + self.others_files

    def below(self, size: int, files: int) -> int:
        """Returns how many more bytes the end user can take before holding either amount."""
        return min(size - self.held[0], (files - self.held[1]) * tree.BLOCK)

    def set_ceiling(self, last: Record, disk: Disk, may_lower: bool) -> None:
        """Renews the ceiling, unless the end user was past their share at `last` and still is."""
        self.ceiling, self.is_past_share = last.ceiling, last.is_past_share
        if (room := min(disk.room, disk.inodes * tree.BLOCK)) <= 0:
            return
        self.is_past_share = self.below(disk.room, disk.inodes) <= 0
        if not (self.is_past_share and last.is_past_share):
            size, files = (0, 0) if may_lower else last.ceiling
            self.ceiling = (
                max(size, self.held[0] + room // ALLOWANCE),
                max(files, self.held[1] + room // ALLOWANCE // tree.BLOCK),
            )

    def is_due(self, rest: int = REST, at_least: float = 0.0) -> bool:
        return not 0 <= time.time() - self.measured_at < max(rest * self.duration, at_least)


class Usage:
    """A workspace's distance from its nearest limit."""

    def __init__(self, record: Record, disks: Sequence[Disk], quota: Quota, growth: int) -> None:
        self.record, self.taken = record, sum(disk.taken for disk in disks)
        self.size = record.size + record.unlinked
        self.above_reserve = min(min(disk.room, disk.inodes * tree.BLOCK) for disk in disks)
        left = {"disk": quota.limit - self.size - growth, "reserve": self.above_reserve}
        # The most that it could hold, and so its largest file, if it first deleted all that it has.
        capacity = {"disk": quota.limit, "reserve": disks[0].room + self.size}
        if self.above_reserve > 0:
            share = (record.below(disks[0].room, disks[0].inodes) - growth) // 2
            left["share"] = max(share, record.below(*record.ceiling) - growth)
            held = record.held[0]
            more = max((disks[0].room - held) // 2, record.ceiling[0] - held, 0)
            capacity["share"] = self.size + more
        self._is_over_quota = left["disk"] <= 0
        self.left, self.nearest = min(zip(left.values(), left, strict=True))
        self.capacity, self.capacity_limit = min(zip(capacity.values(), capacity, strict=True))

    @property
    def largest_file(self) -> int:
        """The limit on the size of a command's files. With 0, it cannot make empty ones either."""
        if self.left > 0:
            return self.capacity
        if -self.left >= min(SMALL_FILES, self.above_reserve // 8):
            return 0
        # At the share, a file can still be rewritten. The watcher stops any growth.
        return SMALL_FILE if self._is_over_quota else max(SMALL_FILE, self.capacity)


class Quota:
    def __init__(
        self,
        limit: int,
        record: str,
        disks: Sequence[str],
        folders: Callable[[], Sequence[str]],
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        """`disks` has a path on each, the files' first. `checkpoint` may raise to end a walk."""
        self.limit, self.path, self.disks = limit, record, disks
        self._folders, self._checkpoint = folders, checkpoint
        self._record, self._least_taken = Record(), 0

    def estimate(self) -> Usage:
        """Returns the usage if all that the disk has gained is this workspace's. It is cheap."""
        record = _read(self.path) or self._record
        disks = [Disk(path) for path in self.disks]
        taken = sum(disk.taken for disk in disks)
        if record.taken != self._record.taken or record.measured_at != self._record.measured_at:
            self._least_taken = record.taken
        self._record, self._least_taken = record, min(self._least_taken, taken)
        return Usage(record, disks, self, taken - self._least_taken)

    def measure(self, *, during_command: bool = False) -> Usage:
        """Walks the files, and records the result.

        A command may have emptied a file in order to rewrite it, so it keeps its ceiling.
        """
        record, began = Record(), time.thread_time()
        record.taken = sum(Disk(path).taken for path in self.disks)
        for folder in self._folders():
            size, files = _measure(folder, self._checkpoint)
            record.size, record.files = record.size + size, record.files + files
        owner, name = os.path.split(self.path)
        for other in (others := read_records(owner, but=name)):
            record.others_size += other.size + other.unlinked
            record.others_files += other.files
        own, disks = _read(self.path) or self._record, [Disk(path) for path in self.disks]
        record.unlinked = own.unlinked
        last = max([own, *others], key=lambda each: each.measured_at)
        record.set_ceiling(last, disks[0], may_lower=not during_command)
        record.measured_at, record.duration = time.time(), time.thread_time() - began
        self._save(record)
        return Usage(record, disks, self, 0)

    def require(self, size: int, files: int) -> None:
        """Counts what is about to be written, or raises `OSError` if it does not fit."""
        if (usage := self.estimate()).left < size or usage.record.is_due():
            usage = self.measure()
        if usage.left < size:
            raise OSError(errno.EDQUOT, f"there is no room: {self.explain(usage.nearest)}")
        self.add(size, files)

    def add(self, size: int, files: int) -> None:
        record = _read(self.path) or self._record
        record.size, record.files = max(0, record.size + size), max(0, record.files + files)
        record.taken += size
        self._save(record)

    def set_unlinked(self, size: int) -> None:
        """Records the size of the files that commands hold open, and that no walk can find."""
        self._record.unlinked = size
        self._write(_UNLINKED.pack(size, time.time()), _MEASURED.size)

    def explain(self, limit: str) -> str:
        if limit == "disk":
            cause = f"the workspace's files and $TMPDIR may take {self.limit // MB} MB of disk"
            return f"{cause}. Delete some, or raise `max_disk_mb` in the sandbox's config."
        reserve = f"the store's reserve of {Disk(self.disks[-1]).reserve // MB} MB"
        cause = f"the disk is full, but for {reserve}"
        if limit == "share":
            whose = "one end user's files, or all shared files,"
            cause = f"{whose} may take half of the disk's room above {reserve}"
        return f"{cause}. Delete some files, or enlarge the disk: `max_disk_mb` cannot raise this."

    def _save(self, record: Record) -> None:
        self._record, self._least_taken = record, record.taken
        self._write(record.pack(), 0)

    def _write(self, data: bytes, offset: int) -> None:
        try:
            with open(self.path, "r+b", buffering=0) as file:
                os.pwrite(file.fileno(), data, offset)
        except OSError:  # on a disk that is quite full, the copy in memory must do
            pass


def read_records(owner: str, but: str = "") -> list[Record]:
    """Reads an end user's records, and deletes those of workspaces that are gone."""
    records = []
    for path in (f"{owner}/{name}" for name in listdir(owner) if name != but):
        try:
            if os.stat(path).st_nlink == 1:  # its other name was in the workspace's folder
                os.unlink(path)
        except OSError:
            continue
        if record := _read(path):
            records.append(record)
    return records


def _read(path: str) -> Record | None:
    return Record(data) if (data := read(path)) else None


def _measure(folder: str, checkpoint: Callable[[], None]) -> tuple[int, int]:
    for _ in range(3):
        size = files = 0
        try:
            for each in tree.sizes(folder):
                size, files = size + each, files + 1
                checkpoint()
            break
        except OSError:  # a command moved the folder that the walk was in
            pass
    return size, files
