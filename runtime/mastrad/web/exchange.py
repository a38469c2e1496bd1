"""Runs the handler of one request, and responds with JSON or with server-sent events.

A client that disconnects cancels the handler, with the same effect on a run as on the socket.
"""

import codecs
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import attrs
import msgspec
import trio
from starlette.datastructures import QueryParams
from starlette.types import Receive, Scope, Send

from mastrad import api
from mastrad.actors.supervisor import open_nursery
from mastrad.core.convert import check_json, pack, unpack
from mastrad.core.errors import MastradError
from mastrad.net.buffer import OutputBuffer
from mastrad.web.errors import error_event

_encoder = msgspec.json.Encoder(enc_hook=str)

HEARTBEAT = 15.0

_STREAM = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]


def encode(data: object) -> bytes:
    try:
        return _encoder.encode(data)
    except UnicodeError:
        return _encoder.encode(unpack(pack(data)))  # replaces lone surrogates


async def send_json(send: Send, data: object, status: int = 200) -> None:
    body = encode(data)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def convert[T](data: object, cls: type[T], *, strict: bool = True) -> T:
    """Validates a request of another vendor's API, ignoring unknown keys."""
    try:
        return msgspec.convert(data, cls, strict=strict)
    except msgspec.ValidationError as error:
        raise MastradError("invalid_params", f"{str(error)[:300]}.") from None


def decode(content: bytes) -> dict[str, Any]:
    try:
        body = msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8) or b"{}")
        check_json(body, -1)  # the body itself is no level of its params
    except (ValueError, RecursionError) as error:
        message = f"cannot read the body: {error}. Send one JSON object, in UTF-8."
        raise MastradError("invalid_request", message) from None
    if not isinstance(body, dict):
        raise MastradError("invalid_request", "the body must be one JSON object.")
    return body


@attrs.define
class Exchange:
    body: dict[str, Any]
    _scope: Scope
    _send: Send
    _tasks: trio.Nursery
    _output: OutputBuffer[bytes]
    _streaming: bool = False

    @property
    def path(self) -> dict[str, Any]:
        return dict(self._scope["path_params"])

    @property
    def query(self) -> QueryParams:
        return QueryParams(self._scope["query_string"])

    def body_as[T](self, cls: type[T]) -> T:
        return convert(self.body, cls)

    async def call(
        self,
        method: str,
        params: dict[str, Any],
        on_event: Callable[[dict[str, Any]], None] = lambda event: None,
    ) -> Any:
        sink = _Sink(on_event, self._output.wait_writable)
        return await api.dispatch(self._scope["runtime"], method, params, sink)

    def begin_stream(self) -> None:
        """Starts an event stream, with status 200. The handler's return value is then ignored."""
        if not self._streaming:
            self._streaming = True
            self._tasks.start_soon(self._write)

    def emit(self, data: object, event: bytes = b"") -> None:
        """Sends a server-sent event: bytes as they are, and anything else as JSON."""
        self.begin_stream()
        name = b"event: %b\n" % event if event else b""
        self._queue(b"%bdata: %b\n\n" % (name, data if type(data) is bytes else encode(data)))

    async def answer(self, handler: Handler) -> None:
        try:
            result = await handler(self)
        except MastradError as error:
            if not self._streaming:
                raise
            self.emit(*error_event(self._scope["path"], error))
        self._output.close()
        if not self._streaming:
            await send_json(self._send, result)

    async def watch_client(self, receive: Receive) -> None:
        """Sends heartbeats, and cancels the handler if the client disconnects."""
        try:
            while True:
                with trio.move_on_after(HEARTBEAT):
                    await receive()
                    return
                if self._streaming:
                    self._queue(b":\n\n")  # or proxies take a slow tool for a dead stream
        finally:
            if not self._output.closed:  # a finished response is reported as a disconnect too
                self._output.abort()

    def _queue(self, frame: bytes) -> None:
        self._output.put(frame, len(frame))

    async def _write(self) -> None:
        await self._send({"type": "http.response.start", "status": 200, "headers": _STREAM})
        more = True
        while more:
            body, more = b"".join(await self._output.take()), not self._output.closed
            await self._send({"type": "http.response.body", "body": body, "more_body": more})


Handler = Callable[[Exchange], Awaitable[Any]]


@attrs.frozen
class Endpoint:
    """A handler, as an ASGI application."""

    handler: Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with open_nursery() as tasks:
            body = decode(scope.pop("body"))
            exchange = Exchange(body, scope, send, tasks, OutputBuffer(tasks.cancel_scope))
            tasks.start_soon(exchange.watch_client, receive)
            await exchange.answer(self.handler)


@attrs.frozen(eq=False)
class _Sink:
    send: Callable[[dict[str, Any]], None]
    wait_writable: Callable[[], Coroutine[Any, Any, None]]
