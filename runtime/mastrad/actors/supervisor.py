"""One-for-one supervision: restart what crashes, park what keeps crashing, stop in reverse."""

import contextlib
import itertools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Literal

import attrs
import trio

from mastrad.core.context import enter_run
from mastrad.core.errors import MastradError, describe, leaves, log_fault

log = logging.getLogger(__name__)

MAX_RESTARTS = 5
RESTART_WINDOW = 60.0
FIRST_BACKOFF = 0.05
MAX_FAILED = 32  # rows of failed lazy actors of one kind, which is the name up to its colon
MAX_REMEMBERED = 10_000

State = Literal["starting", "running", "restarting", "failed", "stopped"]


@attrs.frozen
class ChildSpec:
    name: str
    run: Callable[..., Awaitable[object]]
    """Takes `task_status`, calls `started` when it is ready, and runs until it is cancelled."""
    on_park: Callable[[MastradError], None] = lambda error: None
    """Passes the error to whoever still waits for the actor."""
    report: Callable[[], dict[str, Any]] = dict
    """What the actor adds to its row of the status."""
    lazy: bool = False
    """It is started on demand. If it cannot start it keeps a row, and the next `start` retries."""


@attrs.frozen
class _Failures:
    """How often the actors of one name have failed, and the cause and time of the last failure."""

    count: int = 0
    cause: str | None = None
    at: float | None = None


@attrs.define(eq=False)
class Child:
    spec: ChildSpec
    name: str
    on_change: Callable[[], None] = lambda: None
    state: State = "starting"
    error: MastradError | None = None
    value: Any = None
    # Shielded, so that children stop one at a time even when the whole program is cancelled.
    scope: trio.CancelScope = attrs.Factory(lambda: trio.CancelScope(shield=True))
    _changed: trio.Event = attrs.Factory(trio.Event)

    @property
    def ended(self) -> bool:
        return self.state in ("failed", "stopped")

    def set_state(self, state: State) -> None:
        self.state = state
        self._changed.set()
        self._changed = trio.Event()
        self.on_change()

    async def wait_ready(self) -> Any:
        """Returns what the actor passed to `started`, or raises the error that ended it."""
        while self.state in ("starting", "restarting"):
            await self._changed.wait()
        if self.ended:
            error = self.error or MastradError("actor_stopped", f"{self.name} has been stopped.")
            raise MastradError(error.code, error.message)  # a copy, so that no traceback is kept
        return self.value

    async def wait_ended(self) -> None:
        while not self.ended:
            await self._changed.wait()


