"""Clients of a daemon's socket, for blocking code and for trio and asyncio.

Each call in progress has its own connection, which is reused. So a client needs no task or thread,
a slow reader holds up only its own run, and abandoning a call closes the connection, which cancels
the run. The blocking client is the async one with waits that block, so its coroutines never yield.
"""

import abc
import collections
import contextlib
import os
import select
import socket
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, Self

import attrs

from mastrad import wire
from mastrad.core.convert import Invalid, load, parse
from mastrad.core.errors import MastradError
from mastrad.core.home import Home, StrPath
from mastrad.core.ids import new_run_id
from mastrad.core.results import Failure, RunResult
from mastrad.core.schema import Schema

RECONNECT_TIMEOUT = 10.0
MAX_IDLE = 64

_STARTS_A_RUN = "agents.run", "workflows.run"
_REPEATABLE = (".get", ".list", ".info", ".status", ".cancel", ".attach", ".answer", *_STARTS_A_RUN)


class Event(dict[str, Any]):
    """An event as a dict, whose keys can also be read as attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"a {self.get('type')} event has no {key!r}") from None


class Exchange(Protocol):
    """One request: its events, and then its result."""

    result: Any

    async def next_event(self) -> dict[str, Any] | None:
        """Waits for the next event. Returns `None` once `result` is set."""

    def close(self) -> None:
        """Abandons the request, if it is still open. That cancels a run."""


@attrs.define
class RunStream(AsyncIterator[Event], AbstractAsyncContextManager["RunStream", None]):
    """A run's events. When they end, `result` is set. Closing it early cancels the run."""

    _exchange: Exchange
    _output: Schema | None
    result: RunResult | None = None

    async def __anext__(self) -> Event:
        if self.result is None:
            if event := await self._exchange.next_event():
                return Event(event)
            self.result = _load_result(self._exchange.result, self._output)
        raise StopAsyncIteration

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        self._exchange.close()

    def __del__(self) -> None:
        self._exchange.close()


class Caller(abc.ABC):
    """The methods that the socket clients and the in-process library share."""

    async def call(self, method: str, /, **params: Any) -> Any:
        """Calls any method, and returns plain data. Raises `MastradError`."""
        exchange = self._exchange(method, params)
        while await exchange.next_event():
            pass
        return exchange.result

    async def run(self, agent: str, input: Any, *, output: Any = None, **params: Any) -> RunResult:
        """Runs an agent. With `output=SomeClass`, the result's `object` is one of those."""
        schema = _output_schema(output, params)
        result = await self.call("agents.run", agent=agent, input=input, **params)
        return _load_result(result, schema)

    def stream(self, agent: str, input: Any, *, output: Any = None, **params: Any) -> RunStream:
        schema = _output_schema(output, params)
        params |= {"agent": agent, "input": input, "stream": True}
        return RunStream(self._exchange("agents.run", params), schema)

    def stream_call(self, method: str, /, **params: Any) -> RunStream:
        """Streams any other method that follows a run, such as `workflows.run`."""
        streaming = params if method == "runs.attach" else params | {"stream": True}
        return RunStream(self._exchange(method, streaming), None)

    @abc.abstractmethod
    def _exchange(self, method: str, params: dict[str, Any]) -> Exchange: ...


def _output_schema(output: Any, params: dict[str, Any]) -> Schema | None:
    """Parses `output`, or else the option `output_schema`, and puts the result in `params`."""
    options = params.get("options") or {}
    source = output or options.get("output_schema")
    if schema := source and parse(Schema, source):
        params["options"] = {**options, "output_schema": schema}
    return schema or None


def _load_result(data: dict[str, Any], output: Schema | None) -> RunResult:
    result = load(RunResult, data)
    if output and result.object is not None:
        try:
            return attrs.evolve(result, object=output.build(result.object))
        except Invalid as invalid:  # by a validator of the class, which a daemon cannot know
            error = Failure("invalid_output", f"the answer does not make that class: {invalid}")
            return attrs.evolve(result, status="failed", object=None, error=error)
    return result


