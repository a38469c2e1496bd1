import concurrent.futures
import contextlib
import sqlite3

import pytest
import trio

from mastrad import Agent, Mastra, MastradError, Memory
from mastrad.core.messages import Message, Reply, ToolResult
from mastrad.core.results import RunResult
from mastrad.store import memory, runs
from mastrad.store.connection import Owners, open_writer
from mastrad.store.schema import MIGRATIONS
from tests.support.project import agent, eventually
from tests.support.provider import call


def database(project):
    path = project.root / ".mastra/mastra.db"
    return contextlib.closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False))


async def test_a_run_is_a_log_and_a_tools_start_is_on_disk_before_it_runs(
    open_agent, provider, project
):
    def peek() -> list[str]:
        """Reads the journal from outside."""
        with database(project) as other:
            return [kind for (kind,) in other.execute("SELECT type FROM journal ORDER BY id")]

    provider.script(call("peek"), "Done")
    async with open_agent(tools=[peek]) as app:
        result = await app.run("main", "Hi", context={"token": "hush-hush"})
        entries = [each.entry for each in await app.runtime.store.runs.entries(result.run_id)]
    said = [entry for entry in entries if isinstance(entry, Message | Reply | ToolResult)]
    assert [type(entry) for entry in said] == [Message, Reply, ToolResult, Reply]
    assert said[2].result == ["message", "start", "step-start", "reply", "tool-call", "tool-start"]
    assert b"hush-hush" not in (project.root / ".mastra/mastra.db").read_bytes()


async def test_commits_reach_the_disk_and_only_the_owner_can_read_them(open_agent, project):
    async with open_agent() as app:
        level = app.runtime.store.database.transact(lambda db: [*db.execute("PRAGMA synchronous")])
        assert await level == [(2,)]
    assert (project.root / ".mastra").stat().st_mode & 0o777 == 0o700
    assert (project.root / ".mastra/mastra.db").stat().st_mode & 0o777 == 0o600


async def test_under_a_held_lock_reads_answer_requests_time_out_and_runs_wait(
    open_agent, project, provider, monkeypatch
):
    monkeypatch.setattr("mastrad.store.connection.LOCK_TIMEOUT", 0.01)
    monkeypatch.setattr("mastrad.store.database.REQUEST_TIMEOUT", 0.05)
    async with open_agent() as app:
        earlier = await app.run("main", "Hi")
        with database(project) as other:
            other.execute("BEGIN IMMEDIATE")
            stream = app.stream("main", "Waits")
            run_id = (await anext(stream)).run_id
            with pytest.raises(MastradError, match="Another program holds its lock"):
                await app.run("main", "Hi", run_id="refused")
            assert [run["run_id"] for run in await app.call("runs.list")] == [earlier.run_id]
            assert "store" in (await app.call("daemon.status"))["not_ready"][0]
        assert [event async for event in stream][-1].status == "completed"
        assert [run["run_id"] for run in await app.call("runs.list")] == [run_id, earlier.run_id]
        assert (await app.call("daemon.status"))["ready"]


async def test_a_unit_that_fails_takes_no_other_in_its_batch(open_agent):
    async def save(number):
        error = "\ud800" if number % 7 == 3 else "fine"
        with contextlib.suppress(MastradError):
            await store.schedules.change(f"{number:02}", error=error)

    async with open_agent() as app:
        store = app.runtime.store
        async with trio.open_nursery() as nursery:
            for number in range(20):
                nursery.start_soon(save, number)
        assert sorted(await store.schedules.all()) == [f"{n:02}" for n in range(20) if n % 7 != 3]
        assert (await app.call("daemon.status"))["ready"]


async def test_a_run_whose_write_fails_leaves_no_hole_and_starts_no_tool(open_agent, provider):
    paid = []

    def pay() -> None:
        """Pays."""
        paid.append(1)

    async def spoil(ctx):
        app.runtime.runs.workers[ctx.run_id].job.run.journal.defer(lambda _: 1 / 0)
        return "Pay."

    provider.script(call("pay"))
    async with open_agent(tools=[pay], instructions=spoil) as app:
        result = await app.run("main", "Hi")
        assert (result.error.code, paid) == ("store_unavailable", [])
        assert (await app.call("runs.get", run_id=result.run_id))["status"] == "failed"
        kept = [each.n for each in await app.runtime.store.runs.entries(result.run_id)]
    assert kept == list(range(1, len(kept) + 1))


