"""Accepts connections, and gives each a task."""

import socket
from collections.abc import Callable
from typing import Any, Protocol

import attrs
import trio

FLUSH_TIMEOUT = 2.0


class Connection(Protocol):
    @property
    def busy(self) -> bool:
        """Whether its client still waits for something."""

    async def serve(self) -> None: ...


@attrs.define
class Listener:
    _socket: socket.socket
    _connect: Callable[[trio.SocketStream], Connection]
    _connections: set[Connection] = attrs.Factory(set)
    _accepting: trio.CancelScope = attrs.Factory(trio.CancelScope)

    async def serve(self, *, task_status: trio.TaskStatus[Any]) -> None:
        # A copy, which trio may close, so that a restart finds the socket still listening.
        self._socket.listen(socket.SOMAXCONN)
        listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._socket.dup()))
        task_status.started()
        async with trio.open_nursery() as connections:
            with trio.CancelScope() as self._accepting:
                await trio.serve_listeners(
                    self._serve_connection,
                    [listener],
                    handler_nursery=connections,
                )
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

    async def _serve_connection(self, stream: trio.SocketStream) -> None:
        connection = self._connect(stream)
        self._connections.add(connection)
        try:
            await connection.serve()
        finally:
            self._connections.remove(connection)
