"""Reads what a command's processes hold, from /proc. Any of them may end at any moment."""

import os
import stat
import time

FileId = tuple[int, int]  # a device and an inode

NICE = 19
_KERNEL_STACK = 16 * 1024  # of each thread


def read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)  # `open` takes three times as long
        try:
            return b"".join(iter(lambda: os.read(fd, 2**16), b""))
        finally:
            os.close(fd)
    except OSError:
        return b""


def listdir(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:  # it has ended, or this is not Linux
        return []


def kilobytes(text: bytes, *names: bytes) -> int:
    """Returns, in bytes, the sum of those fields of a file such as /proc/meminfo."""
    return 1024 * sum(_number(text, name) for name in names)


def children(pid: int) -> list[int]:
    tasks = listdir(f"/proc/{pid}/task")
    return [int(n) for task in tasks for n in read(f"/proc/{pid}/task/{task}/children").split()]


def descendants(pid: int, limit: int) -> list[int]:
    """Lists them, parents first, and gives up once there are more than `limit`."""
    found = children(pid)
    for member in found:
        if len(found) > limit:
            break
        found += children(member)
    return found


def stat_fields(pid: int) -> list[bytes]:
    """Returns the fields of /proc/PID/stat that follow the name, from the state on."""
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split() or [b"0"] * 20


def cpu_time(pid: int) -> int:
    """Returns the nanoseconds that all of its threads have run, or -1 once it has ended."""
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid gives
    except OSError:
        return -1


def send_signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        pass


class Process:
    def __init__(self, pid: int) -> None:
        fields, status = stat_fields(pid), read(f"/proc/{pid}/status")
        if fields[0] == b"Z" and (tasks := listdir(f"/proc/{pid}/task")):
            pid = int(tasks[-1])  # its other threads can outlive the first
            status = read(f"/proc/{pid}/status")
        self.pid, self.parent, self.session = pid, int(fields[1]), int(fields[3])
        self.started_at = int(fields[19]) or 2**62  # one that has just ended passes for new
        # These three include the children that it has waited for.
        self.faults = sum(map(int, fields[7:11]))
        self.cpu = sum(map(int, fields[11:15]))
        self.written = _number(read(f"/proc/{pid}/io"), b"write_bytes")
        self.scheduled = read(f"/proc/{pid}/schedstat")  # `cpu` only moves every 10 ms
        self.private = kilobytes(status, b"RssAnon", b"VmSwap")
        self.shared = kilobytes(status, b"RssShmem")
        self.kernel = kilobytes(status, b"VmPTE") + _number(status, b"Threads") * _KERNEL_STACK
        self.files: dict[FileId, os.stat_result] = {}
        self.writing: set[FileId] = set()
        for fd in listdir(f"/proc/{pid}/fd"):
            try:
                if stat.S_ISREG((found := os.stat(link := f"/proc/{pid}/fd/{fd}")).st_mode):
                    self.files[found.st_dev, found.st_ino] = found
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        self.writing.add((found.st_dev, found.st_ino))
            except OSError:
                pass


class Command:
    """The processes under one worker, at one moment."""

    def __init__(self, worker: int, pids: list[int]) -> None:
        self.worker, self.pids = worker, pids
        self.processes = [Process(pid) for pid in pids]
        self.files = {id: found for each in self.processes for id, found in each.files.items()}
        self.written = sum(each.written for each in self.processes)
        self.writing = {
            id: each.files[id].st_blocks * 512 for each in self.processes for id in each.writing
        }
        self.activity = [(each.pid, each.cpu, each.scheduled) for each in self.processes]

    def unlinked(self, devices: set[int]) -> dict[FileId, int]:
        """Returns the size of each open file on those devices that has no name."""
        files = self.files.items()
        return {id: f.st_blocks * 512 for id, f in files if not f.st_nlink and id[0] in devices}

    def written_since(self, before: Command, devices: set[int]) -> int:
        """Returns what it wrote. The kernel's own count leaves out tmpfs and `fallocate`."""
        files = ((id, size) for id, size in self.writing.items() if id[0] in devices)
        growth = sum(max(0, size - before.writing.get(id, 0)) for id, size in files)
        return max(growth, self.written - before.written)

    def lower_priority(self) -> None:
        """Lowers that of each session, since with autogroups `nice` only counts within one."""
        for process in {each.session: each for each in self.processes if each.private}.values():
            path = f"/proc/{process.pid}/autogroup"
            if (group := read(path)) and not group.endswith(b" %d\n" % NICE):
                try:
                    with open(path, "wb", buffering=0) as file:
                        file.write(b"%d" % NICE)
                except OSError:  # Linux allows ten a second, so the next check tries again
                    pass


def _number(text: bytes, name: bytes) -> int:
    value = text.partition(b"\n%s:" % name)[2].split(maxsplit=1)
    return int(value[0]) if value else 0