class _Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        connected.setblocking(False)
        self.decoder = wire.Decoder(max_frame=2**31, limit_values=False)

    def is_open(self) -> bool:
        """Checks an idle connection, which is readable only if the daemon has closed it."""
        try:
            self.socket.recv(1)
        except BlockingIOError:
            return True
        except OSError:
            pass
        self.socket.close()
        return False


class AsyncClient(Caller, AbstractAsyncContextManager["AsyncClient", None]):
    """The client for trio and asyncio. `project` is any folder in the project."""

    def __init__(self, project: StrPath | None = None, *, socket: StrPath | None = None) -> None:
        self._where = Path(socket).absolute() if socket else Home.find(project)
        self._idle: list[_Connection] = []
        self._has_connected = False
        self.connect = self._connect

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        while self._idle:
            self._idle.pop().socket.close()

    async def _wait(self, on: socket.socket, *, writable: bool) -> None:
        import anyio

        await (anyio.wait_writable(on) if writable else anyio.wait_readable(on))

    async def _sleep(self, seconds: float) -> None:
        import anyio

        await anyio.sleep(seconds)

    def _exchange(self, method: str, params: dict[str, Any]) -> _Exchange:
        if method in _STARTS_A_RUN and not params.get("run_id"):
            params["run_id"] = new_run_id()  # so that asking again cannot run it twice
        return _Exchange(self, method, params)

    async def _acquire(self) -> _Connection:
        with contextlib.suppress(IndexError):
            while not (connection := self._idle.pop()).is_open():
                pass
            return connection
        # Wait for a daemon that this client has reached before, since it may be restarting.
        deadline = time.monotonic() + RECONNECT_TIMEOUT
        while True:
            try:
                return _Connection(self.connect())
            except OSError as error:
                may_wait = self._has_connected or isinstance(error, BlockingIOError)
                if not may_wait or time.monotonic() > deadline:
                    raise self._unreachable(error) from None
            await self._sleep(0.02)

    def _release(self, connection: _Connection) -> None:
        if len(self._idle) < MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.socket.close()

    def _connect(self) -> socket.socket:
        where = self._where
        if isinstance(where, Home):
            if not (record := where.daemon()):
                raise FileNotFoundError
            where = Path(record.socket)
        with contextlib.ExitStack() as undo:
            connection = undo.enter_context(socket.socket(socket.AF_UNIX))
            connection.setblocking(False)
            connection.connect(os.fspath(where))
            undo.pop_all()
        self._has_connected = True
        return connection

    def _unreachable(self, error: OSError) -> MastradError:
        where = f"for {self._where.root}" if isinstance(self._where, Home) else f"at {self._where}"
        if isinstance(error, FileNotFoundError | ConnectionRefusedError):
            message = f"no daemon is running {where}. Start one with `mastrad serve`."
            return MastradError("no_daemon", message)
        return MastradError("connection_failed", f"cannot reach the daemon {where}: {error}.")


