"""Bounds the runs in a process: in all, for each end user, and on each thread."""

import collections
from collections.abc import Hashable

import attrs

from mastrad.actors.fair import FairLimiter
from mastrad.core.errors import MastradError

MAX_TURNS = 1000  # on one thread, under way or queued


@attrs.frozen
class Admission:
    slots: FairLimiter = attrs.Factory(lambda: FairLimiter(1))
    """For root jobs only: a delegation that waited for its parent's slot would wait for ever."""
    _places: FairLimiter = attrs.Factory(lambda: FairLimiter(1))
    """For every run that is under way or queued."""
    _turns: collections.Counter[str] = attrs.Factory(collections.Counter)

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
