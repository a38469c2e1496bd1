import contextlib

import attrs
import pytest
import trio

from mastrad import MastradError
from mastrad.actors.lazy import LazyActor, LazyPool
from mastrad.actors.supervisor import MAX_FAILED, ChildSpec, open_supervisor

IDLE = 100


@attrs.define(eq=False)
class Slow(LazyActor):
    """Takes a second to start, and a second to stop."""

    events: list
    idle_timeout = IDLE

    async def run(self, task_status):
        await trio.sleep(1)
        self.events.append("start")
        task_status.started()
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)
            self.events.append("stop")


class Harness:
    def __init__(self, supervisor):
        self.supervisor, self.events = supervisor, []
        self.pool = LazyPool(supervisor)

    @contextlib.asynccontextmanager
    async def use(self, name):
        async with self.pool.use(name, lambda: Slow(name, self.events)) as actor:
            await actor.child.wait_ready()
            yield actor

    async def touch(self, name):
        async with self.use(name) as actor:
            return actor

    def states(self):
        return {row["name"]: (row["state"], row["restarts"]) for row in self.supervisor.status()}


@contextlib.asynccontextmanager
async def open_harness():
    async with open_supervisor() as supervisor:
        yield Harness(supervisor)


async def test_an_idle_actor_has_stopped_before_the_next_of_its_name_starts(autojump_clock):
    async with open_harness() as it:
        async with it.use("a"):
            await trio.sleep(IDLE * 2)
        await trio.sleep(IDLE + 0.5)
        await it.touch("a")
        assert it.events == ["start", "stop", "start"]


async def test_a_retired_actor_finishes_its_calls_beside_its_successor(autojump_clock):
    async with open_harness() as it:
        async with it.use("a") as old:
            old.retire()
            assert await it.touch("a") is not old
            assert it.states() == {"a#2": ("running", 0), "a": ("running", 0)}
        assert it.states() == {"a": ("running", 0)}


async def test_a_start_that_nobody_waits_for_is_completed_and_then_closed(autojump_clock):
    async with open_harness() as it:
        with trio.move_on_after(0.5):
            await it.touch("a")
        it.pool.live[0].retire()
        await trio.sleep(10)
        assert it.events == ["start", "stop"] and not it.states() and not it.pool.live


async def test_the_restart_count_outlives_an_idle_stop(autojump_clock):
    async with open_harness() as it:
        (await it.touch("a")).retire(MastradError("gone", "it expired"))
        assert it.states()["a"] == ("failed", 0)
        await it.touch("a")
        await trio.sleep(IDLE * 2)
        assert not it.states()
        await it.touch("a")
        assert it.states() == {"a": ("running", 1)}


async def test_failures_of_one_kind_do_not_push_out_those_of_another():
    async def fail(task_status):
        raise OSError("no luck")

    names = ["rare:a", *(f"common:{n}" for n in range(MAX_FAILED * 2))]
    async with open_harness() as it:
        for name in names:
            with pytest.raises(MastradError, match="no luck"):
                await it.supervisor.start(ChildSpec(name, fail, lazy=True))
        assert list(it.states()) == ["rare:a", *names[-MAX_FAILED:]]
