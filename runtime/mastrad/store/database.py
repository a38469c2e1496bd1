"""Group commit on one writing connection, and reads on connections of their own.

Units of work commit in the order in which they were submitted, many to a transaction, in a thread.
A unit that cannot be written fails alone. A fault of the whole database that may pass, such as a
held lock or a full disk, keeps the units queued until it does.
"""

import contextlib
import logging
import math
import shutil
import sqlite3
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import attrs
import trio

from mastrad.core.convert import pack
from mastrad.core.errors import MastradError, describe
from mastrad.store.connection import RESTORE, Owners, connect, open_writer, truncate_log
from mastrad.store.schema import MIGRATIONS

log = logging.getLogger(__name__)

type Operation[T] = Callable[[sqlite3.Connection], T]

LINGER = 0.02  # how long a unit that nobody waits for may stay uncommitted
RETRY_AFTER = 0.1
PAUSE = 0.02
REQUEST_TIMEOUT = 20.0  # how long a client's request waits for a fault to pass
WIPE_WITHIN = 1.0  # each wipe costs a checkpoint, so many runs share one
PAGE_SIZE = 4096
BACKLOG = 32  # units; more than this take the writer several milliseconds
READERS = 4  # each keeps its descriptors and its cache
LARGE = 2**18  # bytes; a unit of this size may be the only one that has no room

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
_FIXES = {
    sqlite3.SQLITE_BUSY: "Another program holds its lock: close that program.",
    **dict.fromkeys(_DAMAGE, RESTORE),
}


@attrs.define(eq=False)
class Unit:
    """Writes that commit together or not at all. `operation` may be called more than once."""

    operation: Operation[Any]
    size: int = 0
    deadline: float = math.inf
    on_done: Callable[[Unit], None] | None = None
    started: bool = False
    settled: bool = False
    value: Any = None
    error: MastradError | None = None
    done: trio.Event = attrs.Factory(trio.Event)


