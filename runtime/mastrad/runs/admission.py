"""Bounds runs: in all, for each end user, on each thread, and on the event loop."""

import collections
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from weakref import WeakValueDictionary

import attrs
import trio

from mastrad.actors.fair import FairLimiter
from mastrad.core.errors import MastradError

MAX_TURNS = 1000  # on one thread, under way or queued
PACED_ABOVE = 8  # runs of one end user
PRECEDENCE = 0.05  # seconds for which a step of anyone else slows that end user down
SLOW_PACE = 0.01  # to one step in this time


@attrs.define
class Admission:
    _catch_up: Callable[[], Awaitable[None]]
    slots: FairLimiter = attrs.Factory(lambda: FairLimiter(1))
    """For root jobs only: a delegation that waited for its parent's slot would wait for ever."""
    _places: FairLimiter = attrs.Factory(lambda: FairLimiter(1))
    """For every run that is under way or queued."""
    _turns: collections.Counter[str] = attrs.Factory(collections.Counter)
    _pacing: WeakValueDictionary[Hashable, trio.Lock] = attrs.Factory(WeakValueDictionary)
    _last_unpaced: tuple[Hashable, float] = (None, -math.inf)
    """Who last took a step with no wait, and when."""

    def resize(self, max_runs: int, max_queued: int) -> None:
        self.slots.total, self._places.total = max_runs, max_runs + max_queued

    def check(self, owner: Hashable, thread: str | None) -> None:
        if thread and self._turns[thread] >= MAX_TURNS:
            message = f"thread {thread!r} has {MAX_TURNS} turns under way or queued."
            raise MastradError("overloaded", f"{message} Wait for some, or cancel them.")
        if not self._places.has_room(owner):
            own = self._places.held(owner)
            share = f", {own} of them this end user's, which is their share" if own else ""
            raise MastradError(
                "overloaded",
                f"{self._places.borrowed} runs are under way or queued{share}. Try again later, "
                "or raise [daemon] max_runs or max_queued in mastra.toml.",
            )

    async def pace(self, owner: Hashable) -> bool:
        """Lets an end user with many runs begin one run or step in each turn of the event loop.

        It also waits for the store to catch up. Their work then queues here, in order, and not
        ahead of everyone else's. Returns False if there was no need to wait.
        """
        if self._places.held(owner) <= PACED_ABOVE and owner not in self._pacing:
            self._last_unpaced = owner, time.monotonic()
            return False
        async with self._pacing.setdefault(owner, trio.Lock()):  # which takes a turn
            await self._catch_up()
            other, at = self._last_unpaced
            if other != owner and time.monotonic() < at + PRECEDENCE:
                await trio.sleep(SLOW_PACE)
        return True

    def enter(self, owner: Hashable, thread: str | None) -> None:
        self._places.take(owner)
        if thread:
            self._turns[thread] += 1

    def leave(self, owner: Hashable, thread: str | None) -> None:
        self._places.release(owner)
        if thread:
            self._turns[thread] -= 1
            if not self._turns[thread]:
                del self._turns[thread]
