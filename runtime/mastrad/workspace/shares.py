"""One end user's share of what workspaces use: commands, file operations, threads and the loop."""

import time
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Any
from weakref import WeakValueDictionary

import attrs
import trio

from mastrad.actors.fair import FairLimiter

# In all. One end user gets half of each at most.
COMMANDS = 128
LOCAL_OPERATIONS = 16  # each takes a thread
REMOTE_OPERATIONS = 128
THREADS = 4

READERS = 8  # one end user's calls that hold a file or a listing in memory
SLICE = 0.0005  # seconds


@attrs.define
class Shares:
    commands: FairLimiter = attrs.Factory(lambda: FairLimiter(COMMANDS))
    local: FairLimiter = attrs.Factory(lambda: FairLimiter(LOCAL_OPERATIONS))
    remote: FairLimiter = attrs.Factory(lambda: FairLimiter(REMOTE_OPERATIONS))
    threads: FairLimiter = attrs.Factory(lambda: FairLimiter(THREADS))
    loop: FairLimiter = attrs.Factory(lambda: FairLimiter(1))
    _by_owner: WeakValueDictionary[str, Share] = attrs.Factory(WeakValueDictionary)

    def of(self, owner: str) -> Share:
        return self._by_owner.get(owner) or self._by_owner.setdefault(owner, Share(self, owner))


@attrs.define(eq=False)
class Share:
    _all: Shares
    _owner: str
    reading: trio.Semaphore = attrs.Factory(lambda: trio.Semaphore(READERS))

    def command(self) -> AbstractAsyncContextManager[None]:
        return self._all.commands.hold(self._owner)

    def file_operation(self, *, local: bool) -> AbstractAsyncContextManager[None]:
        """Remote operations are counted apart, so that a slow store holds up no local file."""
        return (self._all.local if local else self._all.remote).hold(self._owner)

    async def in_thread[T](self, function: Callable[..., T], *args: Any) -> T:
        """Runs a function that releases the GIL, or cannot be cut into steps."""
        async with self._all.threads.hold(self._owner):
            return await trio.to_thread.run_sync(function, *args, limiter=trio.CapacityLimiter(1))

    async def collect[T](self, steps: Iterable[T | None]) -> list[T]:
        """Lists what `steps` yields, but for `None`, and lets other tasks run between steps.

        In a thread, pure Python would hold the GIL for 5 ms each time that the event loop wanted
        it. Here each turn of the loop has one short slice, which owners take in turns.
        """
        found, remaining = [], iter(steps)
        while True:
            async with self._all.loop.hold(self._owner):
                await trio.lowlevel.checkpoint()
                deadline = time.perf_counter() + SLICE
                for item in remaining:
                    if item is not None:
                        found.append(item)
                    if time.perf_counter() > deadline:
                        break
                else:
                    return found
