"""Backs up a state folder's database and workspace files to one archive, and restores them.

The archive is a gzipped tar: `manifest.json`, then the database, then the folders of files.
"""

import contextlib
import fcntl
import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

import attrs

from mastrad.core import __version__
from mastrad.core.errors import MastradError
from mastrad.core.home import Home
from mastrad.store import archive
from mastrad.store.connection import Owners
from mastrad.store.schema import version_of

FORMAT = 1
SYNC_EVERY = 2 * 2**20  # the daemon's own fsync may have to wait for all that we leave unsynced

_MANIFEST, _DATABASE, _FOLDERS = "manifest.json", "mastra.db", ("workspaces", "temporary")
_LOGS = f"{_DATABASE}-wal", f"{_DATABASE}-journal"
_SCRATCH = ".mastrad-backup-"
_DAMAGED = "The database is damaged: keep your earlier backups, and restore one"
_FIXES = {
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_INTERRUPT: "If that was not Ctrl-C, check the disk",  # from the progress handler
}


def back_up(home: Home, file: Path, warn: Callable[[str, str], None]) -> None:
    """Writes `file`, a resolved path. Calls `warn` with each path not copied whole, and why."""
    state = home.state
    reserved = (state / name for name in (*_FOLDERS, "owners", home.lock.name))
    in_state = any(map(file.is_relative_to, reserved)) or file.match(f"{_DATABASE}*")
    if (in_state and state in file.parents) or (file.exists() and not file.is_file()):
        message = f"{file} is not a regular file, or is part of the state. Name another file."
        raise MastradError("invalid_params", message)
    if not (state / _DATABASE).is_file():
        message = f"there is no database in {state}. Check -C and --state-dir."
        raise MastradError("store_unavailable", message)
    try:
        with Owners(state / "owners").register(), _scratch_folder(file.parent) as scratch:
            with _open_folder(state) as folder:
                fcntl.flock(folder, fcntl.LOCK_SH)  # waits for a restore, and no later one starts
            _snapshot(state / _DATABASE, scratch / _DATABASE)
            _write_archive(state, scratch, warn)
            with contextlib.suppress(OSError):  # so that the rename does not free it in one go
                os.link(file, scratch / "earlier")
            (scratch / "archive").replace(file)
            with _open_folder(file.parent) as folder:
                os.fsync(folder)
    except (OSError, sqlite3.Error) as error:
        fix = f"Check that {file.parent} can be written, with room for the database and the archive"
        fix = _FIXES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, fix)
        raise MastradError("backup_failed", f"cannot back up {state}: {error}. {fix}.") from None


def restore(home: Home, file: Path) -> list[Path]:
    """Replaces the state with the backup's. Returns the folders of what restores have replaced."""
    if not file.is_file():
        raise MastradError("invalid_params", f"{file} is not a file. Name a backup.")
    state = home.make_state()
    for mount in filter(os.path.ismount, (state / name for name in _FOLDERS)):
        fix = "Restore with another --state-dir, and move the files from there."
        raise MastradError("restore_failed", f"{mount} is a mount point, so cannot be moved. {fix}")
    new = state / "restoring"
    with _exclusive(home):
        try:
            _remove(new)
            new.mkdir(mode=0o700)
            _unpack(file, new)
            os.sync()
            _move_aside(state)
            for name in *_FOLDERS, _DATABASE:  # the database last, as it makes the state usable
                if (new / name).exists():
                    (new / name).replace(state / name)
            os.sync()
        except OSError as error:
            fix = f"Check the free space and permissions of {state}, and restore again."
            raise MastradError("restore_failed", f"cannot restore {file}: {error}. {fix}") from None
        finally:
            _remove(new)
    return sorted(state.glob("replaced-*"))


@attrs.define
class _SyncedFile:
    """A file that is synced in small steps as it grows."""

    fd: int
    _synced: int = 0

    def sync_if_due(self) -> None:
        if (size := os.fstat(self.fd).st_size) - self._synced >= SYNC_EVERY:
            os.fsync(self.fd)
            self._synced = size


@contextlib.contextmanager
def _create(path: Path) -> Iterator[_SyncedFile]:
    fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        yield _SyncedFile(fd)
        os.fsync(fd)
    finally:
        os.close(fd)


def _snapshot(database: Path, copy: Path) -> None:
    """Copies the live rows, in one read transaction, which holds up no writer."""
    if not database.stat().st_size:
        raise MastradError("backup_failed", f"{database} is empty. Restore an earlier backup.")
    with _create(copy) as file:
        with contextlib.closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
            db.set_progress_handler(file.sync_if_due, 100)
            db.execute("VACUUM INTO ?", [str(copy)])
        with contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as db:
            db.set_progress_handler(file.sync_if_due, 100)
            db.executescript("PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON")
            # A full-text index keeps the words of deleted rows until it is merged.
            indexes = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL%USING fts5%'"
            for (name,) in db.execute(indexes).fetchall():
                db.execute(f"""INSERT INTO "{name}" ("{name}") VALUES ('optimize')""")


