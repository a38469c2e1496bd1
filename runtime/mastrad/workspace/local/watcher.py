"""Checks a sandbox's running commands against its limits, and kills those that are past one."""

import _signal  # type: ignore[import-not-found]
import os
import time

from .memory import MemoryMeter, SharedMemory
from .processes import Command, cpu_time, descendants, send_signal, stat_fields
from .quota import FASTEST, MB, REST, SMALL_FILE, Quota, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable
    from typing import Any

SHORTEST_TICK, TICK = 0.005, 0.05
REST_NEAR_LIMIT = 10
LONGEST_SKIP = 5.0  # seconds for which commands that sleep go unchecked


class Watcher:
    """As a context manager, it pauses the commands if the block takes longer than a tick.

    So no command gains by making a check slow, with a million files or thousands of descriptors.
    """

    def __init__(self, policy: Any, workers: Collection[int], shared: SharedMemory | None) -> None:
        self._workers, self._max_processes = workers, policy["max_processes"]
        self._memory = MemoryMeter(policy["max_memory"], shared, policy["calls"].get("kcmp"))
        limit, record, disks = policy["quota"]
        self._disk = DiskMeter(Quota(limit, record, disks, lambda: policy["counted"]))
        self._tick, self._due = TICK, 0.0
        self._busy: set[int] = set()
        self._paused: set[int] = set()
        self._cpu_times: dict[int, int | None] = {}  # of each process, just before the last check
        self._checked_at = 0.0
        _signal.signal(_signal.SIGALRM, self._pause)

    def __enter__(self) -> None:
        _signal.setitimer(_signal.ITIMER_REAL, self._tick)

    def __exit__(self, *_: object) -> None:
        _signal.setitimer(_signal.ITIMER_REAL, 0)
        while self._paused:
            send_signal(self._paused.pop(), _signal.SIGCONT)

    @property
    def timeout(self) -> float | None:
        """The time until the next check, if there is anything to check."""
        return max(0, self._due - time.monotonic()) if self._busy or self._disk.unlinked else None

    def toggle(self, workers: Iterable[int]) -> None:
        """Notes that each of those workers has begun a command, or has finished the one it had."""
        for worker in workers:
            soon = time.monotonic() + SHORTEST_TICK  # by when most commands have ended
            self._due = min(self._due, soon) if self._busy else soon
            self._busy ^= {worker}

    def check(self, report: Callable[[int, str], None]) -> None:
        """Kills each command that is past a limit, after reporting its worker and that limit."""
        self._busy.intersection_update(self._workers)
        cpu_times = {pid: cpu_time(pid) for pid in (*self._workers, *self._cpu_times)}
        if cpu_times == self._cpu_times and time.monotonic() < self._checked_at + LONGEST_SKIP:
            self._tick = min(2 * self._tick, TICK)  # nothing has run, so nothing has changed
        else:
            trees = self._enforce(report)
            pids = [*self._workers, *(pid for tree in trees.values() for pid in tree)]
            self._cpu_times = {pid: cpu_times.get(pid) for pid in pids}
            self._checked_at = time.monotonic()
        self._due = time.monotonic() + self._tick

    def _enforce(self, report: Callable[[int, str], None]) -> dict[int, list[int]]:
        """Returns the processes that it found, by worker."""
        if self._disk.is_overflowing():
            self._pause()
        trees = self._trees()
        stop = {w: "processes" for w, pids in trees.items() if len(pids) > self._max_processes}
        commands = [Command(worker, pids) for worker, pids in trees.items() if worker not in stop]
        self._disk.count_unlinked(commands)
        if commands:
            memory_left, largest = self._memory.check(commands)
            usage, writers = self._disk.check(commands)
            stop |= {command.worker: usage.nearest for command in writers}
            if memory_left < 0:
                stop[largest.worker] = "memory"
            self._tick = min(max(min(memory_left, usage.left) / FASTEST, SHORTEST_TICK), TICK)
        else:
            self._memory.reset()
        for worker, limit in stop.items():
            report(worker, limit)
            for pid in worker, *trees[worker]:
                send_signal(pid, _signal.SIGKILL)
        for command in commands:
            command.lower_priority()
        return trees

    def _trees(self) -> dict[int, list[int]]:
        limit = self._max_processes
        return {worker: pids for worker in self._workers if (pids := descendants(worker, limit))}

    def _pause(self, *_: object) -> None:
        for pids in self._trees().values():
            for pid in pids:
                if stat_fields(pid)[0] != b"T":
                    send_signal(pid, _signal.SIGSTOP)
                    self._paused.add(pid)
        _signal.setitimer(_signal.ITIMER_REAL, TICK)  # for commands that start meanwhile


class DiskMeter:
    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self._devices = {os.stat(path).st_dev for path in quota.disks}
        self.unlinked = self._unlinked_before = self._taken = 0
        self._before: dict[int, Command] = {}  # by worker, at the last measurement
        self._excess = 0  # the growth past a limit since a command was last stopped
        self._suspect = 0  # the first process of a command

    def is_overflowing(self) -> bool:
        """Returns whether the disk is filling while the workspace may be past a limit."""
        usage, taken = self._quota.estimate(), self._taken
        self._taken = usage.taken
        return usage.left <= 0 and usage.taken > taken + MB

    def count_unlinked(self, commands: list[Command]) -> None:
        files = {id: n for each in commands for id, n in each.unlinked(self._devices).items()}
        if files or self.unlinked:
            self.unlinked = sum(files.values())
            self._quota.set_unlinked(self.unlinked)

    def check(self, commands: list[Command]) -> tuple[Usage, list[Command]]:
        """Returns the usage, and the commands that are taking it further past a limit."""
        usage = self._quota.estimate()
        before = {c: self._before.get(c.worker) or Command(c.worker, []) for c in commands}
        active = [each for each in commands if each.activity != before[each].activity]
        rest = REST_NEAR_LIMIT if usage.left < 4 * usage.size else REST
        if not active or not (usage.left <= 0 or usage.record.is_due(rest)):
            return usage, []
        old_size = usage.record.size + self._unlinked_before
        usage = self._quota.measure(during_command=True)
        self._before, self._unlinked_before = {c.worker: c for c in commands}, self.unlinked
        growth = usage.size - old_size
        written = {each: each.written_since(before[each], self._devices) for each in active}
        if usage.above_reserve <= 0:  # by now, writes count even if their files cannot be found
            growth = max([growth, *(size for size in written.values() if size > MB)])
        suspect, self._suspect = self._suspect, 0
        # A little growth is no writer's: a disk adds blocks of its own as it flushes a file.
        self._excess = max(0, self._excess + growth) if usage.left < 0 else 0
        if growth <= 0 or self._excess <= SMALL_FILE:
            return usage, []
        most = max(written.values())
        if most >= growth / 4:
            self._excess = 0
            return usage, [each for each in active if written[each] >= most / 8]
        # Small files leave no trace of their writer, so the newest active command is suspected. It
        # is stopped only the second time, since the writer may be one that has just ended.
        newest = max(active, key=_started_at)
        self._suspect = newest.pids[0]
        if self._suspect != suspect:
            return usage, []
        self._excess = 0
        return usage, [newest]


def _started_at(command: Command) -> tuple[int, int]:
    return command.processes[0].started_at, command.pids[0]