async def test_relaying_in_a_runs_last_batch_leaves_its_final_seq(open_agent):
    async with open_agent() as app:
        store, new = app.runtime.store, runs.NewRun("r", "main", None, None, True, runs.Request())
        claim = (await store.runs.create(new, [], fresh=True)).claim
        store.signals.relay(claim, 3, [])
        claim.release(RunResult("r", "completed"), 7)
        await claim.commit()
        assert (await store.runs.get("r")).seq == 7


async def test_a_deletion_that_was_cut_short_is_finished_by_the_next_process(
    open_agent, project, monkeypatch
):
    async def dies(*_, **__):
        raise MastradError("store_unavailable", "as if killed")

    monkeypatch.setattr(runs, "DELETE_ROWS", 5)
    monkeypatch.setattr(memory, "BATCH", 1)
    async with open_agent(memory=Memory(recall=True)) as app:
        for thread, text in *[("gone", "zanzibar")] * 3, *[("kept", "tea")] * 2:
            await app.run("main", text, thread=thread, resource="ann")
        with monkeypatch.context() as patch, pytest.raises(MastradError):
            patch.setattr(memory.MemoryStore, "delete_thread", dies)
            await app.call("threads.delete", thread="gone")
        app.runtime.runs.recovers = False
        assert [each["thread"] for each in (await app.call("threads.list"))["threads"]] == ["kept"]
        with pytest.raises(MastradError, match="being deleted"):
            await app.run("main", "Hi", thread="gone", resource="ann")
    project.write(agent(extra="memory=Memory()")).serve()
    files = list((project.root / ".mastra").glob("mastra.db*"))
    eventually(lambda: not any(b"zanzibar" in file.read_bytes() for file in files))
    with database(project) as other:
        other.execute(
            "INSERT INTO passage_words (passage_words, rank) VALUES ('integrity-check', 1)"
        )
        assert other.execute("SELECT DISTINCT thread FROM passages").fetchall() == [("kept",)]


def test_an_upgrade_waits_for_the_processes_of_the_older_format(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "mastra.db")) as old:
        old.executescript(f"{MIGRATIONS[0]}; PRAGMA user_version = 1")
    with Owners(tmp_path / "owners").register(), pytest.raises(MastradError, match="Stop that"):
        open_and_read(path, "user_version")
    assert open_and_read(path, "user_version") == len(MIGRATIONS)


@pytest.mark.parametrize("kind", ["newer", "damaged"])
async def test_a_database_that_cannot_be_read_is_left_alone(project, kind):
    (path := project.root / ".mastra/mastra.db").parent.mkdir()
    if kind == "newer":
        with database(project) as other:
            other.execute("PRAGMA user_version = 99")
    else:
        path.write_bytes(b"not a database" * 100)
    before = path.read_bytes()
    mastra = Mastra(agents={"a": Agent("fake/a", instructions="Hi")})
    with pytest.raises(MastradError, match="Upgrade mastrad" if kind == "newer" else "backup"):
        async with mastra.open(project.root):
            pass
    assert path.read_bytes() == before


async def test_runs_are_listed_newest_first_in_pages(open_agent):
    async with open_agent() as app:
        for number in range(5):
            await app.run("main", "Hi", run_id=f"r{number}", resource=f"user{number % 2}")

        async def listed(**params):
            return [run["run_id"] for run in await app.call("runs.list", **params)]

        assert await listed(limit=2) == ["r4", "r3"]
        assert await listed(before="r3") == ["r2", "r1", "r0"]
        assert await listed(resource="user1", agent="main", status="completed") == ["r3", "r1"]


def open_and_read(path, pragma):
    with open_writer(path, Owners(path.parent / "owners")) as connection:
        return connection.execute(f"PRAGMA {pragma}").fetchone()[0]


def test_many_may_open_a_new_database_at_once(tmp_path):
    for number in range(30):
        (tmp_path / str(number)).mkdir()
    paths = [tmp_path / f"{number}/mastra.db" for number in range(30) for _ in range(6)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert set(pool.map(open_and_read, paths, ["journal_mode"] * len(paths))) == {"wal"}
