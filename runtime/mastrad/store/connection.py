"""Opens the database, private, durable and current, and knows which processes have it open."""

import contextlib
import fcntl
import functools
import os
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mastrad.core.errors import MastradError
from mastrad.store.schema import MIGRATIONS, migrate, version_of

LOCK_TIMEOUT = 1.0  # seconds that one attempt to write waits for the lock
OPEN_TIMEOUT = 30.0
RESTORE = "Restore it from a backup (mastrad restore FILE), or move mastra.db* away to start anew."


class Owners:
    """Each process holds a lock on a file of its own, which the kernel drops at any death."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.own = f"{os.getpid()}-{os.urandom(4).hex()}"
        """This process's name in the `owner` columns."""

    @contextlib.contextmanager
    def register(self) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        path = self._folder / self.own
        # Locked before it has its name, or another process could find it unlocked and remove it.
        with (hidden := self._folder / f".{self.own}").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            hidden.rename(path)
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def is_alive(self, owner: str) -> bool:
        if owner == self.own:
            return True
        try:
            with (self._folder / owner).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        (self._folder / owner).unlink(missing_ok=True)
        return False

    def others(self) -> list[str]:
        names = (path.name for path in self._folder.glob("[!.]*"))
        return [name for name in names if name != self.own and self.is_alive(name)]


class _Connection(sqlite3.Connection):
    """Binds `:name` parameters by position, since `sqlite3` drops the GIL for each named one."""

    def execute(self, sql: str, values: Any = (), /) -> sqlite3.Cursor:
        if not isinstance(values, dict):
            return super().execute(sql, values)
        sql, names = _positional(sql)
        return super().execute(sql, [values[name] for name in names])


@functools.lru_cache(256)
def _positional(sql: str) -> tuple[str, list[str]]:
    return re.sub(r":\w+", "?", sql), re.findall(r":(\w+)", sql)


@contextlib.contextmanager
def open_writer(path: Path, owners: Owners) -> Iterator[sqlite3.Connection]:
    """Creates or migrates the database, and registers this process as one of its owners."""
    with contextlib.ExitStack() as stack:
        # One process at a time, so that none registers while another migrates.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            _ensure_exists(path)
            connection = stack.enter_context(contextlib.closing(connect(path, "rw")))
            _prepare(connection, path, owners)
            stack.enter_context(owners.register())
        finally:
            os.close(folder)
        yield connection


def connect(path: Path, mode: str) -> sqlite3.Connection:
    uri = f"file:{quote(os.fsencode(path.absolute()))}?mode={mode}"  # `as_uri` is slow to import
    return sqlite3.connect(
        uri,
        timeout=OPEN_TIMEOUT,
        factory=_Connection,
        isolation_level=None,
        check_same_thread=False,
        uri=True,
    )


def truncate_log(connection: sqlite3.Connection) -> bool:
    """Empties the write-ahead log. Returns False at once if another connection is in the way."""
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.DatabaseError:
        return False
    finally:
        connection.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT * 1000:.0f}")


def _ensure_exists(path: Path) -> None:
    """Creates a database with its header in place, so that an empty file always means a loss."""
    if path.exists() or Path(f"{path}-wal").exists():
        if not (path.exists() and path.stat().st_size):
            message = f"{path} is empty or missing, so its data is gone. {RESTORE}"
            raise MastradError("store_unavailable", message)
        return
    new = path.with_suffix(".new")
    os.close(os.open(new, os.O_CREAT | os.O_TRUNC, 0o600))  # its side files get the same mode
    with contextlib.closing(sqlite3.connect(new)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    new.rename(path)


def _prepare(connection: sqlite3.Connection, path: Path, owners: Owners) -> None:
    version = version_of(connection, path)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # macOS's plain fsync stops at the disk's cache
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA foreign_keys = ON")
    if version < len(MIGRATIONS):
        if others := owners.others():
            pids = ", ".join(name.partition("-")[0] for name in others)
            message = f"{path} must be upgraded, but process {pids} is using it."
            raise MastradError("store_unavailable", f"{message} Stop that process first.")
        migrate(connection, version)
        if version:
            truncate_log(connection)  # it is large now, and would stall runs if freed later
    connection.execute("PRAGMA schema_version")  # a first read, which creates the log
    connection.execute(f"PRAGMA busy_timeout = {LOCK_TIMEOUT * 1000:.0f}")
