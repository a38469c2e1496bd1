"""Serves one HTTP connection: hypercorn's protocol classes on our own socket loop.

Those classes are not public, so pyproject.toml pins hypercorn's minor version. The public
`hypercorn.trio.serve` will not do. Its writes are shielded and have no timeout, so a client that
stops reading is never disconnected, and blocks shutdown. It also takes 17 to 22% more CPU for a
streamed run (scripts/bench_http.py: 2.6 ms against 2.1 ms).
"""

import contextlib
import logging
import math
from typing import Any

import trio
from hypercorn.config import Config
from hypercorn.events import Event, RawData, Updated
from hypercorn.protocol import ProtocolWrapper
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp, Receive, Scope, Send

from mastrad.net import buffer
from mastrad.net.streams import EagerStream

log = logging.getLogger(__name__)

IDLE_TIMEOUT = 75.0  # longer than clients and proxies keep an idle connection

CONFIG = Config.from_mapping(
    errorlog=log,
    include_server_header=False,
    h11_max_incomplete_size=2**16,  # browsers send every cookie of localhost, whatever its port
    max_app_queue_size=2**20,  # the middleware reads each body at once; a full queue would deadlock
)


class HttpConnection:
    def __init__(self, app: ASGIApp, stream: trio.SocketStream) -> None:
        self._app, self._stream = app, EagerStream(stream)
        self._scope = trio.CancelScope(relative_deadline=IDLE_TIMEOUT)
        self._writing = trio.StrictFIFOLock()
        self._in_flight = 0

    @property
    def busy(self) -> bool:
        return bool(self._in_flight)

    async def serve(self) -> None:
        try:
            with contextlib.closing(self._stream), self._scope:
                async with TaskGroup() as tasks:
                    await self._read(tasks)
                    self._scope.cancel()
        except* Exception:
            log.exception("a connection failed")

    async def _read(self, tasks: TaskGroup) -> None:
        app: Any = self._answer  # hypercorn's own ASGI types are narrower than Starlette's
        context, state = WorkerContext(None), ConnectionState({})
        protocol = ProtocolWrapper(
            app, CONFIG, context, tasks, state, ssl=False, client=None, server=None, send=self._send
        )
        await protocol.initiate()
        with contextlib.suppress(OSError):
            while data := await self._stream.receive_some():
                await protocol.handle(RawData(data))

    async def _answer(self, scope: Scope, receive: Receive, send: Send, *_: object) -> None:
        self._in_flight += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._in_flight -= 1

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
                self._scope.relative_deadline = IDLE_TIMEOUT if event.idle else math.inf
            case _:
                self._scope.cancel()

    async def _write(self, data: memoryview) -> None:
        if not self._writing.locked():
            data = data[self._stream.send_nowait(data) :]
        if data:
            async with self._writing:
                await self._stream.send_all(data, buffer.STALL_TIMEOUT)
