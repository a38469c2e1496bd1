"""The `daemon.*` methods."""

import functools
import os
from typing import Any

from mastrad import wire
from mastrad.api.table import NoParams, method, methods
from mastrad.core import __version__
from mastrad.core.errors import MastradError
from mastrad.core.events import Sink
from mastrad.core.schema import Schema
from mastrad.runtime import Runtime


@method("daemon.info")
async def info(runtime: Runtime, params: NoParams, sink: Sink) -> dict[str, Any]:
    """The version, the process id, and each method with the JSON Schema of its params."""
    identity = {"version": __version__, "protocol": wire.PROTOCOL, "pid": os.getpid()}
    return identity | {"methods": _methods()}


@method("daemon.status")
async def status(runtime: Runtime, params: NoParams, sink: Sink) -> dict[str, Any]:
    """The supervision tree: each actor's state, restarts and runs. And whether it is `ready`."""
    not_ready = runtime.not_ready()
    return {
        "name": "supervisor",
        "state": "stopping" if runtime.stopping.is_set() else "running",
        "pid": os.getpid(),
        "runs": len(runtime.runs),
        "problems": runtime.directory.problems,
        "ready": not not_ready,
        "not_ready": not_ready,
        "children": runtime.status(),
    }


@method("daemon.reload")
async def reload(runtime: Runtime, params: NoParams, sink: Sink) -> dict[str, Any]:
    """Loads the project again, and answers with the tree. Fails if the project has an error."""
    if not runtime.reload:
        raise MastradError("no_daemon", "only a daemon can reload. Start one with `mastrad serve`.")
    await runtime.reload()
    return await status(runtime, params, sink)


@method("daemon.stop")
async def stop(runtime: Runtime, params: NoParams, sink: Sink) -> dict[str, Any]:
    """Answers at once, then drains and exits, as on SIGTERM."""
    runtime.stop()
    return await status(runtime, params, sink)


@functools.cache
def _methods() -> dict[str, Any]:
    return {
        name: {"description": entry.description, "params": Schema.of(entry.params).schema}
        for name, entry in methods().items()
    }
