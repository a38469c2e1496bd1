"""The real runtime, database and provider, on a clock that moves only when a test moves it."""

import contextlib
import functools
import time
from datetime import datetime

import pytest
import trio
import trio.testing

from mastrad import MastradError
from mastrad.actors.supervisor import ChildSpec
from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.library import open_app
from mastrad.project.discovery import discover
from mastrad.store.schedules import ScheduleStore
from tests.support.project import agent
from tests.support.provider import Gate, call, says

HOUR, DAY = 3600, 86400
FILE = "agents/main/schedules/tick.md"
GATED = "import mastrad\n@mastrad.tool(require_approval=True)\ndef pay() -> str:\n 'Pays.'"


def tick(cron="0 * * * *", extra=""):
    return {FILE: f"---\ncron: {cron}\n{extra}\n---\nTick."}


def at(text):
    return datetime.fromisoformat(f"2027-{text}Z").timestamp()


class World(trio.abc.Clock):
    """trio's clock reads `elapsed`, and the machine's that much after `epoch`."""

    def __init__(self, project):
        self.project, self.elapsed, self.epoch = project, 0, at("01-01T00:30")

    def start_clock(self):
        pass

    def current_time(self):
        return self.elapsed

    def deadline_to_sleep_time(self, deadline):
        return 0 if deadline <= self.elapsed else DAY

    def load(self):
        found = discover(Home(self.project.root), problems := Problems())
        problems.raise_errors()
        return found

    @contextlib.asynccontextmanager
    async def up(self):
        async with open_app(self.load()) as self.app:
            keep = functools.partial(self.app.runtime.scheduler.serve, lambda: False)
            await self.app.runtime.supervisor.start(ChildSpec("scheduler", keep))
            await self.pass_time(0)
            yield

    async def reload(self):
        await self.app.runtime.directory.swap(self.load())
        await self.pass_time(0)

    async def pass_time(self, *spans, finish=True):
        for seconds in spans:
            self.elapsed += seconds
            await trio.testing.wait_all_tasks_blocked()
            while trio.testing.active_thread_count():
                await trio.testing.wait_all_threads_completed()
                await trio.testing.wait_all_tasks_blocked()
            for run_id in list(self.app.runtime.runs.workers) if finish else ():
                await self.app.call("runs.attach", run_id=run_id)

    async def ask(self, verb, **params):
        return await self.app.call(f"schedules.{verb}", schedule="main/tick", **params)

    async def state(self):
        [schedule] = await self.app.call("schedules.list")
        return schedule

    async def fires(self):
        runs = reversed(await self.app.call("runs.list"))
        return [time.strftime("%d %H:%M", time.gmtime(run["started_at"])) for run in runs]


@pytest.fixture
def world(project, monkeypatch):
    made = World(project.write(agent(extra="memory=Memory()", tools={"pay": GATED})))
    monkeypatch.setattr(time, "time", lambda: made.epoch + made.elapsed)
    project.write(tick())
    return made


async def test_each_time_fires_once_across_reloads_and_restarts(world, provider):
    world.project.write(tick(extra="thread: log\nresource: ann"))
    async with world.up():
        assert (await world.state())["next_at"] == at("01-01T01:00")
        await world.pass_time(1799, 1, 1)
        await world.reload()
    async with world.up():
        await world.pass_time(HOUR - 1)
        assert await world.fires() == ["01 01:00", "01 02:00"]
        [last, _] = await world.app.call("runs.list", resource="ann")
        assert await world.state() == {
            "id": "main/tick",
            "agent": "main",
            "workflow": None,
            "cron": "0 * * * *",
            "timezone": "UTC",
            "paused": False,
            "next_at": at("01-01T03:00"),
            "error": None,
            "last_at": at("01-01T02:00"),
            "last_run_id": last["run_id"],
        }
    assert [m["content"] for m in provider.requests[-1]["messages"][1:]] == ["Tick."] * 3


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("03-27T00:00", ["27 01:30", "28 01:00", "29 00:30"]),
        ("10-30T00:00", ["30 00:30", "31 00:30", "01 01:30"]),
    ],
)
async def test_a_daily_time_fires_once_on_the_days_that_the_clocks_change(world, start, expected):
    world.epoch = at(start)
    world.project.write(tick("30 2 * * *", "timezone: Europe/Paris"))
    for _ in range(25):  # with a restart inside the hour that is skipped or repeated
        async with world.up():
            await world.pass_time(*[HOUR / 2] * (3 if world.elapsed == DAY else 4))
    async with world.up():
        await world.pass_time(HOUR / 2)
        assert await world.fires() == expected


async def test_times_missed_while_down_collapse_into_one(world):
    async with world.up():
        pass
    world.elapsed += 3 * DAY
    async with world.up():
        await world.pass_time(HOUR / 2)
        assert await world.fires() == ["04 00:30", "04 01:00"]


async def test_a_clock_that_is_set_is_followed_and_repeats_nothing(world):
    async with world.up():
        world.epoch += HOUR / 2
        await world.pass_time(30)
        world.epoch -= HOUR
        await world.pass_time(*[HOUR / 2] * 4)
        assert await world.fires() == ["01 01:00", "01 02:00"]


