"""Binds the daemon's socket, which only its owner can reach, and gives each connection a task."""

import contextlib
import hashlib
import os
import socket
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import attrs
import trio

from mastrad.core.errors import MastradError
from mastrad.core.home import Home

BACKLOG = 65535  # the kernel lowers it; `socket.SOMAXCONN` is only 128 in some builds of Python
MAX_PATH = 103  # bytes in a socket's address: macOS's limit, a little under Linux's
FLUSH_TIMEOUT = 2.0


def default_socket(home: Home) -> Path:
    path = home.state / "mastrad.sock"
    if len(bytes(path)) <= MAX_PATH:
        return path
    folder = Path(f"/tmp/mastrad-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
        message = f"{folder} is not a folder that only you can enter. Remove it, or pass --socket."
        raise MastradError("socket_unusable", message)
    return folder / f"{hashlib.sha256(bytes(home.root)).hexdigest()[:24]}.sock"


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
                raise MastradError("socket_unusable", message) from None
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


class Connection(Protocol):
    @property
    def busy(self) -> bool:
        """Whether its client still waits for a response."""

    async def serve(self) -> None: ...


@attrs.define
class Listener:
    _socket: socket.socket
    _connect: Callable[[trio.SocketStream], Connection]
    _connections: set[Connection] = attrs.Factory(set)
    _accepting: trio.CancelScope = attrs.Factory(trio.CancelScope)

    async def serve(self, *, task_status: trio.TaskStatus[Any]) -> None:
        # A copy, which trio may close, so that a restart finds the socket still listening.
        self._socket.listen(BACKLOG)
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._socket.dup()))
        task_status.started()
        async with trio.open_nursery() as connections:
            with trio.CancelScope() as self._accepting:
                await trio.serve_listeners(self._handle, [listener], handler_nursery=connections)
            await trio.sleep_forever()

    def stop_accepting(self) -> None:
        self._accepting.cancel()

    async def flush(self) -> None:
        """Waits briefly for the last responses to reach their clients."""
        with trio.move_on_after(FLUSH_TIMEOUT):
            while any(connection.busy for connection in self._connections):
                await trio.sleep(0.005)

    def report(self) -> dict[str, Any]:
        return {"connections": len(self._connections)}

    async def _handle(self, stream: trio.SocketStream) -> None:
        connection = self._connect(stream)
        self._connections.add(connection)
        try:
            await connection.serve()
        finally:
            self._connections.remove(connection)
