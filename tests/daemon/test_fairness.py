"""Each thing that end users share has a bound for each of them."""

import threading

import pytest
import trio
import trio.testing

from mastrad import Agent, MastradError, Memory, RunContext, tool
from mastrad.job import delegation
from mastrad.runs.admission import MAX_TURNS, PACED_ABOVE, Admission
from mastrad.scorers import service
from mastrad.tools import threads
from mastrad.tools.threads import SLOTS, SLOTS_FOR_RUN
from tests.support.project import agent, eventually
from tests.support.provider import Gate, obey, order, orders, says

MANY = orders(*[("slow", {})] * 256)


class Slow:
    """A sync tool whose calls wait until they are released."""

    def __init__(self, **options):
        self.began, self.release = [], threading.Event()

        @tool(**options)
        def slow(ctx: RunContext):
            self.began.append(ctx.run_id)
            self.release.wait()
            return "slept"

        self.tools = {"slow": slow, "quick": lambda: "quick"}

    async def reach(self, count):
        await trio.to_thread.run_sync(eventually, lambda: len(self.began) >= count)


def start(app, input, **params):
    return app.call("agents.run", agent="main", input=input, detach=True, **params)


async def test_a_run_and_an_end_user_each_have_a_share_of_the_threads(open_agent, provider):
    provider.always(obey)
    slow = Slow()
    async with open_agent(tools=slow.tools) as app:
        await start(app, MANY, resource="noisy", run_id="a")
        await slow.reach(SLOTS_FOR_RUN)
        assert (await app.run("main", order("quick"), resource="noisy")).text == "quick"
        assert len(slow.began) == SLOTS_FOR_RUN
        for run_id in "bcd":
            await start(app, MANY, resource="noisy", run_id=run_id)
        await slow.reach(SLOTS // 2)
        assert (await app.run("main", order("quick"), resource="quiet")).text == "quick"
        assert len(slow.began) == SLOTS // 2
        slow.release.set()
        for run_id in "abcd":
            assert (await app.call("runs.attach", run_id=run_id))["text"].split() == ["slept"] * 256


async def test_a_call_that_never_began_says_so(open_agent, provider):
    provider.always(obey)
    slow = Slow()
    async with open_agent(tools=slow.tools) as app:
        await start(app, MANY, run_id="a")
        await slow.reach(SLOTS_FOR_RUN)
        await app.call("runs.cancel", run_id="a")
        slow.release.set()
        events = [event async for event in app.stream_call("runs.attach", run_id="a")]
    results = [event.result for event in events if event.type == "tool-result"]
    assert sum("unknown" in each for each in results) == len(slow.began) == SLOTS_FOR_RUN
    assert sum("never began" in each for each in results) == 256 - SLOTS_FOR_RUN


async def test_a_calls_time_counts_from_its_start(open_agent, provider, clock):
    provider.always(obey)
    slow = Slow(timeout=30)
    async with open_agent(tools=slow.tools) as app:
        await start(app, orders(*[("slow", {})] * (SLOTS_FOR_RUN + 1)), run_id="a")
        await slow.reach(SLOTS_FOR_RUN)
        clock.skip(30)
        await slow.reach(SLOTS_FOR_RUN + 1)
        slow.release.set()
        text = (await app.call("runs.attach", run_id="a"))["text"]
    assert (text.count("timed out"), text.count("slept")) == (SLOTS_FOR_RUN, 1)


async def test_one_end_users_stuck_threads_stop_only_their_own_calls(
    open_agent, provider, monkeypatch
):
    monkeypatch.setattr(threads, "MAX_THREADS", 8)
    provider.always(obey)
    slow = Slow()
    async with open_agent(tools=slow.tools) as app:
        await start(app, orders(*[("slow", {})] * 4), resource="noisy", run_id="a")
        await slow.reach(4)
        await app.call("runs.cancel", run_id="a")
        refused = await app.run("main", order("quick"), resource="noisy")
        assert "did not run: 4 earlier calls are stuck" in refused.text
        assert (await app.run("main", order("quick"), resource="quiet")).text == "quick"
        slow.release.set()


def test_a_call_that_waited_for_a_thread_at_a_crash_runs_afterwards(project, provider):
    code = """
        import pathlib, time
        def slow():
            with open(pathlib.Path(__file__).with_name("_began"), "a") as file:
                file.write(".")
            while not pathlib.Path(__file__).with_name("_go").exists():
                time.sleep(0.01)
            return "slept"
    """
    provider.always(obey)
    began = project.root / "agents/main/tools/_began"
    daemon = project.write(agent(tools={"slow": code})).serve()
    began.touch()
    input = orders(*[("slow", {})] * (SLOTS_FOR_RUN + 3))
    daemon.call("agents.run", agent="main", input=input, detach=True, run_id="a")
    eventually(lambda: len(began.read_text()) == SLOTS_FOR_RUN)
    daemon.kill()
    began.with_name("_go").touch()
    text = project.serve().wait_for("a", "completed")["text"]
    assert (text.count("unknown"), text.count("slept")) == (SLOTS_FOR_RUN, 3)


def test_a_thread_takes_only_so_many_turns_and_others_are_served(project, provider):
    provider.script([gate := Gate(), *says("At last")])
    daemon = project.write(agent(extra="memory=Memory(last_messages=2)")).serve()
    link, turn = daemon.connect(), {"agent": "main", "input": "Hi", "resource": "noisy"}
    for id in range(MAX_TURNS):
        link.send(id, "agents.run", **turn, thread="busy", detach=True)
    assert all(link.result()["status"] == "running" for _ in range(MAX_TURNS))
    gate.reached.wait()
    with pytest.raises(MastradError, match=f"'busy' has {MAX_TURNS} turns") as caught:
        daemon.call("agents.run", **turn, thread="busy")
    assert caught.value.code == "overloaded"
    assert daemon.call("agents.run", **turn, thread="other")["status"] == "completed"


async def test_an_end_user_gets_half_of_the_slots_and_of_the_queue(open_agent, project, provider):
    project.write({"mastra.toml": f"{project.settings}[daemon]\nmax_runs = 4\nmax_queued = 8"})
    provider.always(obey)
    slow = Slow()
    async with open_agent(tools=slow.tools) as app:
        for number in range(6):
            await start(app, order("slow"), resource="noisy", run_id=str(number))
        with pytest.raises(MastradError, match="6 of them this end user's"):
            await start(app, "Hi", resource="noisy")
        await slow.reach(2)
        assert (await app.run("main", "Hi", resource="quiet")).text == "Hi"
        assert len(slow.began) == 2
        slow.release.set()
        for number in range(6):
            assert (await app.call("runs.attach", run_id=str(number)))["text"] == "slept"
        assert (await app.run("main", "Hi", resource="noisy")).text == "Hi"


async def test_one_end_users_slow_scores_delay_and_displace_no_others(open_agent, monkeypatch):
    monkeypatch.setattr(service, "WORKERS", 2)
    monkeypatch.setattr(service, "MAX_WAITING", 4)
    release = threading.Event()
    async with open_agent(scorers={"s": lambda input: input == "quiet" or release.wait()}) as app:
        for _ in range(4):
            await app.run("main", "noisy", resource="noisy")
        quiet = await app.run("main", "quiet", resource="quiet")
        await app.runtime.scoring.drain(quiet.run_id)
        assert [each["score"] for each in await app.call("scores.list")] == [1, None]
        release.set()


async def test_a_run_has_only_so_many_delegations_at_once(open_agent, provider, monkeypatch):
    monkeypatch.setattr(delegation, "MAX_JOBS", 3)
    provider.always(obey)
    kid = Agent("fake/kid", description="The kid.", instructions="Echo.")
    async with open_agent(agents={"kid": kid}, memory=Memory()) as app:
        for _ in range(2):
            text = (await app.run("main", orders(*[("agent-kid", {"prompt": "Hello"})] * 4))).text
            assert (text.count("Hello"), text.count("3 delegations are under way")) == (3, 1)


async def test_an_end_user_with_many_runs_takes_one_step_in_each_turn_of_the_loop():
    admission, began = Admission(trio.lowlevel.checkpoint), []

    async def step(owner, number):
        await admission.pace(owner)
        began.append((owner, number))

    for _ in range(PACED_ABOVE):
        admission.enter("busy", None)
    assert not await admission.pace("busy")
    admission.enter("busy", None)
    async with trio.open_nursery() as nursery:
        for number in range(50):
            nursery.start_soon(step, "busy", number)
        await trio.lowlevel.checkpoint()
        await step("quiet", 0)
    assert began.index(("quiet", 0)) < 3 and len(began) == 51


async def test_a_run_that_waits_for_its_turn_can_be_cancelled(open_agent, provider):
    provider.always([Gate()])
    async with open_agent() as app, trio.open_nursery() as nursery:
        for _ in range(PACED_ABOVE + 1):
            await start(app, "Hi", resource="busy")
        app.runtime.runs.admission._catch_up = (turn := trio.Event()).wait
        nursery.start_soon(lambda: start(app, "Hi", resource="busy", run_id="last"))
        await trio.testing.wait_all_tasks_blocked()
        trio.lowlevel.current_trio_token().run_sync_soon(turn.set)
        assert (await app.call("runs.cancel", run_id="last"))["status"] == "cancelled"


def test_turns_that_are_paced_keep_their_order(project, provider):
    provider.script([gate := Gate(), *says("0")])
    daemon = project.write(agent(extra="memory=Memory(last_messages=2)")).serve()
    link = daemon.connect()
    for id in range(60):
        link.send(id, "agents.run", agent="main", input=str(id), thread="t", resource="busy")
    gate.opened.set()
    assert all(link.result()["status"] == "completed" for _ in range(60))
    assert [each["messages"][-1]["content"] for each in provider.requests] == [*map(str, range(60))]
