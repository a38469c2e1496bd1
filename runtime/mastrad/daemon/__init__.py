"""Runs the daemon: takes the lock, loads the project, listens, and drains."""

import contextlib
import ctypes
import functools
import gc
import logging
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import attrs
import trio

from mastrad import api
from mastrad.actors.supervisor import ChildSpec
from mastrad.core.errors import MastradError
from mastrad.core.home import Home
from mastrad.daemon.connection import Connection
from mastrad.daemon.http import Address, Http, open_http
from mastrad.daemon.listener import Listener, bind, default_socket
from mastrad.daemon.output import queue_output
from mastrad.daemon.process import Origin, hold_lock, raise_file_limit
from mastrad.daemon.reloader import Reloader
from mastrad.daemon.signals import ExitTimer, receive_signals
from mastrad.project.discovery import Loader
from mastrad.project.project import LifespanError, Project
from mastrad.runtime import Runtime, open_runtime

log = logging.getLogger(__name__)

TRIM_INTERVAL = 10.0


def serve(home: Home, path: Path | None, address: Address | None, *, dev: bool) -> None:
    with queue_output() as drain_output:
        _serve(home, path, address, drain_output, dev=dev)
        log.info("stopped")


def _serve(
    home: Home,
    path: Path | None,
    address: Address | None,
    drain_output: Callable[[], None],
    *,
    dev: bool,
) -> None:
    origin = Origin.take()
    if not dev:
        signal.signal(signal.SIGHUP, lambda *_: None)  # until it can mean "reload"
    raise_file_limit()
    with contextlib.ExitStack() as held:
        inherited = socket.socket(fileno=origin.listener) if origin.listener else None
        path = Path(inherited.getsockname()) if inherited else path or default_socket(home)
        lock = held.enter_context(hold_lock(home, path.absolute(), origin))
        reloader = Reloader(Loader(home, guarded=dev), origin, partial=dev)
        project, errors = reloader.first()
        listener = held.enter_context(bind(path.absolute(), inherited, keep=origin.activated))
        http = held.enter_context(open_http(project, address, origin.web, dev=dev))
        daemon = _Daemon(origin, reloader, listener, http, dev)
        try:
            again = trio.run(daemon.run, project, errors)
        except LifespanError as error:
            if not dev and not origin.is_successor:
                raise
            again = trio.run(daemon.run, *reloader.without_lifespan(error.problem))
        if again:
            drain_output()
            origin.start_again(lock, listener.fileno(), http.socket.fileno() if http else None)


@attrs.frozen
class _Daemon:
    origin: Origin
    reloader: Reloader
    socket: socket.socket
    http: Http | None
    dev: bool
    on_terminal: bool = attrs.Factory(lambda: os.isatty(2))

    async def run(self, project: Project, errors: list[str]) -> bool:
        """Serves until it is stopped. Returns True if a new process is to take over."""
        timer = ExitTimer(lambda: project.settings.daemon.drain_timeout)
        with receive_signals(timer) as signals:
            async with open_runtime(project) as runtime:
                timer.drain_timeout = lambda: runtime.project.settings.daemon.drain_timeout
                runtime.directory.problems = errors
                runtime.reload = functools.partial(self._reload, runtime)
                listeners = await self._start(runtime)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._handle_signals, signals, runtime, nursery)
                    await runtime.stopping.wait()
                    await self._drain(runtime, listeners)
                    nursery.cancel_scope.cancel()
                await runtime.runs.interrupt_all()
                for listener in listeners:
                    await listener.flush()
        return runtime.restarting

    async def _start(self, runtime: Runtime) -> list[Listener]:
        start, dispatch = runtime.supervisor.start, functools.partial(api.dispatch, runtime)
        listener = Listener(self.socket, functools.partial(Connection, dispatch=dispatch))
        directory = runtime.directory
        runtime.sweeper.retention_days = lambda: runtime.project.settings.daemon.retention_days
        await runtime.sweeper.sweep()
        schedule = functools.partial(runtime.scheduler.serve, lambda: bool(directory.problems))
        await start(ChildSpec("scheduler", schedule))
        await start(ChildSpec("trimmer", functools.partial(_trim_when_idle, runtime)))
        if self.dev:
            await start(ChildSpec("watcher", functools.partial(self.reloader.watch, runtime)))
        web = [await self.http.start(runtime)] if self.http else []
        await start(ChildSpec("listener", listener.serve, report=listener.report))
        # What is loaded stays, so the collector need not walk it again and again.
        gc.freeze()

        days = runtime.project.settings.daemon.retention_days
        kept = f"{days:g} days ([daemon] retention_days)" if days else "for ever"
        agents = ", ".join(runtime.project.definitions.roots) or "no agents"
        message = "serving %s on %s (pid %d); runs with no thread are kept %s"
        log.info(message, agents, self.socket.getsockname(), os.getpid(), kept)
        if self.http:
            self.http.announce(dev=self.dev)
        self.origin.notify("READY")
        return [listener, *web]

    async def _handle_signals(
        self, signals: AsyncIterator[int], runtime: Runtime, nursery: trio.Nursery
    ) -> None:
        async for number in signals:
            terminal_closed = self.on_terminal and not os.isatty(2)
            if number == signal.SIGHUP and not (self.dev or terminal_closed):
                nursery.start_soon(self._reload_quietly, runtime)
            elif runtime.stopping.is_set() and not runtime.restarting:
                nursery.cancel_scope.cancel()
            else:
                runtime.stop()

    async def _reload(self, runtime: Runtime) -> None:
        self.origin.notify("RELOADING")
        try:
            await self.reloader.reload_everything(runtime)
        finally:
            if not runtime.stopping.is_set():
                self.origin.notify("READY")

    async def _reload_quietly(self, runtime: Runtime) -> None:
        with contextlib.suppress(MastradError):  # its errors are in the log already
            await self._reload(runtime)

    async def _drain(self, runtime: Runtime, listeners: list[Listener]) -> None:
        if runtime.restarting:
            for listener in listeners:
                listener.stop_accepting()  # new clients wait in its queue for our successor
        else:
            self.origin.notify("STOPPING")
        await runtime.supervisor.stop("watcher")
        seconds = runtime.project.settings.daemon.drain_timeout
        if count := len(runtime.runs):
            log.info("waiting up to %g s for %d runs; signal again to stop now", seconds, count)
        await runtime.drain()


async def _trim_when_idle(runtime: Runtime, *, task_status: trio.TaskStatus[None]) -> None:
    """Gives freed memory back to the system. By itself, glibc keeps most of its peak use."""
    task_status.started()
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # other allocators have none
    while True:
        await trio.sleep(TRIM_INTERVAL)
        if trim and not len(runtime.runs):
            trim(0)
