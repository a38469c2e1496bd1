"""One asyncio loop in a thread of its own, so that tools can keep their sessions between calls."""

import asyncio
import contextlib
import functools
import threading
from collections.abc import Awaitable
from typing import Any

import outcome
import trio

CANCEL_GRACE = 5.0


async def await_on_asyncio(awaitable: Awaitable[Any]) -> Any:
    loop, token = _loop(), trio.lowlevel.current_trio_token()
    tasks: list[asyncio.Task[outcome.Outcome[Any]]] = []
    done = trio.Event()

    def report(_: object) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    def start() -> None:
        # Captured, since `SystemExit` in an asyncio task would end the loop for every tool.
        tasks.append(loop.create_task(outcome.acapture(lambda: awaitable)))
        tasks[0].add_done_callback(report)

    loop.call_soon_threadsafe(start)
    try:
        await done.wait()
    except trio.Cancelled:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        with trio.move_on_after(CANCEL_GRACE, shield=True):
            await done.wait()
        raise
    return tasks[0].result().unwrap()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="asyncio tools", daemon=True).start()
    return loop
