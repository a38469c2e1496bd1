"""Enters and leaves the user's lifespan."""

import contextlib
import logging
import traceback
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio

from mastrad.core.errors import describe
from mastrad.core.problems import ConfigError, Location
from mastrad.project.project import Registry
from mastrad.tools.invoke import needs_asyncio

log = logging.getLogger(__name__)

EXIT_TIMEOUT = 10.0


class LifespanError(ConfigError):
    pass


@contextlib.asynccontextmanager
async def open_lifespan(registry: Registry) -> AsyncIterator[Any]:
    """Yields the lifespan's value. No error is thrown into it, so its clean-up always runs."""
    if not (lifespan := registry.lifespan):
        yield None
        return
    with trio.CancelScope() as exit_scope:  # opened first, since the lifespan may open a nursery
        try:
            manager = lifespan if isinstance(lifespan, AbstractAsyncContextManager) else lifespan()
            deps = await manager.__aenter__()
        except Exception as error:
            cause, fix = describe(error), "Correct it, or start what it connects to."
            if needs_asyncio(cause):
                fix = "It runs on trio. Open asyncio's things inside a tool with that backend."
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f.lineno for f in frames if f.filename == str(registry.location.file)]
            location = Location(registry.location.file, lines[-1]) if lines else registry.location
            raise LifespanError(location, f"the lifespan did not start: {cause}", fix=fix) from None
        try:
            yield deps
        finally:
            exit_scope.shield, exit_scope.deadline = True, trio.current_time() + EXIT_TIMEOUT
            try:
                await manager.__aexit__(None, None, None)
            except Exception as error:
                log.error("%s: the lifespan failed: %s", registry.location, describe(error))
