"""mastrad as a library: the same runtime and the same methods, in the caller's process."""

import collections
import contextlib
import logging
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import attrs
import trio

from mastrad import api
from mastrad.actors.supervisor import open_nursery
from mastrad.client.caller import Caller
from mastrad.core.errors import MastradError
from mastrad.core.events import NullSink
from mastrad.core.home import Home, StrPath
from mastrad.core.problems import Problems
from mastrad.project.project import Project, Registry, from_code
from mastrad.runtime import Runtime, open_runtime

log = logging.getLogger(__name__)

HIGH_WATER = 1000  # events that may wait for a reader before the run pauses


class Mastra(Registry):
    """Things registered in code: in a project's mastra.py, or in a program of your own."""

    __slots__ = ()

    @contextlib.asynccontextmanager
    async def open(self, project: StrPath | None = None) -> AsyncIterator["App"]:
        """Runs these agents, and discovers no others.

        Settings, .env and the database are those of the project that holds the folder `project`
        (by default the working directory). With no project there, that folder holds the state.
        """
        if not trio.lowlevel.in_trio_task():
            message = (
                "`mastra.open()` runs under trio. Under asyncio, use AsyncClient and a daemon."
            )
            raise MastradError("needs_trio", message)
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

    def _exchange(self, method: str, params: dict[str, Any]) -> "_Exchange":
        exchange = _Exchange()
        self._nursery.start_soon(exchange.carry_out, self.runtime, method, params)
        return exchange


@contextlib.asynccontextmanager
async def open_app(project: Project) -> AsyncIterator[App]:
    async with open_runtime(project) as runtime, open_nursery() as nursery:
        yield App(runtime, nursery)
        nursery.cancel_scope.cancel()


class _Exchange:
    """The run's sink at one end, and its reader's source at the other."""

    def __init__(self) -> None:
        self.result: Any = None
        self._events: collections.deque[dict[str, Any]] = collections.deque()
        self._error: MastradError | None = None
        self._done = False
        self._scope = trio.CancelScope()
        self._loop = trio.lowlevel.current_trio_token()
        self._changed = trio.lowlevel.ParkingLot()

    async def carry_out(self, runtime: Runtime, method: str, params: dict[str, Any]) -> None:
        self._error = MastradError("cancelled", "the stream was closed.")
        try:
            with self._scope:
                self.result = await api.dispatch(runtime, method, params, self)
                self._error = None
        except MastradError as error:
            self._error = error
        finally:
            self._done = True
            self._changed.unpark_all()

    def send(self, event: dict[str, Any]) -> None:
        self._events.append(event)
        self._changed.unpark_all()

    async def wait_writable(self) -> None:
        while len(self._events) > HIGH_WATER and not self._done:
            await self._changed.park()

    async def next_event(self) -> dict[str, Any] | None:
        while not self._events and not self._done:
            await self._changed.park()
        if len(self._events) == HIGH_WATER:
            self._changed.unpark_all()
        if self._events:
            return self._events.popleft()
        if self._error:
            raise self._error
        return None

    def close(self) -> None:
        if not self._done:  # the garbage collector calls this too, from anywhere
            self._loop.run_sync_soon(self._scope.cancel)
