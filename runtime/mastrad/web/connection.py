"""One HTTP client: hypercorn's protocol, on a socket that a client cannot hold for ever.

hypercorn's own server spends a task on each idle spell, and a lock and a shield on each write.
"""

import contextlib
import logging
import math

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.events import Event, RawData, Updated
from hypercorn.protocol import ProtocolWrapper
from hypercorn.trio.task_group import TaskGroup
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from starlette.types import ASGIApp, Receive, Scope, Send

from mastrad.net.streams import EagerStream

log = logging.getLogger(__name__)

STALL = 60.0
IDLE = 75.0  # longer than clients and proxies keep an idle connection

CONFIG = Config.from_mapping(
    errorlog=log,
    include_server_header=False,
    h11_max_incomplete_size=2**16,  # browsers send every cookie of localhost, whatever its port
    max_app_queue_size=2**20,  # the gate reads each body at once; a full queue would deadlock
)


class HttpConnection:
    def __init__(self, app: ASGIApp, stream: trio.SocketStream) -> None:
        self._app, self._stream = app, EagerStream(stream)
        self._life = trio.CancelScope(relative_deadline=IDLE)
        self._writing = trio.StrictFIFOLock()
        self._in_flight = 0

    @property
    def busy(self) -> bool:
        return bool(self._in_flight)

    async def serve(self) -> None:
        try:
            with contextlib.closing(self._stream), self._life:
                async with TaskGroup() as tasks:
                    await self._read(tasks)
                    self._life.cancel()
        except* Exception:
            log.exception("a connection met a fault")

    async def _read(self, tasks: TaskGroup) -> None:
        protocol = ProtocolWrapper(
            ASGIWrapper(self._answer),  # type: ignore[arg-type]
            CONFIG,
            WorkerContext(None),
            tasks,
            ConnectionState({}),
            ssl=False,
            client=None,
            server=None,
            send=self._obey,
        )
        await protocol.initiate()
        with contextlib.suppress(OSError):
            while data := await self._stream.receive_some():
                await protocol.handle(RawData(data))

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._in_flight += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._in_flight -= 1

    async def _obey(self, event: Event) -> None:
        match event:
            case RawData() if not self._life.cancel_called:
                try:
                    await self._write(memoryview(event.data))
                except (OSError, trio.TooSlowError):
                    self._life.cancel()
                except trio.Cancelled:
                    self._life.cancel()  # nothing can follow half a message
                    raise
            case Updated():
                self._life.relative_deadline = IDLE if event.idle else math.inf
            case _:
                self._life.cancel()

    async def _write(self, data: memoryview) -> None:
        if not self._writing.locked():
            data = data[self._stream.send_nowait(data) :]
        if data:
            async with self._writing:
                while data := data[self._stream.send_nowait(data) :]:
                    with trio.fail_after(STALL):
                        await self._stream.wait_send_all_might_not_block()
