"""Serves one socket client: a task that reads, a task that writes, and a task for each request.

While its output buffer is full, the client's runs pause and its requests are left unread.
"""

import collections
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from mastrad import wire
from mastrad.core.errors import MastradError, log_fault
from mastrad.core.events import Sink
from mastrad.net import buffer
from mastrad.net.streams import EagerStream

log = logging.getLogger(__name__)

MAX_IN_FLIGHT = 20_000
BATCH = 8  # requests of a burst that are admitted together
BATCH_WAIT = 0.003
LONG_BURST, LONG_WAIT = 64, 0.01  # about as many a second as the daemon can run

Dispatch = Callable[[str, object, Sink], Awaitable[Any]]


class Connection:
    def __init__(self, stream: trio.SocketStream, dispatch: Dispatch) -> None:
        self._stream, self._dispatch = EagerStream(stream), dispatch
        self._output: buffer.OutputBuffer[bytes] = buffer.OutputBuffer(trio.CancelScope())
        self.wait_writable = self._output.wait_writable
        self._in_flight = 0
        self._answered = trio.lowlevel.ParkingLot()
        self._pending: collections.deque[wire.Request] = collections.deque()

    @property
    def busy(self) -> bool:
        return bool(self._output.size or self._in_flight)

    async def serve(self) -> None:
        try:
            with self._output.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._write)
                    await self._read(nursery)
                    self._output.abort()
        except* OSError:
            pass  # the client has gone
        except* Exception as error:
            log_fault(log, "a connection", error)
        finally:
            self._output.abort()
            self._stream.close()

    def send(self, event: dict[str, Any]) -> None:
        self._queue(wire.notification(wire.EVENT, event))

    async def _read(self, requests: trio.Nursery) -> None:
        decoder = wire.Decoder()
        try:
            while data := await self._stream.receive_some():
                earlier = self._in_flight
                for count, frame in enumerate(decoder.feed(data), 1):
                    self._receive_frame(frame, requests)
                    if count % BATCH == 0:
                        await self._wait_for_batch(earlier, count)
                        earlier = self._in_flight
                await self.wait_writable()
            while self.busy and not self._stream.is_hung_up():  # it only shut down its writing side
                await trio.sleep(0.05)
        except MastradError as error:
            log.warning("closing a connection: %s", error)
            self._queue(wire.failure(None, error))
            await trio.sleep(0.05)  # lets the writer send the error

    async def _wait_for_batch(self, earlier: int, count: int) -> None:
        """Waits briefly until only the `earlier` number of requests are open.

        Otherwise a burst would fill the event loop and the store's queues, ahead of other clients.
        """
        await trio.lowlevel.checkpoint()
        with trio.move_on_after(BATCH_WAIT if count <= LONG_BURST else LONG_WAIT):
            while self._in_flight > earlier:
                await self._answered.park()

    def _receive_frame(self, frame: wire.Frame, requests: trio.Nursery) -> None:
        match frame:
            case wire.Request() if self._in_flight < MAX_IN_FLIGHT:
                self._in_flight += 1
                self._pending.append(frame)
                requests.start_soon(self._answer_next, name="request")
            case wire.Request():
                message = f"a connection may have {MAX_IN_FLIGHT} requests open. Wait for some."
                self._queue(wire.failure(frame.id, MastradError("overloaded", message)))
            case wire.Malformed():
                self._queue(wire.failure(frame.id, frame.error))

    async def _answer_next(self) -> None:
        # trio starts tasks in any order, but two runs on a thread must queue in the order sent.
        request = self._pending.popleft()
        try:
            result = await self._dispatch(request.method, request.params, self)
            self._queue(wire.response(request.id, result))
        except MastradError as error:
            self._queue(wire.failure(request.id, error))
        finally:
            self._in_flight -= 1
            if self._answered:
                self._answered.unpark()

    def _queue(self, frame: bytes) -> None:
        self._output.put(frame, len(frame))

    async def _write(self) -> None:
        try:
            while data := b"".join(await self._output.take()):
                await self._stream.send_all(data, buffer.STALL_TIMEOUT)
                del data  # or an idle connection would hold on to its last answer
        except trio.TooSlowError:
            log.warning("closing a connection that has read nothing for %g s", buffer.STALL_TIMEOUT)
            self._output.abort()