class Database:
    def __init__(self, path: Path, owners: Owners) -> None:
        self._path, self._owners = path, owners
        self._queue: list[Unit] = []
        self._committing = 0
        self._last: Unit | None = None
        self._urgent, self._linger = trio.Event(), trio.CancelScope()
        self._thread = trio.CapacityLimiter(1)  # not trio's shared one, which others can exhaust
        self._read_threads = trio.CapacityLimiter(READERS)
        self._readers: list[sqlite3.Connection] = []
        self._inodes: dict[Path, int] = {}
        self.fatal: MastradError | None = None
        """A fault that will not pass."""
        self._wipes: list[trio.Event] = []
        self._wipe_at = math.inf
        self.last_error: MastradError | None = None
        """Why nothing can be written at present, if that is so."""
        self.stopping = False
        """Once set, units no longer wait for a fault to pass."""

    def submit(self, unit: Unit) -> Unit:
        if self.fatal:
            _finish(unit, self.fatal)
        else:
            if not self._queue:
                self._wake_by(trio.current_time() + LINGER)
            self._queue.append(unit)
            self._last = unit
        return unit

    async def wait(self, unit: Unit) -> None:
        """Returns once the unit has failed, or is safe from a crash and from power loss."""
        if not unit.started:
            self._urgent.set()
        await unit.done.wait()

    async def transact[T](self, operation: Operation[T], size: int = 0) -> T:
        """Commits `operation` and returns its value. It cannot be cancelled, but times out."""
        unit = Unit(operation, size, trio.current_time() + REQUEST_TIMEOUT)
        with trio.CancelScope(shield=True):
            value = await self.complete(unit)
        return cast(T, value)

    async def complete(self, unit: Unit) -> Any:
        await self.wait(self.submit(unit))
        if unit.error:
            raise unit.error
        return unit.value

    async def execute(self, sql: str, /, **values: Any) -> int:
        """Commits one statement, and returns the number of rows that it changed."""
        return await self.transact(lambda db: db.execute(sql, values).rowcount, size_of(values))

    async def query(self, sql: str, /, **values: Any) -> list[Any]:
        """Fetches rows on a reading connection, which sees all that has been committed."""
        try:
            return await trio.to_thread.run_sync(
                self._read, sql, values, limiter=self._read_threads
            )
        except sqlite3.DatabaseError as error:
            raise self._explain(error) from None

    async def flush(self) -> None:
        """Waits briefly for queued writes, so that a client's listing shows what it has seen."""
        if self._last and not self.last_error:
            with trio.move_on_after(LINGER * 3):
                await self.wait(self._last)

    async def catch_up(self) -> None:
        """Waits briefly if the writer is behind, as it is while a busy loop holds the GIL."""
        if len(self._queue) + self._committing > BACKLOG:
            await self.flush()

    async def pause(self) -> None:
        """Leaves the write lock to other processes for a moment, between steps of long work."""
        await trio.sleep(PAUSE if self._owners.others() else 0)

    async def wipe_log(self) -> None:
        """Empties the write-ahead log, which still holds what has been deleted.

        If a long read is in the way, this returns, and the writer goes on trying.
        """
        self._wipes.append(wiped := trio.Event())
        self.wipe_log_soon(0)
        with trio.move_on_after(RETRY_AFTER * 5):
            await wiped.wait()

    def wipe_log_soon(self, within: float = WIPE_WITHIN) -> None:
        """Has the writer empty the log, after the writes that are queued now."""
        self._wipe_at = min(self._wipe_at, trio.current_time() + within)
        self._wake_by(self._wipe_at)

    def check(self) -> MastradError | None:
        """Returns the reason why nothing can be written, if there is one."""
        for path, inode in self._inodes.items():
            with contextlib.suppress(OSError):
                stat = path.stat()
                if stat.st_ino == inode and (stat.st_size or path != self._path):
                    continue
            message = f"{path} has been deleted, replaced or left empty. Stop mastrad."
            self.fatal = self.fatal or MastradError("store_unavailable", f"{message} {RESTORE}")
        return self.fatal or self.last_error

    def close(self, reason: MastradError) -> None:
        self.fatal = self.fatal or reason
        while self._queue:
            _finish(self._queue.pop(0), reason)

    async def serve(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with contextlib.ExitStack() as stack:
            opening = open_writer(self._path, self._owners)
            try:
                connection = await self._in_thread(stack.enter_context, opening)
            except (sqlite3.Error, OSError) as error:
                raise self._explain(error) from None
            self._inodes = {p: p.stat().st_ino for p in (self._path, Path(f"{self._path}-wal"))}
            self.stopping = False
            self.wipe_log_soon()  # a process that died may have left a run's context there
            task_status.started()
            try:
                while True:
                    with self._linger:
                        await self._urgent.wait()
                    await self._commit_queue(connection)
            finally:
                self.stopping = True
                await self._commit_queue(connection)
                while self._readers:  # before the writer, which must be last to remove the log
                    self._readers.pop().close()

    async def _commit_queue(self, connection: sqlite3.Connection) -> None:
        """Commits what is queued. Later units wait until all of these have settled."""
        batch, self._queue = self._queue, []
        self._urgent, self._linger = trio.Event(), trio.CancelScope()
        # A wipe that is asked for later waits for the next round, and so for its own writes.
        now, wipes = trio.current_time(), None
        if self._wipe_at <= now or (self.stopping and self._wipe_at < math.inf):
            wipes, self._wipes, self._wipe_at = self._wipes, [], math.inf
        self._wake_by(self._wipe_at)
        for unit in batch:
            unit.started = True
        while batch or (self.last_error and not self.fatal):
            self._committing = len(batch)
            error = await self._in_thread(self._attempt, connection, batch)
            self._committing = 0
            if error and not self.last_error:
                log.error("%s", error)
            self.last_error = error
            batch = self._finish_settled(batch)
            if error:
                self._queue = self._finish_settled(self._queue)
                if self.stopping or self.fatal:
                    return
                with trio.CancelScope(shield=bool(batch)):
                    await trio.sleep(RETRY_AFTER)
        if wipes is not None and not self.fatal:
            if await self._in_thread(truncate_log, connection):
                for wiped in wipes:
                    wiped.set()
            else:
                self._wipes += wipes
                self.wipe_log_soon(LINGER)

    def _wake_by(self, deadline: float) -> None:
        self._linger.deadline = min(self._linger.deadline, deadline)

    def _finish_settled(self, units: list[Unit]) -> list[Unit]:
        """Wakes the waiters of the units that have settled or must give up. Returns the others."""
        now = math.inf if self.stopping or self.fatal else trio.current_time()
        for unit in units:
            if unit.settled or unit.deadline <= now:
                _finish(unit, unit.error if unit.settled else self.last_error)
                self._last = None if unit is self._last else self._last
        return [unit for unit in units if not unit.done.is_set()]

    async def _in_thread[T](self, function: Callable[..., T], *args: Any) -> T:
        with trio.CancelScope(shield=True):
            return await trio.to_thread.run_sync(function, *args, limiter=self._thread)
        raise AssertionError("nothing cancels that scope")

    def _attempt(self, connection: sqlite3.Connection, batch: list[Unit]) -> MastradError | None:
        """Settles as many units as it can, and returns the fault that stopped it, if any."""
        if self.check() and self.fatal:
            return self.fatal  # writing could only make it worse
        try:
            self._commit_batch(connection, batch or [Unit(_probe)])
        except (sqlite3.Error, OSError) as error:
            return self._explain(error)
        return None

    def _commit_batch(self, connection: sqlite3.Connection, batch: list[Unit]) -> None:
        """Halves a batch that fails, until the unit at fault is alone."""
        large = sum(unit.size for unit in batch if unit.size >= LARGE)
        free = shutil.disk_usage(self._path).free if large else 0
        try:
            # It is written to the log and then to the database, and must not leave the disk full.
            if LARGE < free < 2 * large + LARGE:
                message = f"{self._path} has too little free space for {large:,} more bytes."
                raise MastradError("store_unavailable", f"{message} Free some disk space.")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for unit in batch:
                    unit.value = unit.operation(connection)
        except Exception as error:
            code = _code(error)
            if code in (*_DAMAGE, *_PASSING) or (code in _NO_ROOM and free <= LARGE):
                raise
            if len(batch) > 1:
                self._commit_batch(connection, batch[: len(batch) // 2])
                self._commit_batch(connection, batch[len(batch) // 2 :])
                return
            batch[0].error = self._explain(error)
        for unit in batch:
            unit.settled = True

    def _read(self, sql: str, values: dict[str, Any]) -> list[Any]:
        try:
            connection = self._readers.pop()
        except IndexError:
            connection = connect(self._path, "ro")
        try:
            return connection.execute(sql, values).fetchall()
        finally:
            self._readers.append(connection)

    def _explain(self, cause: Exception) -> MastradError:
        if isinstance(cause, MastradError):
            return cause
        if not ((code := _code(cause)) or isinstance(cause, OSError)):
            return MastradError("store_unavailable", f"cannot store a value: {describe(cause)}")
        fix = _FIXES.get(code, "Check the disk, its free space and the file's permissions.")
        error = MastradError("store_unavailable", f"cannot use {self._path}: {cause}. {fix}")
        self.check()
        if code in _DAMAGE:
            self.fatal = self.fatal or error
        return self.fatal or error


def pack_erasable(body: dict[str, Any]) -> bytes:
    """Packs a map, so that a run's `context` in it leaves no trace once the row is changed.

    When SQLite moves a row between pages it can leave a copy, even with `secure_delete`. It never
    moves what overflows a page, so the padding puts the context there. Readers ignore it.
    """
    return pack({"padding": bytes(PAGE_SIZE), **body} if body.get("context") else body)


def size_of(values: Mapping[str, Any]) -> int:
    return sum(len(value) for value in values.values() if isinstance(value, str | bytes))


def _finish(unit: Unit, error: MastradError | None) -> None:
    unit.error = error
    if unit.on_done:
        unit.on_done(unit)
    unit.done.set()


def _probe(connection: sqlite3.Connection) -> None:
    """Writes one page, to find out whether a fault has passed."""
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
