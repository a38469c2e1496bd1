"""A runtime for one command, in a thread. The terminal and Ctrl-C stay with the main thread."""

import concurrent.futures
import contextlib
import functools
import logging
import socket
import threading
from collections.abc import Callable, Iterator

import trio

from mastrad import api
from mastrad.actors.supervisor import open_nursery
from mastrad.cli import logs
from mastrad.client import Client
from mastrad.core.errors import MastradError
from mastrad.core.home import STATE, Home
from mastrad.core.problems import Problems
from mastrad.daemon.connection import Connection
from mastrad.project.discovery import discover
from mastrad.project.project import Project, Registry, from_code
from mastrad.runtime import open_runtime

Handles = tuple[Callable[[socket.socket], None], Callable[[], None]]


@contextlib.contextmanager
def open_in_process(home: Home, agents: bool) -> Iterator[Client]:
    logs.log_to_stderr(logs.Plain("mastrad: %(message)s"), logging.WARNING)
    logging.getLogger("mastrad.models.catalog").setLevel(logging.INFO)
    logging.getLogger("mastrad.runs").disabled = True  # the command reports its own run
    logging.getLogger("mastrad.project.directory").disabled = True  # and a stored agent's faults
    if not agents and not home.state.exists() and home.state.name != STATE:
        raise MastradError("store_unavailable", f"there is no {home.state}. Check --state-dir.")
    problems = Problems()
    project = discover(home, problems) if agents else from_code(home, Registry(), Problems())
    problems.raise_errors()

    ready = concurrent.futures.Future[Handles]()
    thread = threading.Thread(target=trio.run, args=(_serve, project, ready), daemon=True)
    thread.start()
    accept, stop = ready.result()

    def connect() -> socket.socket:
        ours, theirs = socket.socketpair()
        accept(theirs)
        return ours

    try:
        with Client.through(connect) as client:
            yield client
    finally:
        stop()
        thread.join()


async def _serve(project: Project, ready: concurrent.futures.Future[Handles]) -> None:
    soon = trio.lowlevel.current_trio_token().run_sync_soon
    try:
        async with open_runtime(project, recovers=False) as runtime, open_nursery() as connections:

            def accept(end: socket.socket) -> None:
                stream = trio.SocketStream(trio.socket.from_stdlib_socket(end))
                connection = Connection(stream, functools.partial(api.dispatch, runtime))
                connections.start_soon(connection.serve)

            ready.set_result((lambda end: soon(accept, end), lambda: soon(runtime.stop)))
            await runtime.stopping.wait()
            connections.cancel_scope.cancel()
    except Exception as error:
        if ready.done():
            raise
        ready.set_exception(error)
