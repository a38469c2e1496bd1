"""Shares the limited number of live sandboxes among end users.

Sandboxes with a call under way are shared out by a `FairLimiter`. Any other can be stopped to make
room, so a newcomer never waits for an idle sandbox or for a background command.
"""

import collections
import contextlib
import math
from collections.abc import AsyncIterator, Callable

import attrs
import trio

from mastrad.actors.fair import FairLimiter
from mastrad.actors.lazy import LazyPool
from mastrad.core.errors import MastradError
from mastrad.workspace.actor import WorkspaceActor

WAIT = 60.0
MOST_SPARED = 0.75


@attrs.define
class _Seat:
    """One sandbox's token, which all the calls to it share."""

    calls: int = 0
    held: bool = False
    taking: trio.Lock = attrs.Factory(trio.Lock)


@attrs.define
class Seats:
    _actors: LazyPool[WorkspaceActor]
    in_use: FairLimiter
    """Its total is the limit on live sandboxes too."""
    _seats: dict[str, _Seat] = attrs.Factory(lambda: collections.defaultdict(_Seat))

    @contextlib.asynccontextmanager
    async def use(
        self, name: str, owner: str, make: Callable[[], WorkspaceActor]
    ) -> AsyncIterator[WorkspaceActor]:
        """Keeps a sandbox from stopping, and starts `make()` once there is room, if need be."""
        seat = self._seats[name]
        seat.calls += 1
        try:
            if not (seat.held or seat.taking.locked()) and self.in_use.has_room(owner):
                self.in_use.take(owner)
                seat.held = True
            if not (seat.held and self._actors.find(name)):
                await self._wait(seat, name, owner, make)
            async with self._actors.use(name, make) as actor:
                yield actor
        finally:
            seat.calls -= 1
            if not seat.calls and self._seats.pop(name).held:
                self.in_use.release(owner)

    async def _wait(
        self, seat: _Seat, name: str, owner: str, make: Callable[[], WorkspaceActor]
    ) -> None:
        with trio.move_on_after(WAIT):
            async with seat.taking:
                if not seat.held:
                    await self.in_use.acquire(owner)
                    seat.held = True
                await self._actors.wait_stopped(name)
                while not self._actors.find(name):
                    if crowded := self._crowded(owner):
                        await self._make_room(crowded)
                    else:
                        self._actors.start(make())
                return
        mine = self.in_use.held(owner) - seat.held
        message = f"no sandbox came free in {WAIT:g} s: {self.in_use.borrowed} are running commands"
        fix = "Let one end, or raise editor.max_sandboxes."
        raise MastradError("overloaded", f"{message}, {mine} of them for this end user. {fix}")

    def _crowded(self, owner: str) -> list[WorkspaceActor]:
        """Lists the sandboxes of which one must stop before `owner` can start another."""
        live = [actor for actor in self._actors.live if actor.has_sandbox]
        own = [actor for actor in live if actor.owner == owner]
        if len(own) >= math.ceil(self.in_use.total / 2):
            return own
        return live if len(live) >= self.in_use.total else []

    async def _make_room(self, crowded: list[WorkspaceActor]) -> None:
        """Stops the sandbox that will be missed least, or waits until one can be stopped."""
        if not (idle := [actor for actor in crowded if actor.is_idle]):
            await self._actors.wait_changed()
            return
        held = collections.Counter(actor.owner for actor in crowded)
        # If work were always spared, everyone else would start a sandbox for each command.
        spare_work = sum(actor.holds_work for actor in idle) <= MOST_SPARED * len(crowded)
        actor = min(
            idle,
            key=lambda each: (spare_work and each.holds_work, -held[each.owner], each.last_used),
        )
        actor.give_way()
        await actor.child.wait_ended()
