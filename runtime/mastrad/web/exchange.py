"""Runs the handler of one request, and responds with JSON, server-sent events or an error.

A client that disconnects cancels the handler, with the same effect on a run as on the socket.
"""

import codecs
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import attrs
import msgspec
import trio
from starlette.datastructures import QueryParams
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from mastrad import api
from mastrad.actors.supervisor import open_nursery
from mastrad.core.convert import check_json, pack, unpack
from mastrad.core.errors import MastradError
from mastrad.net.buffer import OutputBuffer

Data = dict[str, Any]
OnEvent = Callable[[Data], None]

HEARTBEAT = 15.0

_encoder = msgspec.json.Encoder(enc_hook=str)
_STREAM = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"x-accel-buffering", b"no")]
_STATUSES = {
    401: ("unauthorized",),
    403: ("forbidden", "read_only"),
    404: ("not_found",),
    405: ("not_allowed",),
    408: ("too_slow",),
    409: ("exists", "taken", "busy", "elsewhere"),
    413: ("too_large",),
    429: ("overloaded",),
    500: ("internal_error", "crashed", "failed"),
    503: ("restarting", "shutting_down", "unavailable", "stopped"),
}


class RunError(MastradError):
    """A run began, and gave no answer. Its tools may have had their effect."""

    @classmethod
    def of(cls, result: Data) -> RunError:
        run_id, status = result["run_id"], result["status"]
        error = result["error"] or {"code": status, "message": f"run {run_id} was {status}."}
        return cls(error["code"], error["message"], {"run_id": run_id})


def unsupported(what: str, fix: str) -> MastradError:
    return MastradError("unsupported", f"mastrad does not support {what}. {fix}")


def status_of(error: MastradError) -> int:
    """Chooses a status by the code's suffix, so that a new `…_not_found` needs no entry."""
    if isinstance(error, RunError):
        return 424  # SDKs repeat a request that got a 5xx, and would run the tools again
    return next((status for status, ends in _STATUSES.items() if error.code.endswith(ends)), 400)


def _fields_of(error: MastradError) -> Data:
    return {"code": error.code, "message": error.message, "details": error.details}


def error_body(path: str, error: MastradError) -> Data:
    """Formats an error as the clients of that path expect it."""
    if path.startswith("/api/"):
        return {"error": error.message, "code": error.code}
    if path.startswith("/v1/"):
        is_clients = status_of(error) < 500 and not isinstance(error, RunError)
        kind = "invalid_request_error" if is_clients else "server_error"
        return {"error": _fields_of(error) | {"type": kind, "param": None}}
    return {"error": _fields_of(error)}


def error_event(path: str, error: MastradError) -> tuple[Data, bytes]:
    """Returns the data and the name of the event that ends a stream with an error."""
    if path.startswith("/api/"):
        return {"type": "error", "payload": {"error": _fields_of(error)}}, b""
    if path.startswith("/v1/"):
        return error_body(path, error), b""
    return _fields_of(error), b"error"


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


def _decode(content: bytes) -> Data:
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
    body: Data
    _scope: Scope
    _send: Send
    _tasks: trio.Nursery
    _output: OutputBuffer[bytes]
    _streaming: bool = False

    @property
    def path(self) -> Data:
        return dict(self._scope["path_params"])

    @property
    def query(self) -> QueryParams:
        return QueryParams(self._scope["query_string"])

    async def call(self, method: str, params: Data, on_event: OnEvent = lambda event: None) -> Any:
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


def route(verb: str, path: str, handler: Handler) -> Route:
    return Route(path, _Endpoint(handler), methods=[verb])


@attrs.frozen
class _Endpoint:
    handler: Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with open_nursery() as tasks:
            body = _decode(scope.pop("body"))
            exchange = Exchange(body, scope, send, tasks, OutputBuffer(tasks.cancel_scope))
            tasks.start_soon(exchange.watch_client, receive)
            await exchange.answer(self.handler)


@attrs.frozen(eq=False)
class _Sink:
    send: OnEvent
    wait_writable: Callable[[], Coroutine[Any, Any, None]]