async def test_a_crash_just_after_a_fire_does_not_repeat_it(world, monkeypatch):
    async def dies(*_, **__):
        scheduler.cancel()

    async with open_app(world.load()) as world.app, trio.open_nursery() as nursery:
        scheduler = nursery.cancel_scope
        await nursery.start(world.app.runtime.scheduler.serve, lambda: False)
        await world.pass_time(0)
        with monkeypatch.context() as patch:
            patch.setattr(ScheduleStore, "change", dies)
            world.elapsed += 3 * HOUR
            await trio.sleep_forever()
    async with world.up():
        assert await world.fires() == ["01 03:30"]
        state = await world.state()
        assert state["last_run_id"] and state["next_at"] == at("01-01T04:00")


async def test_a_fire_is_skipped_while_the_last_runs_or_waits(world, provider):
    provider.script([gate := Gate(), *call("pay")], says("Paid"))
    world.project.write(tick("* * * * *"))
    async with world.up():
        await world.pass_time(60, 60, finish=False)
        assert "is running" in (await world.state())["error"]
        with pytest.raises(MastradError, match="is running"):
            await world.ask("run")
        gate.opened.set()
        await world.pass_time(0, 60)
        assert "is suspended" in (await world.state())["error"]
        [approval] = await world.app.call("approvals.list")
        await world.app.call("approvals.answer", approval_id=approval["approval_id"], approve=True)
        await world.pass_time(60)
        assert await world.fires() == ["01 00:31", "01 00:34"]
        assert (await world.state())["error"] is None


async def test_a_full_daemon_delays_a_fire_and_does_not_lose_it(world, provider):
    provider.script([gate := Gate(), *says("Done")])
    limits = "[daemon]\nmax_runs = 1\nmax_queued = 0"
    world.project.write({"mastra.toml": world.project.settings + limits}, tick("31 0 * * *"))
    async with world.up():
        await world.app.run("main", "Go", detach=True)
        await world.pass_time(60, finish=False)
        gate.opened.set()
        await world.pass_time(0, 60)
        assert await world.fires() == ["01 00:30", "01 00:32"]


async def test_a_pause_outlasts_a_restart_and_is_not_made_up_for(world):
    async with world.up():
        assert (await world.ask("pause"))["next_at"] is None
        await world.pass_time(HOUR)
    async with world.up():
        await world.pass_time(HOUR)
        assert (await world.ask("run"))["text"] == "Tick."
        assert (await world.ask("resume"))["next_at"] == at("01-01T03:00")
        await world.pass_time(0, HOUR / 2)
        assert await world.fires() == ["01 02:30", "01 03:00"]
        with pytest.raises(MastradError, match="Did you mean 'main/tick'"):
            await world.app.call("schedules.pause", schedule="main/tic")


async def test_a_pause_or_a_reload_disturbs_no_other_schedule(world, monkeypatch):
    async def counted(store, id):
        looked_at.add(id)
        return await get(store, id)

    get, looked_at = ScheduleStore.get, set()
    world.project.write({"schedules/other.md": "---\ncron: @daily\nagent: main\n---\nGo."})
    async with world.up():
        monkeypatch.setattr(ScheduleStore, "get", counted)
        await world.ask("pause")
        await world.reload()
    assert looked_at == {"main/tick"}


async def test_a_schedule_that_is_changed_or_comes_back_has_missed_nothing(world):
    async with world.up():
        await world.pass_time(1200)
        world.project.write(tick("40 * * * *"))
        await world.reload()
        await world.pass_time(3000)
        (world.project.root / FILE).unlink()
        await world.reload()
        await world.pass_time(DAY + 60)
        world.project.write(tick("40 * * * *"))
        await world.reload()
        assert await world.fires() == ["01 01:40"]


async def test_a_function_gives_the_prompt_or_lets_the_time_pass_or_fails_alone(world, provider):
    code = """
        import trio, mastrad
        async def prompt(due):
            if due.hour == 3:
                await trio.sleep_forever()
            return {2: None, 5: f"It is {due:%H:%M %Z}."}[due.hour]
        odd = mastrad.Schedule(cron="0 * * * *", timezone="CET", agent="main", prompt=prompt)
    """
    world.project.write({"schedules/odd.py": code})
    async with world.up():
        errors = []
        for span in HOUR / 2, HOUR, HOUR, HOUR:
            await world.pass_time(span - 60 * bool(errors), 60)
            errors.append((await world.app.call("schedules.list"))[1]["error"])
    assert errors[0] is errors[3] is None
    assert "odd.py: no answer within 60 s" in errors[1] and "odd.py: KeyError: 4" in errors[2]
    prompts = sorted(request["messages"][-1]["content"] for request in provider.requests)
    assert prompts == ["It is 05:00 CET.", *["Tick."] * 4]


async def test_a_workflow_gets_its_input_and_is_not_fired_again_while_it_sleeps(world):
    code = """
        async def nap(ctx, input: dict[str, int]):
            await ctx.sleep(input["hours"] * 3600)
    """
    front = "---\ncron: @hourly\nworkflow: nap\ninput:\n  hours: 2\nresource: ann\n---"
    (world.project.root / FILE).unlink()
    world.project.write({"workflows/nap.py": code, "schedules/often.md": front})
    async with world.up():
        await world.pass_time(HOUR / 2, HOUR)
        [run], state = await world.app.call("runs.list", resource="ann"), await world.state()
    assert run["waiting"][0]["until"] == at("01-01T03:00")
    assert (state["workflow"], state["last_run_id"]) == ("nap", run["run_id"])
