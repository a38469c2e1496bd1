"""Serves one HTTP connection: hypercorn's protocol classes on our own socket loop.

Those classes are not public, so pyproject.toml pins hypercorn's minor version. The public
`hypercorn.trio.serve` will not do. Its writes are shielded and have no timeout, so a client that
stops reading is never disconnected, and blocks shutdown. It also takes 17 to 22% more CPU for a
streamed run (scripts/bench_http.py: 2.6 ms against 2.1 ms).
"""

import contextlib
import functools
import logging
import math
import resource
from typing import Any

import h2.errors
import h2.events
import h2.exceptions
import trio
from hypercorn.config import Config
from hypercorn.events import Event, RawData, Updated
from hypercorn.protocol import ProtocolWrapper
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mastrad.core.errors import log_fault
from mastrad.net import buffer
from mastrad.net.streams import EagerStream

log = logging.getLogger(__name__)

IDLE_TIMEOUT = 75.0  # longer than clients and proxies keep an idle connection
MAX_ANONYMOUS = 8192
ANONYMOUS_READ = 2**12  # bytes in a turn of the event loop, since tiny frames are slow to parse
HTTP2_PIECE = 2**16

CONFIG = Config.from_mapping(
    errorlog=log,
    include_server_header=False,
    h11_max_incomplete_size=2**16,  # browsers send every cookie of localhost, whatever its port
    keep_alive_max_requests=2**31,  # at this limit, HTTP/2 loses the responses under way
    max_app_queue_size=2**20,  # the middleware reads each body at once; a full queue would deadlock
)


class AnonymousClients:
    """Bounds the connections that have shown no token, and their requests, by closing the oldest.

    Refusing the newest would lock out the real client, which is anonymous until its first request.
    """

    def __init__(self) -> None:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit = min(MAX_ANONYMOUS, files // 4) if files > 0 else MAX_ANONYMOUS
        self._open: dict[object, HttpConnection] = {}

    def add(self, key: object, connection: HttpConnection) -> None:
        self._open[key] = connection
        if len(self._open) > self._limit:
            self._open.pop(next(iter(self._open))).close_if_anonymous()

    def discard(self, key: object) -> None:
        self._open.pop(key, None)


class HttpConnection:
    def __init__(
        self, app: ASGIApp, anonymous: AnonymousClients, stream: trio.SocketStream
    ) -> None:
        self._app, self._anonymous, self._stream = app, anonymous, EagerStream(stream)
        self._authorized = self._stalled = False
        self._scope = trio.CancelScope(relative_deadline=IDLE_TIMEOUT)
        self._writing = trio.StrictFIFOLock()
        self._in_flight = 0

    @property
    def busy(self) -> bool:
        return bool(self._in_flight)

    def close_if_anonymous(self) -> None:
        if not self._authorized:
            self._scope.cancel()

    async def serve(self) -> None:
        self._anonymous.add(self, self)
        try:
            with contextlib.closing(self._stream), self._scope:
                async with TaskGroup() as tasks:
                    await self._read(tasks)
                    self._scope.cancel()
        except* Exception as error:
            if self._authorized:  # or anyone could fill the log
                log_fault(log, "a connection", error)
        finally:
            self._anonymous.discard(self)

    def _on_authorized(self) -> None:
        self._authorized = True
        self._anonymous.discard(self)

    async def _read(self, tasks: TaskGroup) -> None:
        app: Any = self._answer  # hypercorn's own ASGI types are narrower than Starlette's
        context, state = WorkerContext(None), ConnectionState({})
        protocol = ProtocolWrapper(
            app, CONFIG, context, tasks, state, ssl=False, client=None, server=None, send=self._send
        )
        await protocol.initiate()
        # hypercorn raises KeyError if a client goes on with an HTTP/2 body that has been refused.
        with contextlib.suppress(OSError, KeyError):
            while data := await self._stream.receive_some(
                None if self._authorized else ANONYMOUS_READ
            ):
                await protocol.handle(RawData(data))

    async def _answer(self, scope: Scope, receive: Receive, send: Any, *_: object) -> None:
        stream = send.__self__  # hypercorn's state of this request
        scope["on_authorized"] = self._on_authorized
        self._in_flight += 1
        self._scope.deadline, self._stalled = math.inf, False
        if not self._authorized:
            self._anonymous.add(stream, self)
        try:
            await self._app(scope, receive, functools.partial(self._respond, stream))
        finally:
            self._anonymous.discard(stream)
            self._in_flight -= 1
            if not self._in_flight:
                self._scope.relative_deadline = 0 if self._stalled else IDLE_TIMEOUT

    async def _respond(self, stream: Any, message: Message) -> None:
        if message["type"] == "http.response.start":  # nobody will read the rest of the body
            stream.app_put = functools.partial(_unless_body, stream.app_put)
        if message["type"] != "http.response.body" or stream.scope["http_version"] != "2":
            await stream.app_send(message)
        elif not await _send_http2_body(stream, message):
            self._stalled = True  # its other streams go on, since a proxy's are other users'

    async def _send(self, event: Event) -> None:
        match event:
            case RawData() if not self._scope.cancel_called:
                try:
                    await self._write(memoryview(event.data))
                except OSError, trio.TooSlowError:
                    self._scope.cancel()
                except trio.Cancelled:
                    self._scope.cancel()  # nothing can follow half a message
                    raise
            case Updated():
                pass  # it calls an HTTP/2 connection busy that has no request, or only reset ones
            case _:
                self._scope.cancel()

    async def _write(self, data: memoryview) -> None:
        if not self._writing.locked():
            data = data[self._stream.send_nowait(data) :]
        if data:
            async with self._writing:
                await self._stream.send_all(data, buffer.STALL_TIMEOUT)


async def _unless_body(put: Send, message: Message) -> None:
    if message["type"] != "http.request":
        await put(message)


async def _send_http2_body(stream: Any, message: Message) -> bool:
    """Sends as fast as the client's window allows. If it stalls, resets it and returns False.

    By itself, hypercorn buffers without limit for a closed window, and then waits for ever.
    """
    protocol, id, body = stream.send.__self__, stream.stream_id, message.get("body", b"")
    for start in range(0, len(body), HTTP2_PIECE):
        if stream.closed or not (unsent := protocol.stream_buffers.get(id)):
            break
        with trio.move_on_after(buffer.STALL_TIMEOUT) as stall:
            piece = body[start : start + HTTP2_PIECE]
            await stream.app_send({**message, "body": piece, "more_body": True})
            if unsent.buffer:
                await unsent.drain()
        if stall.cancelled_caught:
            await unsent.close()
            with contextlib.suppress(h2.exceptions.ProtocolError):  # the client has reset it
                protocol.connection.reset_stream(id, h2.errors.ErrorCodes.CANCEL)
            await protocol._handle_events([h2.events.StreamReset(stream_id=id)])
            return False
    if not stream.closed and not message.get("more_body"):
        await stream.app_send({**message, "body": b""})
    return True
