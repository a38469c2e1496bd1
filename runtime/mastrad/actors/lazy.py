"""A pool of actors that start at first use, and stop when they are idle or out of date."""

import abc
import contextlib
import math
from collections.abc import AsyncIterator, Callable
from typing import Any

import attrs
import trio

from mastrad.actors.supervisor import Child, ChildSpec, Supervisor
from mastrad.core.errors import MastradError


@attrs.define(eq=False)
class LazyActor(abc.ABC):
    name: str
    users: int = attrs.field(default=0, init=False)
    retired: bool = attrs.field(default=False, init=False)
    last_used: float = attrs.field(default=math.inf, init=False)
    child: Child = attrs.field(init=False)
    _supervisor: Supervisor = attrs.field(init=False)

    @abc.abstractmethod
    async def run(self, *, task_status: trio.TaskStatus[Any]) -> None: ...

    def report(self) -> dict[str, Any]:
        return {"calls": self.users}

    @property
    def idle_timeout(self) -> float:
        return math.inf

    @property
    def stopping(self) -> bool:
        return self.child.scope.cancel_called

    @property
    def is_idle(self) -> bool:
        return not (self.users or self.stopping or self.child.state == "starting")

    def retire(self, error: MastradError | None = None) -> None:
        """Frees the name, and stops once the calls under way end. `error` leaves a failed row."""
        if not self.retired:
            self.retired = True
            self._supervisor.release_name(self.child, error)
            self.update_deadline()

    def touch(self) -> None:
        """Notes a use, which puts off an idle stop."""
        self.last_used = trio.current_time()
        self.update_deadline()

    def update_deadline(self) -> None:
        """Sets when the actor stops. A start is never cut short, which could leak what it makes."""
        if self.users or self.child.state == "starting":
            self.child.scope.deadline = math.inf
        elif self.retired:
            self.child.scope.cancel()
        else:
            self.child.scope.deadline = trio.current_time() + self.idle_timeout


@attrs.define
class LazyPool[A: LazyActor]:
    _supervisor: Supervisor
    live: list[A] = attrs.Factory(list)
    """Includes retired actors that are finishing their last calls."""
    _latest: dict[str, A] = attrs.Factory(dict)
    _changed: trio.lowlevel.ParkingLot = attrs.Factory(trio.lowlevel.ParkingLot)

    @contextlib.asynccontextmanager
    async def use(self, name: str, make: Callable[[], A]) -> AsyncIterator[A]:
        """Keeps the actor from stopping, and starts `make()` if need be. It may not be ready."""
        await self.wait_stopped(name)
        actor = self.find(name) or self.start(make())
        actor.users += 1
        actor.update_deadline()
        try:
            yield actor
        finally:
            actor.users -= 1
            actor.touch()
            self._changed.unpark_all()
            if actor.retired and actor.stopping:
                await actor.child.wait_ended()

    def start(self, actor: A) -> A:
        """Starts `actor` in place of any other of its name, without waiting for it."""
        if previous := self._latest.get(actor.name):
            previous.retire()
        spec = ChildSpec(actor.name, actor.run, report=actor.report, lazy=True)
        actor._supervisor = self._supervisor
        actor.child = self._supervisor.spawn(spec, on_change=lambda: self._update(actor))
        self._latest[actor.name] = actor
        self.live.append(actor)
        return actor

    def find(self, name: str) -> A | None:
        actor = self._latest.get(name)
        return actor if actor and not (actor.retired or actor.stopping) else None

    async def wait_stopped(self, name: str) -> None:
        """Waits while the actor of that name is stopping, so that the next does not overlap it."""
        if (actor := self._latest.get(name)) and actor.stopping:
            await actor.child.wait_ended()

    async def wait_changed(self) -> None:
        """Waits until a call ends, or an actor starts or stops."""
        await self._changed.park()

    def _update(self, actor: A) -> None:
        if not actor.child.ended:
            actor.update_deadline()
        elif actor in self.live:
            actor.retired = True
            self.live.remove(actor)
            if self._latest.get(actor.name) is actor:
                del self._latest[actor.name]
        self._changed.unpark_all()
