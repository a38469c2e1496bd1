"""Measures a sandbox's memory: its processes', and what is kept in /dev/shm and System V IPC."""

import fcntl
import os
import time

from . import confine, tree
from .processes import Command, FileId, Process, kilobytes, listdir, read, stat_fields

SHM = "/dev/shm"
REST = 10  # an exact count is repeated after this many times as long as it took

_PAGE = os.sysconf("SC_PAGE_SIZE")
_INODE = 1024  # of kernel memory
# For each kind of object, the bytes that one unit of a column of /proc/sysvipc stands for.
_IPC = {"shm": {14: 1, 15: 1}, "msg": {3: 1, 4: 64}, "sem": {3: 64}}


class SharedMemory:
    """The /dev/shm and System V objects of a sandbox that has namespaces of its own.

    Each worker holds a shared lock while its command runs, so none are removed under a command.
    """

    def __init__(self) -> None:
        self._fd = os.open(SHM, tree.FOLDER)

    def close(self) -> None:
        os.close(self._fd)

    def hold(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_SH)

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def size(self) -> int:
        found = os.statvfs(self._fd)
        size = (found.f_blocks - found.f_bfree) * found.f_frsize
        size += (found.f_files - found.f_ffree - 1) * _INODE
        for kind, columns in _IPC.items():
            for row in _objects(kind):
                size += _INODE + sum(int(row[n]) * unit for n, unit in columns.items())
        return size

    def is_full(self) -> bool:
        return not os.statvfs(self._fd).f_bavail

    def clear_if_unused(self) -> None:
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for kind in _IPC:
                for row in _objects(kind):
                    confine.remove_ipc(kind, int(row[1]))
            os.fchmod(self._fd, 0o755)
            for name in listdir(SHM):
                sum(tree.remove(SHM, name))
        except OSError:  # a command is running, and this is tried again when it ends
            pass
        finally:
            self.release()


class MemoryMeter:
    def __init__(self, limit: int, shared: SharedMemory | None, kcmp: int | None) -> None:
        self._limit, self._shared, self._kcmp = limit, shared, kcmp
        self._device = confine.memfd_device()  # also that of shared anonymous maps
        self.reset()

    def reset(self) -> None:
        self._least_shmem, self._excess, self._due = 2**62, 0, 0.0

    def check(self, commands: list[Command]) -> tuple[int, Command]:
        """Returns the bytes that are left, and the command that holds the most."""
        memfds = {each: each.unlinked({self._device}) for each in commands}
        files = {id: size for held in memfds.values() for id, size in held.items()}
        in_files = sum(files.values()) + (self._shared.size() if self._shared else 0)
        shmem = kilobytes(read("/proc/meminfo"), b"Shmem")
        self._least_shmem = min(self._least_shmem, shmem)
        gained = max(0, shmem - self._least_shmem - in_files)

        # Resident sizes are cheap to read, but count a shared page once for each process.
        sizes = {c: sum(p.private + p.shared + p.kernel for p in c.processes) for c in commands}
        at_most = in_files + sum(sizes.values()) + min(gained, sum(map(_touched, commands)))
        if (began := time.monotonic()) > self._due:
            self._excess = 0
        if at_most - self._excess > self._limit:
            sizes = {each: self._exact(each, files, gained) for each in commands}
            self._excess = at_most - in_files - sum(sizes.values())
            self._due = began + REST * (time.monotonic() - began)
        largest = max(commands, key=lambda each: sizes[each] + sum(memfds[each].values()))
        return self._limit - at_most + self._excess, largest

    def _exact(self, command: Command, counted: dict[FileId, int], gained: int) -> int:
        private = resident = 0
        mapped: dict[FileId, int] = {}
        for process in command.processes:
            if self._kcmp and confine.share_memory(self._kcmp, process.pid, process.parent):
                continue  # it is between vfork and exec
            if b"Pss_Anon" in (totals := read(f"/proc/{process.pid}/smaps_rollup")):
                private += kilobytes(totals, b"Pss_Anon", b"SwapPss") + process.kernel
                resident += self._shared_maps(process, counted, mapped)
            else:  # it has ended, or may not be inspected
                again = Process(process.pid)
                private += again.private + again.shared + again.kernel
        # A shared map keeps pages that no process has resident, such as those that a child filled
        # before it ended. Only root may count them, but each of these three is an upper bound.
        kept = min(sum(mapped.values()), gained, _touched(command) - private)
        return private + max(resident, kept)

    def _shared_maps(
        self, process: Process, counted: dict[FileId, int], mapped: dict[FileId, int]
    ) -> int:
        """Returns its part of the shared maps that are not yet counted, and notes their lengths."""
        device = b" %02x:%02x " % (os.major(self._device), os.minor(self._device))
        if device not in read(f"/proc/{process.pid}/maps"):
            return 0
        resident = 0
        for entry in read(f"/proc/{process.pid}/smaps").split(device)[1:]:
            inode, name = entry.split(maxsplit=2)[:2]
            id = self._device, int(inode) if inode.isdigit() else 0
            if id not in counted and not (self._shared and name.startswith(b"/SYSV")):
                resident += kilobytes(entry, b"Pss")
                mapped[id] = max(mapped.get(id, 0), kilobytes(entry, b"Size"))
        return resident


def _touched(command: Command) -> int:
    """Returns the most memory that its page faults, and those of its orphans, can have filled."""
    orphans = int(stat_fields(command.worker)[8])
    return (orphans + sum(each.faults for each in command.processes)) * _PAGE


def _objects(kind: str) -> list[list[bytes]]:
    return [line.split() for line in read(f"/proc/sysvipc/{kind}").splitlines()[1:]]
