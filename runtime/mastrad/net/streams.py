"""A socket stream for paths that run once for each token.

trio's own tries each call, yields to the scheduler, and only then waits. Here a read waits first,
since data is seldom ready, and a write waits only if it must. That halves the work.
"""

import math
import select
import socket

import trio


class EagerStream(trio.abc.Stream):
    def __init__(self, stream: trio.SocketStream) -> None:
        self._socket = socket.socket(fileno=stream.socket.detach())
        self._socket.setblocking(False)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                return self._socket.recv(max_bytes or 2**16)
            except BlockingIOError:
                pass

    def send_nowait(self, data: bytes | bytearray | memoryview) -> int:
        """Sends what the kernel has room for, and returns how many bytes that was."""
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0

    async def send_all(self, data: bytes | bytearray | memoryview, stall: float = math.inf) -> None:
        """Sends all of `data`. Raises `TooSlowError` if the peer reads nothing for `stall` s."""
        unsent = memoryview(data)
        while unsent := unsent[self.send_nowait(unsent) :]:
            with trio.fail_after(stall):
                await self.wait_send_all_might_not_block()

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._socket)

    def is_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self._socket, select.POLLHUP)
        return bool(poll.poll(0))

    def close(self) -> None:
        if self._socket.fileno() != -1:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
