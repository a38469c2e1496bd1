"""Handles the daemon's process: its lock, systemd's socket and notices, restarts and limits."""

import fcntl
import json
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn, Self

import attrs

from mastrad.core.errors import MastradError
from mastrad.core.home import DaemonRecord, Home

_HANDOVER = "MASTRAD_HANDOVER"
_SD_LISTEN_FDS_START = 3


@attrs.frozen
class Origin:
    """How this process was started, before a project's `.env` or its code changed anything."""

    environment: dict[str, str] = attrs.field(repr=False)
    folder: Path
    lock: int | None
    listener: int | None
    web: int | None
    activated: bool
    """Whether the socket is the service manager's, and so not ours to remove."""

    @classmethod
    def take(cls) -> Self:
        lock = listener = web = None
        meant_for_us = os.environ.pop("LISTEN_PID", None) == str(os.getpid())
        if activated := int(os.environ.pop("LISTEN_FDS", 0)) > 0 and meant_for_us:
            listener = _SD_LISTEN_FDS_START
        if handover := os.environ.pop(_HANDOVER, None):
            lock, listener, web, flag = map(int, handover.split())
            activated = bool(flag)
        for descriptor in filter(None, (lock, listener, web)):
            os.set_inheritable(descriptor, False)
        origin = cls(dict(os.environ), Path.cwd(), lock, listener, web, activated)
        os.environ.pop("NOTIFY_SOCKET", None)  # it is not for tools' children
        return origin

    @property
    def is_successor(self) -> bool:
        return self.lock is not None

    def notify(self, state: str) -> None:
        """Reports `state` to systemd, if it is listening."""
        if address := self.environment.get("NOTIFY_SOCKET"):
            message = f"{state}=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}".encode()
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message, "\0" + address[1:] if address[0] == "@" else address)

    def start_again(self, lock: int, listener: int, web: int | None) -> NoReturn:
        """Executes the same command in this process, keeping the lock and the listening sockets."""
        for descriptor in filter(None, (lock, listener, web)):
            os.set_inheritable(descriptor, True)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # unlike a handler, this outlasts an exec
        sys.stdout.flush()
        os.chdir(self.folder)
        handover = {_HANDOVER: f"{lock} {listener} {web or 0} {self.activated:d}"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self.environment | handover)


@contextmanager
def hold_lock(home: Home, address: Path, origin: Origin) -> Iterator[int]:
    """Locks the project, so that it has one daemon, and writes the socket's `address` there."""
    home.make_state()
    with os.fdopen(origin.lock, "a") if origin.lock else home.lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = f" (pid {other.pid})" if (other := home.daemon()) else ""
            message = f"a daemon{pid} already serves {home.root}, or a restore is under way."
            fix = "To stop the daemon: mastrad call daemon.stop"
            raise MastradError("already_running", f"{message} {fix}") from None
        if not origin.lock:
            file.truncate(0)
            record = attrs.asdict(DaemonRecord(os.getpid(), str(address)))
            print(json.dumps(record), file=file, flush=True)
        try:
            yield file.fileno()
        finally:
            if not origin.activated:  # another project's daemon may be the next to use that path
                file.truncate(0)


def raise_file_limit() -> None:
    """Raises the usual limit of 1,024 open files, since each run in flight holds a socket."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
