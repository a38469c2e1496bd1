"""Takes the project's lock and binds its socket: one daemon, which only its owner can reach."""

import contextlib
import fcntl
import hashlib
import json
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path

import attrs

from mastrad.core.errors import MastradError
from mastrad.core.home import DaemonRecord, Home

MAX_PATH = 103  # bytes in a socket's address: macOS's limit, a little under Linux's


def default_socket(home: Home) -> Path:
    path = home.state / "mastrad.sock"
    if len(bytes(path)) <= MAX_PATH:
        return path
    folder = Path(f"/tmp/mastrad-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
        raise _unusable(
            f"{folder} is not a folder that only you can enter. Remove it, or pass --socket."
        )
    return folder / f"{hashlib.sha256(bytes(home.root)).hexdigest()[:24]}.sock"


@contextlib.contextmanager
def hold_lock(home: Home, socket: Path, inherited: int | None, *, keep: bool) -> Iterator[int]:
    """Locks the project. `keep` leaves the socket's name in the file, for socket activation."""
    home.make_state()
    with os.fdopen(inherited, "a") if inherited else home.lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = f" (pid {other.pid})" if (other := home.daemon()) else ""
            message = f"a daemon{pid} already serves {home.root}, or a restore is under way."
            fix = "To stop the daemon: mastrad call daemon.stop"
            raise MastradError("already_running", f"{message} {fix}") from None
        if not inherited:
            file.truncate(0)
            record = attrs.asdict(DaemonRecord(os.getpid(), str(socket)))
            print(json.dumps(record), file=file, flush=True)
        try:
            yield file.fileno()
        finally:
            if not keep:  # another project's daemon may be the next to use that path
                file.truncate(0)


@contextlib.contextmanager
def bind(path: Path, inherited: socket.socket | None, *, keep: bool) -> Iterator[socket.socket]:
    with inherited or socket.socket(socket.AF_UNIX) as listener:
        if not inherited:
            try:
                _remove_stale_socket(path)
                listener.bind(str(path))
                path.chmod(0o600)  # nobody can connect before `listen`
            except OSError as error:
                cause = error.strerror or error
                message = f"cannot listen on {path}: {cause}. Choose another --socket."
                raise _unusable(message) from None
        try:
            yield listener
        finally:
            if not keep:
                path.unlink(missing_ok=True)


def _remove_stale_socket(path: Path) -> None:
    """Removes a socket that a dead daemon left, and nothing else."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()


def _unusable(message: str) -> MastradError:
    return MastradError("socket_unusable", message)
