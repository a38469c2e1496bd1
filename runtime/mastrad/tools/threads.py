"""The threads that run users' sync functions, shared fairly among end users and their runs."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any, Self
from weakref import WeakValueDictionary

import attrs
import trio

from mastrad.actors.fair import FairLimiter
from mastrad.core.context import USER_THREAD, current_owner, current_run_id
from mastrad.core.errors import MastradError

SLOTS = 256
SLOTS_FOR_RUN = 64
MAX_THREADS = 2048  # with those that were abandoned


@attrs.frozen
class ThreadPool:
    """An agent's threads. One that is abandoned gives up its slot, but is still counted."""

    slots: FairLimiter = attrs.Factory(lambda: FairLimiter(SLOTS))
    alive: FairLimiter = attrs.Factory(lambda: FairLimiter(MAX_THREADS))
    _by_run: WeakValueDictionary[str, FairLimiter] = attrs.Factory(WeakValueDictionary)

    @property
    def abandoned(self) -> int:
        return max(0, self.alive.borrowed - self.slots.borrowed)

    def slot_for(self, function: Callable[..., Any]) -> Slot:
        """Returns a place for the current run to call `function` in. An async one needs none."""
        of_run = None
        if not inspect.iscoroutinefunction(function):
            of_run = self._by_run.setdefault(current_run_id.get(), FairLimiter(SLOTS_FOR_RUN))
        return Slot(self, of_run, current_owner.get())

    async def run(self, call: Callable[[], Any]) -> Any:
        return await self.slot_for(call).run(call)


@attrs.define(eq=False)
class Slot:
    """The right to one thread. Entering waits for it, before a call is timed or journaled."""

    _pool: ThreadPool
    _of_run: FairLimiter | None
    _owner: Hashable
    _held: bool = False

    async def __aenter__(self) -> Self:
        if self._of_run and not self._held:
            await self._of_run.acquire(self)
            try:
                await self._pool.slots.acquire(self._owner)
            except BaseException:
                self._of_run.release(self)
                raise
            self._held = True
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._of_run and self._held:
            self._held = False
            self._pool.slots.release(self._owner)
            self._of_run.release(self)

    async def run(self, call: Callable[[], Any]) -> Any:
        """Calls it in a thread, and frees the slot: what it returns may need slots to await."""
        async with self:
            (value,) = await trio.to_thread.run_sync(
                lambda: [call()],  # boxed, since trio refuses a coroutine from a thread
                thread_name=USER_THREAD,
                limiter=self,  # type: ignore[arg-type]
                abandon_on_cancel=True,
            )
        return value

    # trio calls these two when the thread starts and when it really ends.
    async def acquire_on_behalf_of(self, _: object) -> None:
        if not (alive := self._pool.alive).has_room(self._owner):
            message = (
                f"it did not run: {alive.held(self._owner)} earlier calls are stuck in threads."
            )
            fix = "Give them timeouts of their own, and restart."
            raise MastradError("overloaded", f"{message} {fix}")
        alive.take(self._owner)

    def release_on_behalf_of(self, _: object) -> None:
        self._pool.alive.release(self._owner)
