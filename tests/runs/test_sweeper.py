"""What the sweeper takes up, in which process, and at what cost."""

import contextlib
import resource
import shutil

import pytest
import trio

from mastrad import Mastra, MastradError
from mastrad.store.runs import _CLAIMABLE
from mastrad.workflow import context
from tests.support.project import eventually, open_database
from tests.support.provider import order


async def test_a_program_leaves_a_daemon_one_sweep_and_finishes_what_it_takes_up(
    project, monkeypatch
):
    project.write({"mastra.toml": project.settings})  # with the usual `drain_timeout`
    monkeypatch.setattr("mastrad.runs.sweeper.SWEEP", 1000)
    monkeypatch.setattr(context, "SHORT_SLEEP", 0)
    began, done = trio.Event(), []

    async def work():
        began.set()
        while app.runtime.runs.recovers:  # until the program is leaving
            await trio.lowlevel.checkpoint()
        done.append(True)

    async def flow(ctx, input):
        await ctx.sleep(1000)
        await ctx.step(work)

    async with Mastra(workflows={"flow": flow}).open(project.root) as app:
        await app.call("workflows.run", workflow="flow", run_id="r", detach=True)
        await app.runtime.runs.wait("r", 0, None)
        monkeypatch.setattr("time.time", lambda: 2**32)
        await app.runtime.sweeper.sweep()
        assert not app.runtime.runs.workers
        await app.runtime.sweeper.sweep()
        await began.wait()
    assert done == [True]


def test_a_sweep_reads_no_finished_run(project):
    project.serve()
    with contextlib.closing(open_database(project.root)) as database:
        plan = [row[-1] for row in database.execute(f"EXPLAIN QUERY PLAN {_CLAIMABLE}", {"now": 0})]
    assert [step for step in plan if "SCAN" in step and "signals" not in step] == []
    assert any("recoverable" in step for step in plan)


def test_a_queued_turn_fails_when_the_store_is_lost(project, effects):
    daemon = project.serve()
    first = daemon.begin("agents.run", agent="main", input=order("hang", tag="a"), thread="t")
    effects.wait_for("a")
    second = daemon.begin("agents.run", agent="main", input="Hi", thread="t")
    eventually(lambda: len(daemon.call("runs.list")) == 2)
    shutil.rmtree(project.root / ".mastra")
    effects.release()
    assert [each.result()["error"]["code"] for each in (first, second)] == ["store_unavailable"] * 2


def test_a_save_that_cannot_fit_fails_alone(project):
    daemon = project.serve()
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (2**22, resource.RLIM_INFINITY))
    with pytest.raises(MastradError, match="free space"):
        daemon.call("threads.save", thread="t", agent="main", metadata={"x": "x" * 2**23})
    assert daemon.call("daemon.status")["ready"]
    assert daemon.run("main", "Small").text == "Small"


def test_a_process_that_was_frozen_finds_that_it_has_lost_a_claim(project, effects):
    owner, other = project.worker(), project.serve()
    caller = owner.begin("agents.run", agent="main", input=order("hang", tag="a"), run_id="r")
    effects.wait_for("a")
    owner.freeze()
    assert other.call("runs.cancel", run_id="r")["status"] == "cancelled"
    owner.thaw()
    assert caller.result()["status"] == "cancelled"  # while its tool still hangs
