"""Which sandboxes are live: each starts at first use, and stops when idle, stale or crowded out."""

import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from mastrad.actors.supervisor import ChildSpec, Supervisor, free_name
from mastrad.core.errors import MastradError
from mastrad.workspace.actor import SandboxActor
from mastrad.workspace.builtin import LOCAL_SANDBOX
from mastrad.workspace.catalog import ResolvedWorkspace
from mastrad.workspace.providers import Config, SandboxGone

T = TypeVar("T")

WAIT_FOR_ROOM = 60.0
REMEMBERED = 10_000

RENEWED = "[The sandbox {}, so this is a new one. Its processes ended, and files may be lost.]\n"


@attrs.frozen
class SandboxKey:
    """One tenant's place in one workspace."""

    name: str
    recipe: ResolvedWorkspace
    given: Config


@attrs.define
class Pool:
    _supervisor: Supervisor
    limit: int
    _current: dict[str, SandboxActor] = attrs.Factory(dict)
    """By seat."""
    _open: dict[str, SandboxActor] = attrs.Factory(dict)
    """By the actor's name, with those that are finishing their last calls."""
    _past: dict[str, tuple[str, int]] = attrs.Factory(dict)
    """For a seat whose sandbox has stopped: the next one's notice and count of restarts."""
    _revised: dict[str, tuple[float, ResolvedWorkspace | None]] = attrs.Factory(dict)
    """By stored workspace: when it last changed, and to what. It binds runs under way too."""
    _queue: trio.Lock = attrs.Factory(trio.Lock)
    _changed: trio.Event = attrs.Factory(trio.Event)

    def live(self, workspace: str) -> int:
        return sum(actor.recipe.id == workspace for actor in self._open.values())

    async def use(self, seat: SandboxKey, work: Callable[[SandboxActor], Awaitable[T]]) -> T:
        """Does `work` in the seat's sandbox, and in a new one if that turns out to be gone."""
        with contextlib.suppress(SandboxGone):
            return await self._use(seat, work)
        return await self._use(seat, work)

    def retire_stale(self, workspace: str, recipe: ResolvedWorkspace | None) -> None:
        """Calls under way finish first."""
        self._revised[workspace] = recipe.made_at if recipe else time.monotonic(), recipe
        for name, actor in list(self._current.items()):
            if actor.recipe.id == workspace and not (recipe and _alike(actor.recipe, recipe)):
                self._retire(name, actor, "was reconfigured")

    async def close(self, tenant: str) -> None:
        """Stops that tenant's sandboxes. Calls under way finish first."""
        for seat, actor in list(self._current.items()):
            if actor.given.tenant == tenant:
                self._retire(seat, actor)
        for actor in [each for each in self._open.values() if each.given.tenant == tenant]:
            await actor.closed.wait()

    async def _use(self, seat: SandboxKey, work: Callable[[SandboxActor], Awaitable[T]]) -> T:
        seat = self._up_to_date(seat)
        actor = self._find(seat) or await self._admit(seat)
        actor.users += 1
        actor.review()
        try:
            if not actor.ready.is_set():
                await actor.ready.wait()
            if actor.error:
                raise MastradError(actor.error.code, actor.error.message)
            return await work(actor)
        except SandboxGone:
            self._retire(seat.name, actor, "had crashed or expired", crashed=True)
            raise
        finally:
            actor.users -= 1
            actor.review()
            self._changed.set()

    def _up_to_date(self, seat: SandboxKey) -> SandboxKey:
        old = seat.recipe
        when, new = self._revised.get(old.id, (old.made_at, old))
        if when <= old.made_at:
            return seat
        if not new or (new.spec.scope, new.spec.read_only) != (old.spec.scope, old.spec.read_only):
            message = f"workspace {old.id!r} was deleted or rearranged during this run."
            raise MastradError("workspace_not_found", f"{message} Start another run.")
        return attrs.evolve(seat, recipe=new)

    def _find(self, seat: SandboxKey) -> SandboxActor | None:
        if not (actor := self._current.get(seat.name)):
            return None
        if actor.idle.cancel_called:
            self._retire(seat.name, actor)
        elif seat.recipe.made_at <= actor.recipe.made_at:  # an old run never undoes a change
            return actor
        elif _alike(seat.recipe, actor.recipe):
            actor.recipe = seat.recipe
            return actor
        else:
            self._retire(seat.name, actor, "was reconfigured")
        return None

    async def _admit(self, seat: SandboxKey) -> SandboxActor:
        keepers = await self._supervisor.start(ChildSpec("workspaces", _hold_nursery))
        if (last := self._open.get(seat.name)) and last.retired and not last.users:
            await last.closed.wait()
        with trio.move_on_after(WAIT_FOR_ROOM):
            async with self._queue:
                while not (actor := self._find(seat)) and len(self._open) >= self.limit:
                    self._make_room()
                    self._changed = trio.Event()
                    await self._changed.wait()
                return actor or self._start(seat, keepers)
        raise MastradError(
            "overloaded",
            f"all {self.limit} sandboxes are busy. Try later, or raise editor.max_sandboxes.",
        )

    def _make_room(self) -> None:
        if not any(actor.idle.cancel_called for actor in self._open.values()):
            idle = [item for item in self._current.items() if item[1].idle.deadline < math.inf]
            if idle:
                self._retire(*min(idle, key=lambda item: item[1].idle.deadline))

    def _start(self, seat: SandboxKey, keepers: trio.Nursery) -> SandboxActor:
        name = free_name(seat.name, self._open)
        notice, restarts = self._past.pop(seat.name, ("", 0))
        actor = SandboxActor(name, seat.recipe, seat.given, restarts, notice)
        self._current[seat.name] = self._open[name] = actor
        keepers.start_soon(self._keep, seat.name, actor, name=name)
        return actor

    async def _keep(self, seat: str, actor: SandboxActor) -> None:
        try:
            await self._supervisor.start(ChildSpec(actor.name, actor.run, report=actor.report))
        except MastradError as error:
            actor.error = error
        actor.ready.set()
        if not actor.error:
            with actor.idle:
                await trio.sleep_forever()
        self._retire(seat, actor)
        await self._supervisor.stop(actor.name)
        del self._open[actor.name]
        actor.closed.set()
        self._changed.set()

    def _retire(self, seat: str, actor: SandboxActor, why: str = "", crashed: bool = False) -> None:
        if actor.retired:
            return
        del self._current[seat]
        actor.retired = True
        actor.review()
        # An idle stop is worth a word only where files may live and die with the sandbox.
        if not why and not actor.error and actor.recipe.sandbox not in (None, LOCAL_SANDBOX):
            why = "was stopped while idle"
        if notice := RENEWED.format(why) if why else actor.notice:
            self._past[seat] = notice, actor.restarts + crashed
            if len(self._past) > REMEMBERED:
                del self._past[next(iter(self._past))]


def _alike(one: ResolvedWorkspace, other: ResolvedWorkspace) -> bool:
    first, second = ((r.spec.sandbox, r.spec.filesystem, r.spec.scope) for r in (one, other))
    return first == second


async def _hold_nursery(
    *, task_status: trio.TaskStatus[trio.Nursery] = trio.TASK_STATUS_IGNORED
) -> None:
    async with trio.open_nursery() as nursery:
        task_status.started(nursery)
        await trio.sleep_forever()