def _write_archive(state: Path, scratch: Path, warn: Callable[[str, str], None]) -> None:
    def write(data: bytes) -> None:
        stream.write(data)
        file.sync_if_due()

    created = datetime.now(UTC).isoformat(timespec="seconds")
    manifest = {"format": FORMAT, "database": "sqlite", "mastrad": __version__, "created": created}
    (scratch / _MANIFEST).write_text(json.dumps(manifest))
    with (
        _create(scratch / "archive") as file,
        open(file.fd, "wb", closefd=False) as raw,
        gzip.GzipFile("", "wb", 1, raw) as stream,
    ):
        writer = archive.Writer(write, warn)
        with _open_folder(scratch) as folder:
            writer.add(folder, _MANIFEST, _MANIFEST)
            writer.add(folder, _DATABASE, _DATABASE)
        for name in _FOLDERS:
            if (state / name).exists():  # this one may be a link: only the operator can make it
                with _open_folder(state / name) as folder:
                    writer.add(folder, ".", name)
        writer.finish()


def _unpack(file: Path, into: Path) -> None:
    """Extracts a backup, and checks its format, its checksum and its database."""
    try:
        with gzip.open(file) as stream, tarfile.TarFile(fileobj=stream) as tar:
            if not (first := tar.next()) or first.name != _MANIFEST:
                raise ValueError("it has no manifest")
            if (found := json.loads(stream.read(min(first.size, 2**20)))["format"]) > FORMAT:
                message = f"{file} has format {found}, and this mastrad reads up to {FORMAT}."
                raise MastradError("store_too_new", f"{message} Upgrade mastrad.")
            with _open_folder(into) as folder:
                archive.extract(tar, stream, folder)
            stream.seek(0, os.SEEK_END)  # where gzip compares the checksum
        folders = (name for name in _FOLDERS if (into / name).is_dir())
        if {path.name for path in into.iterdir()} != {_DATABASE, *folders}:
            raise ValueError("it holds no database, or holds other things")
        with contextlib.closing(sqlite3.connect(into / _DATABASE)) as db:
            if not version_of(db, file):
                raise ValueError("its database is not mastrad's")
            if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise ValueError(verdict)
    except (
        *(gzip.BadGzipFile, zlib.error, EOFError, tarfile.TarError, sqlite3.DatabaseError),
        *(ValueError, KeyError, TypeError, OverflowError, FileExistsError),
    ) as error:
        message = f"{file} is damaged, or is not from `mastrad backup`: {error}."
        raise MastradError(
            "invalid_backup", f"{message} Nothing was changed. Use another."
        ) from None


def _move_aside(state: Path) -> None:
    """Moves the database and the files to a new folder, and leaves an empty database file.

    The store refuses to open an empty database, or a log with no database, and each step leaves one
    of those. The folder's name is fixed until it is whole, so that a second try adds to it.
    """
    aside, database = state / "replacing", state / _DATABASE
    aside.mkdir(mode=0o700, exist_ok=True)
    if database.exists() and database.stat().st_size:
        (state / _LOGS[0]).touch(0o600)
        database.rename(aside / _DATABASE)
    database.touch(0o600)
    (state / f"{_DATABASE}-shm").unlink(missing_ok=True)
    for path in (state / name for name in (*_LOGS, *_FOLDERS)):
        if path.is_file() and not path.stat().st_size:
            path.unlink()
        elif os.path.lexists(path):
            path.rename(aside / path.name)
    if any(aside.iterdir()):
        aside.rename(state / f"replaced-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    else:
        aside.rmdir()


@contextlib.contextmanager
def _exclusive(home: Home) -> Iterator[None]:
    """Refuses if the state is in use. Inside, no daemon starts, and opening the store waits."""
    with home.lock.open("a") as lock, _open_folder(home.state) as folder:
        if not _try_lock(lock.fileno()):
            fix = "Stop it (mastrad call daemon.stop), and restore again."
            message = f"a daemon, or another restore, is using {home.state}. {fix}"
            raise MastradError("already_running", message)
        fcntl.flock(folder, fcntl.LOCK_EX)
        for owner in Owners(home.state / "owners").others():
            message = f"process {owner.partition('-')[0]} is using {home.state}."
            raise MastradError("already_running", f"{message} Let it end, and restore again.")
        yield


@contextlib.contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """Makes a private folder, locked while it is in use, and removes those of killed backups."""
    for old in parent.glob(f"{_SCRATCH}*"):
        with contextlib.suppress(OSError), _open_folder(old) as folder:
            ours = old.lstat().st_uid == os.geteuid() and not old.is_symlink()
            if ours and any(old.iterdir()) and _try_lock(folder):  # a new one is empty until locked
                _remove_gradually(old)
    with _open_folder(new := Path(tempfile.mkdtemp("", _SCRATCH, parent))) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        try:
            yield new
        finally:
            _remove_gradually(new)


def _remove_gradually(folder: Path) -> None:
    """Shrinks each file in steps first, since freeing a large one stalls the daemon's fsync."""
    for path in folder.iterdir() if sys.platform == "linux" else ():
        with contextlib.suppress(OSError), path.open("r+b") as file:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)  # fails if another has it open
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            if (found := path.lstat()).st_nlink == 1:
                for size in reversed(range(0, found.st_size, 4 * SYNC_EVERY)):
                    file.truncate(size)
                    os.fsync(file)
    shutil.rmtree(folder)


@contextlib.contextmanager
def _open_folder(path: Path) -> Iterator[int]:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


def _try_lock(fd: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _remove(folder: Path) -> None:
    if folder.exists():  # it may hold read-only folders. `chmod -R` follows no link
        subprocess.run(["chmod", "-R", "u+rwx", folder], check=False)
        shutil.rmtree(folder)