@attrs.define
class Supervisor:
    _nursery: trio.Nursery
    _children: dict[str, Child] = attrs.Factory(dict)
    _failures: dict[str, _Failures] = attrs.Factory(dict)

    async def start(self, spec: ChildSpec) -> Any:
        """Waits until the actor of that name is ready, starting it if there is none.

        Returns what the actor passed to `started`. A failure before that is raised here.
        """
        child = self._children.get(spec.name)
        if not child or (spec.lazy and child.ended):
            child = self.spawn(spec)
        return await child.wait_ready()

    def spawn(self, spec: ChildSpec, on_change: Callable[[], None] = lambda: None) -> Child:
        """Starts an actor without waiting for it. No live actor may have its name."""
        self._children.pop(spec.name, None)
        child = self._children[spec.name] = Child(spec, spec.name, on_change)
        self._nursery.start_soon(self._supervise, child, name=spec.name)
        return child

    async def stop(self, name: str) -> None:
        if child := self._children.get(name):
            child.scope.cancel()
            await child.wait_ended()
            self._forget(child)

    def release_name(self, child: Child, error: MastradError | None) -> None:
        """Renames a live child to `name#2` or the like. With `error`, a failed row takes over."""
        name = child.name
        numbered = (f"{name}#{n}" for n in itertools.count(2))
        child.name = next(each for each in numbered if each not in self._children)
        self._children[child.name] = self._children.pop(name)
        if error:
            log.error("%s crashed: %s", name, error)
            self._record(name, error)
            self._children[name] = Child(child.spec, name, state="failed", error=error)
            self._limit_failed(name)

    def clear_failed(self, prefix: str = "", keep: int = 0) -> list[str]:
        """Drops the rows of failed lazy actors, but for the newest `keep`, and returns the names.

        `prefix` is the start of a name, or a whole name and a slash. Restart counts are kept.
        """
        failed = [name for name, c in self._children.items() if c.spec.lazy and c.ended]
        names = [name for name in failed if f"{name}/".startswith(prefix)][: -keep or None]
        for name in names:
            del self._children[name]
        return names

    def state(self, name: str) -> State | None:
        child = self._children.get(name)
        return child.state if child else None

    def status(self) -> list[dict[str, Any]]:
        return [self._row(child) for child in self._children.values()]

    def _row(self, child: Child) -> dict[str, Any]:
        failures, failed = self._failures.get(child.name, _Failures()), child.state == "failed"
        return {
            "name": child.name,
            "state": child.state,
            "lazy": child.spec.lazy,
            "restarts": max(0, failures.count - failed),
            "runs": 0,
            "error": str(child.error) if failed else failures.cause,
            "failed_at": failures.at,
            **child.spec.report(),
        }

    async def _supervise(self, child: Child) -> None:
        enter_run("", None, {})  # an actor outlives the run that starts it
        crashes: list[float] = []
        with child.scope:
            while True:
                error = await _run_until_it_fails(child)
                cause = next(leaves(error))
                known = cause if isinstance(cause, MastradError) else None
                code = known.code if known else "actor_crashed"
                child.error = MastradError(code, describe(error))
                if child.name == child.spec.name:
                    self._record(child.name, child.error)
                now = trio.current_time()
                crashes = [*(then for then in crashes if now - then < RESTART_WINDOW), now]
                if child.state == "starting" or len(crashes) > MAX_RESTARTS:
                    self._give_up(child)
                    return
                log.error("%s crashed: %s", child.name, child.error)
                if not known:
                    log_fault(log, child.name, cause)
                child.set_state("restarting")
                await trio.sleep(FIRST_BACKOFF * 2 ** (len(crashes) - 1))
        self._forget(child)
        child.set_state("stopped")

    def _give_up(self, child: Child) -> None:
        spec, had_started = child.spec, child.state != "starting"
        if child.name != spec.name or not (had_started or spec.lazy):
            self._forget(child)
        child.set_state("failed")
        self._limit_failed(spec.name)
        if had_started:
            message = f"{spec.name} kept crashing, and is parked. Fix the cause and restart"
            child.error = MastradError("actor_failed", f"{message}: {child.error}")
            log.error("%s", child.error)
            spec.on_park(child.error)

    def _record(self, name: str, error: MastradError) -> None:
        count = self._failures.get(name, _Failures()).count + 1
        remember(self._failures, name, _Failures(count, error.message, time.time()))

    def _limit_failed(self, name: str) -> None:
        self.clear_failed(f"{name.partition(':')[0]}:", keep=MAX_FAILED)

    def _forget(self, child: Child) -> None:
        if self._children.get(child.name) is child:
            del self._children[child.name]


@contextlib.contextmanager
def contained(subject: str) -> Iterator[None]:
    """Logs a fault in one piece of an actor's work, which then ends without crashing the actor."""
    try:
        yield
    except Exception as error:
        log_fault(log, subject, error)


def remember[V](recent: dict[Any, V], key: object, value: V) -> None:
    """Sets an item, and drops the one that was set longest ago if there are too many."""
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > MAX_REMEMBERED:
        del recent[next(iter(recent))]


async def _run_until_it_fails(child: Child) -> BaseException:
    try:
        async with trio.open_nursery() as nursery:
            child.value = await nursery.start(child.spec.run, name=child.spec.name)
            child.set_state("running")
    except BaseException as error:
        if all(isinstance(leaf, trio.Cancelled) for leaf in leaves(error)):
            raise
        if any(isinstance(leaf, KeyboardInterrupt) for leaf in leaves(error)):
            child.set_state("stopped")
            raise
        return error
    await trio.lowlevel.checkpoint()
    return MastradError("actor_crashed", "it ended by itself")


@contextlib.asynccontextmanager
async def open_nursery() -> AsyncIterator[trio.Nursery]:
    """Opens a nursery that does not wrap a lone exception in a group."""
    try:
        async with trio.open_nursery() as nursery:
            yield nursery
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        error = group.exceptions[0]
    else:
        return
    raise error


@contextlib.asynccontextmanager
async def open_supervisor() -> AsyncIterator[Supervisor]:
    async with open_nursery() as nursery:
        supervisor = Supervisor(nursery)
        try:
            yield supervisor
        finally:
            with trio.CancelScope(shield=True):
                while supervisor._children:
                    await supervisor.stop(next(reversed(supervisor._children)))