class _Exchange:
    def __init__(self, client: AsyncClient, method: str, params: dict[str, Any]) -> None:
        self.result: Any = None
        self._connection: _Connection | None = None
        self._client, self._method = client, method
        self._frames: collections.deque[wire.Frame] = collections.deque()
        # A retry may reach a dying process, whose listening socket can be the last to close.
        self._attempts = 3 if method.endswith(_REPEATABLE) else 1
        self._request = wire.request(1, method, params)
        self._last: dict[str, Any] | None = None

    async def next_event(self) -> dict[str, Any] | None:
        try:
            while not self._frames:
                await self._receive()
        except BaseException:
            self.close()
            raise
        match self._frames.popleft():
            case wire.Notification(params=dict(event)):
                self._last = event
                return event
            case wire.Response(error=MastradError(code="restarting")):
                self.close()  # a new connection waits in the socket's queue for the next process
                self._attempts += 1
                return await self.next_event()
            case wire.Response(error=error, result=result) if self._connection:
                self._client._release(self._connection)
                self._connection, self.result = None, result
                if error:
                    raise error
                return None
            case _:
                self.close()
                raise MastradError("connection_failed", "that socket is not a mastrad daemon's.")

    def close(self) -> None:
        if self._connection:
            self._connection.socket.close()
            self._connection = None

    async def _receive(self) -> None:
        if not self._connection and not self._attempts:
            message = f"the daemon went away during {self._method}, which may have taken effect."
            raise MastradError("connection_lost", message)
        try:
            connection = self._connection or await self._send()
            await self._client._wait(connection.socket, writable=False)
            if data := connection.socket.recv(2**18):
                self._frames.extend(filter(_is_known, connection.decoder.feed(data)))
            else:
                self.close()
        except ConnectionError:
            self.close()

    async def _send(self) -> _Connection:
        self._attempts -= 1
        if last := self._last:  # go on from there, so that no event comes twice
            position = {"run_id": last["run_id"], "after": last["seq"]}
            self._request = wire.request(1, "runs.attach", position)
        connection = self._connection = await self._client._acquire()
        unsent = memoryview(self._request)
        while unsent:
            try:
                unsent = unsent[connection.socket.send(unsent) :]
            except BlockingIOError:
                await self._client._wait(connection.socket, writable=True)
        return connection


def _is_known(frame: wire.Frame) -> bool:
    """Returns false for a notification other than an event, which a newer daemon may send."""
    return not isinstance(frame, wire.Notification) or frame.method == wire.EVENT


class _BlockingCaller(AsyncClient):
    async def _wait(self, on: socket.socket, *, writable: bool) -> None:
        poll = select.poll()
        poll.register(on, select.POLLOUT if writable else select.POLLIN)
        poll.poll()

    async def _sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def _run_sync[T](work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never suspends, and returns its value."""
    try:
        work.send(None)
    except StopIteration as stop:
        value: T = stop.value
        return value
    raise AssertionError("a blocking call suspended")


@attrs.frozen
class BlockingStream(Iterator[Event], AbstractContextManager["BlockingStream", None]):
    """A run's events. When they end, `result` is set. Closing it early cancels the run."""

    _stream: RunStream

    @property
    def result(self) -> RunResult | None:
        return self._stream.result

    def __next__(self) -> Event:
        try:
            return _run_sync(self._stream.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _run_sync(self._stream.aclose())


class Client(AbstractContextManager["Client", None]):
    """The blocking client, which threads may share. `project` is any folder in the project."""

    def __init__(self, project: StrPath | None = None, *, socket: StrPath | None = None) -> None:
        self._caller = _BlockingCaller(project, socket=socket)

    @classmethod
    def through(cls, connect: Callable[[], socket.socket]) -> Self:
        """Makes a client whose connections come from `connect`."""
        client = cls(socket="this process")
        client._caller.connect = connect
        return client

    def as_async(self) -> AsyncClient:
        """Makes an async client of the same daemon or runtime."""
        client = AsyncClient(socket="another client's")
        client._where, client._has_connected = self._caller._where, self._caller._has_connected
        client.connect = self._caller.connect
        return client

    def call(self, method: str, /, **params: Any) -> Any:
        """Calls any method, and returns plain data. Raises `MastradError`."""
        return _run_sync(self._caller.call(method, **params))

    def run(self, agent: str, input: Any, *, output: Any = None, **params: Any) -> RunResult:
        """Runs an agent. With `output=SomeClass`, the result's `object` is one of those."""
        return _run_sync(self._caller.run(agent, input, output=output, **params))

    def stream(
        self, agent: str, input: Any, *, output: Any = None, **params: Any
    ) -> BlockingStream:
        return BlockingStream(self._caller.stream(agent, input, output=output, **params))

    def stream_call(self, method: str, /, **params: Any) -> BlockingStream:
        """Streams any other method that follows a run, such as `workflows.run`."""
        return BlockingStream(self._caller.stream_call(method, **params))

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _run_sync(self._caller.aclose())
