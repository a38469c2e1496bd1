"""mastrad as a library: the same runtime and the same methods, in the caller's process."""

import collections
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import attrs
import trio

from mastrad import api
from mastrad.actors.supervisor import open_nursery
from mastrad.client import Caller
from mastrad.core.errors import MastradError
from mastrad.core.events import NullSink
from mastrad.core.home import Home, StrPath
from mastrad.core.problems import Problems
from mastrad.net.buffer import OutputBuffer
from mastrad.project.project import Project, Registry, from_code
from mastrad.runtime import Runtime, open_runtime

log = logging.getLogger(__name__)

HIGH_WATER = 1000  # events that may wait for a reader before the run pauses

Event = dict[str, Any]


class Mastra(Registry):
    """What is registered in code: in a project's mastra.py, or in a program of your own."""

    __slots__ = ()

    @contextlib.asynccontextmanager
    async def open(self, project: StrPath | None = None) -> AsyncIterator[App]:
        """Runs these agents, and discovers no others.

        Settings, .env and the database are those of the project that holds the folder `project`
        (by default the working directory). With no project there, that folder holds the state.
        """
        if not trio.lowlevel.in_trio_task():
            fix = "Under asyncio, use AsyncClient and a daemon."
            raise MastradError("needs_trio", f"`mastra.open()` runs under trio. {fix}")
        home, problems = Home.nearest(project) or Home(Path(project or ".").resolve()), Problems()
        assembled = from_code(home, self, problems)
        problems.raise_errors()
        for warning in problems.found:
            log.warning("%s", warning)
        async with open_app(assembled) as app:
            yield app


@attrs.frozen
class App(Caller):
    """An open runtime. It has the methods of `AsyncClient`."""

    runtime: Runtime
    _nursery: trio.Nursery

    async def call(self, method: str, /, **params: Any) -> Any:
        return await api.dispatch(self.runtime, method, params, NullSink())

    def _exchange(self, method: str, params: dict[str, Any]) -> _Exchange:
        exchange = _Exchange()
        self._nursery.start_soon(exchange.run, self.runtime, method, params)
        return exchange


@contextlib.asynccontextmanager
async def open_app(project: Project) -> AsyncIterator[App]:
    async with open_runtime(project) as runtime, open_nursery() as nursery:
        yield App(runtime, nursery)
        nursery.cancel_scope.cancel()


class _Exchange:
    """One streamed call: the method's `Sink`, and the `Exchange` that the caller reads."""

    def __init__(self) -> None:
        self.result: Any = None
        self._error: MastradError | None = MastradError("cancelled", "the stream was closed.")
        self._output: OutputBuffer[Event] = OutputBuffer(trio.CancelScope(), HIGH_WATER, math.inf)
        self.wait_writable = self._output.wait_writable
        self._unread: collections.deque[Event] = collections.deque()
        self._loop = trio.lowlevel.current_trio_token()

    async def run(self, runtime: Runtime, method: str, params: dict[str, Any]) -> None:
        try:
            with contextlib.closing(self._output), self._output.scope:
                self.result = await api.dispatch(runtime, method, params, self)
                self._error = None
        except MastradError as error:
            self._error = error

    def send(self, event: Event) -> None:
        self._output.put(event, 1)

    async def next_event(self) -> Event | None:
        if not self._unread:
            self._unread.extend(await self._output.take())
        if self._unread:
            return self._unread.popleft()
        if self._error:
            raise self._error
        return None

    def close(self) -> None:
        if not self._output.closed:  # the garbage collector calls this too, from any thread
            self._loop.run_sync_soon(self._output.scope.cancel)
