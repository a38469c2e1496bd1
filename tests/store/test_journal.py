import concurrent.futures
import contextlib
import sqlite3

import pytest

from mastrad import Agent, Mastra, MastradError
from mastrad.core.messages import Message, Reply, ToolResult
from mastrad.store.connection import connect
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
        assert await app.runtime.store.database.read("PRAGMA synchronous") == [(2,)]
    assert (project.root / ".mastra").stat().st_mode & 0o777 == 0o700
    assert (project.root / ".mastra/mastra.db").stat().st_mode & 0o777 == 0o600


async def test_a_result_that_cannot_be_stored_is_a_failure_and_leaves_no_hole(
    open_agent, project, monkeypatch
):
    monkeypatch.setattr("mastrad.store.connection.LOCK_TIMEOUT", 0.01)
    async with open_agent() as app:
        with database(project) as other:
            other.execute("BEGIN IMMEDIATE")
            failed = await app.run("main", "Hi")
            with pytest.raises(MastradError, match="Another program holds its lock"):
                await app.run("main", "Hi")
        assert (failed.status, failed.error.code) == ("failed", "store_unavailable")
        assert (await app.call("runs.get", run_id=failed.run_id))["status"] == "failed"
        assert len(await app.runtime.store.runs.entries(failed.run_id)) == 5
        assert (await app.run("main", "Hi")).status == "completed"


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


def test_many_may_open_a_new_database_at_once(tmp_path):
    paths = [tmp_path / f"{number}.db" for number in range(30) for _ in range(6)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        for connection in pool.map(connect, paths):
            with contextlib.closing(connection):
                assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)
