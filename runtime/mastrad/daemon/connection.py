"""One client: a task that reads, a task that writes, and a task for each request.

Output waits in one buffer. Past `HIGH_WATER` this client's runs pause and its requests are left
unread; if it then takes nothing for `STALL` seconds, or the buffer reaches `MAX_BUFFER`, it is
closed.
"""

import collections
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from mastrad import wire
from mastrad.core.errors import MastradError
from mastrad.core.events import Sink
from mastrad.net.streams import EagerStream

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 20_000
HIGH_WATER = 2**20
MAX_BUFFER = 256 * 2**20
STALL = 60.0

Dispatch = Callable[[str, object, Sink], Awaitable[Any]]


class Connection:
    def __init__(self, stream: trio.SocketStream, dispatch: Dispatch) -> None:
        self._stream, self._dispatch = EagerStream(stream), dispatch
        self._buffer = bytearray()
        self._in_flight = 0
        self._unbegun: collections.deque[wire.Request] = collections.deque()
        self._writer = trio.lowlevel.ParkingLot()
        self._paused = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope()

    @property
    def busy(self) -> bool:
        return bool(self._buffer or self._in_flight)

    async def serve(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    await self._read(nursery)
                    self._close()
        except* OSError:
            pass  # the client has gone
        except* Exception:
            log.exception("a connection met a fault")
        finally:
            self._close()
            self._stream.close()

    def send(self, event: dict[str, Any]) -> None:
        self._queue(wire.notification("run.event", event))

    async def wait_writable(self) -> None:
        while len(self._buffer) > HIGH_WATER:
            await self._paused.park()

    def _close(self) -> None:
        self._scope.cancel()
        self._buffer.clear()
        self._paused.unpark_all()

    async def _read(self, requests: trio.Nursery) -> None:
        decoder = wire.Decoder()
        try:
            while data := await self._stream.receive_some():
                for frame in decoder.feed(data):
                    self._take(frame, requests)
                await self.wait_writable()
            while self.busy and not self._stream.is_hung_up():  # it has only finished writing
                await trio.sleep(0.05)
        except MastradError as error:
            log.warning("closing a connection: %s", error)
            self._queue(wire.failure(None, error))
            await trio.sleep(0.05)  # the writer's chance to say why

    def _take(self, frame: wire.Frame, requests: trio.Nursery) -> None:
        match frame:
            case wire.Request() if self._in_flight < MAX_IN_FLIGHT:
                self._in_flight += 1
                self._unbegun.append(frame)
                requests.start_soon(self._answer_next, name="request")
            case wire.Request():
                message = f"a connection may have {MAX_IN_FLIGHT} requests open. Wait for some."
                self._queue(wire.failure(frame.id, MastradError("overloaded", message)))
            case wire.Malformed():
                self._queue(wire.failure(frame.id, frame.error))

    async def _answer_next(self) -> None:
        # trio starts tasks in any order, but two runs on a thread must queue in the order sent.
        request = self._unbegun.popleft()
        try:
            result = await self._dispatch(request.method, request.params, self)
            self._queue(wire.response(request.id, result))
        except MastradError as error:
            self._queue(wire.failure(request.id, error))
        finally:
            self._in_flight -= 1

    def _queue(self, frame: bytes) -> None:
        if len(self._buffer) > MAX_BUFFER:
            self._close()
        elif not self._scope.cancel_called:
            if not self._buffer:
                self._writer.unpark()
            self._buffer += frame

    async def _write(self) -> None:
        buffer = self._buffer
        while True:
            if not buffer:
                await self._writer.park()
            del buffer[: self._stream.send_nowait(buffer)]
            if self._paused and len(buffer) <= HIGH_WATER:
                self._paused.unpark_all()
            if buffer:
                with trio.move_on_after(STALL) as stall:
                    await self._stream.wait_send_all_might_not_block()
                if stall.cancelled_caught:
                    log.warning("closing a connection that has read nothing for %g s", STALL)
                    self._close()
