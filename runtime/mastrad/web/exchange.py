"""One request and its answer, which is JSON or a stream of server-sent events.

A client that leaves cancels its handler, and so has the same effect on a run as on the socket.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import attrs
import trio
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from mastrad import api
from mastrad.actors.supervisor import open_nursery
from mastrad.core.errors import MastradError
from mastrad.web.bodies import convert, decode, encode, send_json
from mastrad.web.errors import error_event

HIGH_WATER = 2**20
MAX_BUFFER = 256 * 2**20
HEARTBEAT = 15.0

T = TypeVar("T")

_STREAM = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]


@attrs.define
class Exchange:
    body: dict[str, Any]
    _scope: Scope
    _send: Send
    _tasks: trio.Nursery
    _streaming: bool = False
    _finished: bool = False
    _buffer: bytearray = attrs.Factory(bytearray)
    _writer: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)
    _paused: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)

    @property
    def path(self) -> dict[str, Any]:
        return dict(self._scope["path_params"])

    @property
    def query(self) -> QueryParams:
        return QueryParams(self._scope["query_string"])

    def body_as(self, cls: type[T]) -> T:
        return convert(self.body, cls)

    async def call(
        self,
        method: str,
        params: dict[str, Any],
        on_event: Callable[[dict[str, Any]], None] = lambda event: None,
    ) -> Any:
        return await api.dispatch(
            self._scope["runtime"], method, params, _Sink(on_event, self.wait_writable)
        )

    def begin_stream(self) -> None:
        """From here on the status is 200, and what the handler returns is ignored."""
        if not self._streaming:
            self._streaming = True
            self._tasks.start_soon(self._write)

    def emit(self, data: object, event: bytes = b"") -> None:
        """Bytes go as they are, and anything else as JSON."""
        self.begin_stream()
        name = b"event: %b\n" % event if event else b""
        self._queue(b"%bdata: %b\n\n" % (name, data if type(data) is bytes else encode(data)))

    async def wait_writable(self) -> None:
        while len(self._buffer) > HIGH_WATER:
            await self._paused.park()

    async def answer(self, handler: "Handler") -> None:
        try:
            result = await handler(self)
        except MastradError as error:
            if not self._streaming:
                raise
            self.emit(*error_event(self._scope["path"], error))
        self._finished = True
        if self._streaming:
            self._writer.unpark()
        else:
            await send_json(self._send, result)

    async def watch_client(self, receive: Receive) -> None:
        """hypercorn says "disconnect" when the answer is complete, too."""
        try:
            while True:
                with trio.move_on_after(HEARTBEAT):
                    await receive()
                    return
                if self._streaming:
                    self._queue(b":\n\n")  # or proxies take a slow tool for a dead stream
        finally:
            if not self._finished:
                self._hang_up()

    def _queue(self, frame: bytes) -> None:
        if len(self._buffer) > MAX_BUFFER:
            self._hang_up()
        elif not self._tasks.cancel_scope.cancel_called:
            self._buffer += frame
            self._writer.unpark()

    def _hang_up(self) -> None:
        self._tasks.cancel_scope.cancel()
        self._buffer.clear()
        self._paused.unpark_all()

    async def _write(self) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM})
        more = True
        while more:
            if not self._buffer and not self._finished:
                await self._writer.park()
            body, more = bytes(self._buffer), not self._finished
            self._buffer.clear()
            self._paused.unpark_all()
            await self._send({"type": "http.response.body", "body": body, "more_body": more})


Handler = Callable[[Exchange], Awaitable[Any]]


@attrs.frozen
class Endpoint:
    """A handler, as an ASGI application."""

    handler: Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with open_nursery() as tasks:
            exchange = Exchange(decode(scope.pop("body")), scope, send, tasks)
            tasks.start_soon(exchange.watch_client, receive)
            await exchange.answer(self.handler)


@attrs.frozen(eq=False)
class _Sink:
    send: Callable[[dict[str, Any]], None]
    wait_writable: Callable[[], Coroutine[Any, Any, None]]
