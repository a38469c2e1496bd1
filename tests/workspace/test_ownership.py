"""Whose files a run gets, and when they are erased."""

import contextlib
import math
import os
import shutil

import msgpack
import pytest
import trio

from mastrad import MastradError, Memory, Workspace
from mastrad.runs import sweeper
from mastrad.workspace import erasure
from tests.support.project import agent, eventually, open_database
from tests.support.provider import call

WRITE, READ = call("write_file", path="note", content="Kept"), call("read_file", path="note")
OPERATOR = {"operator_workspace": True}
STORES = {
    "state": lambda root: {"provider": "local"},
    "base_path": lambda root: {"provider": "local", "config": {"base_path": "data"}},
    "fsspec": lambda root: {"provider": "fsspec", "config": {"url": f"{root}/data"}},
}


@pytest.fixture(params=STORES)
def filesystem(request, project):
    return STORES[request.param](project.root)


def notes(project):
    return sum("note" in names for _, _, names in os.walk(project.root))


async def test_a_run_has_its_resources_files_else_its_threads_else_temporary_ones(
    open_agent, provider, project, filesystem
):
    async def finds(**params):
        provider.script(READ)
        return "Kept" in (await app.run("main", "Read", **params)).text

    owners = [{"resource": "ann"}, {"thread": "t"}, OPERATOR]
    async with open_agent(memory=Memory(), workspace=Workspace(filesystem=filesystem)) as app:
        for owner in owners:
            assert not await finds(**owner)
            provider.script(WRITE, "Done.")
            await app.run("main", "Write", **owner)
            assert await finds(**owner)
        assert await finds(resource="ann", thread="hers") and await finds(thread="u", **OPERATOR)
        assert not await finds(thread="u") and not await finds()
        for where in {}, {"thread": "t"}, {"thread": "hers"}, {"resource": "ann"}:
            await app.call("workspaces.read_file", agent="main", path="note", **where)
        assert await app.call("workspaces.list_files", agent="main", thread="u") == []
        provider.script(WRITE, READ)
        assert "Kept" in (await app.run("main", "Both")).text
    assert notes(project) == len(owners)  # even though the program left at once


async def test_the_operators_files_go_with_no_others(open_agent):
    async with open_agent() as app:
        for params in {"resource": "ann"}, {"temporary_workspace": True}:
            with pytest.raises(MastradError, match=r"operator_workspace.*only one"):
                await app.run("main", "Hi", **OPERATOR, **params)


async def test_a_run_that_uses_no_files_makes_none(open_agent, project, monkeypatch):
    async with open_agent(workspace=Workspace()) as app:
        await app.run("main", "Hi")
        assert not app.runtime.workspaces.pool.actors.live
    assert not list(project.root.glob(".mastra/temporary"))
    monkeypatch.delattr(erasure.Eraser, "temporary")
    async with open_agent() as app:
        await app.run("main", "Hi")
        assert not any(row["restarts"] for row in app.runtime.status())


def test_the_command_line_schedules_and_workflows_can_have_the_operators_files(project, provider):
    project.write(
        agent(extra="memory=Memory(), workspace=Workspace()"),
        {
            "agents/main/schedules/s.md": "---\ncron: 0 0 1 1 *\n---\nRead.",
            "agents/main/scorers/has.py": "async def has(ctx):\n"
            "    return await ctx.workspace.read('note') == b'Kept'",
            "workflows/w.py": "async def w(ctx, input):\n"
            "    '''Reads.'''\n    return await ctx.agent('main', 'Read')",
            "cases.jsonl": '{"input": "Hi"}',
        },
    )
    daemon = project.serve()
    provider.script(WRITE, "Done.")
    scored = daemon.call("scores.evaluate", agent="main", input="Write")
    assert scored["scores"][0]["score"] == 1 and not notes(project)

    daemon.call("workspaces.write_file", agent="main", path="note", content="Kept")
    for ask, finds in (
        (lambda: project.cli("run", "main", "Read", "--thread", "t").stdout, True),
        (lambda: project.cli("run", "main", "Read", "--resource", "ann").stdout, False),
        (lambda: project.cli("eval", "main", "cases.jsonl", "--json").stdout, True),
        (lambda: daemon.call("schedules.run", schedule="main/s"), True),
        (lambda: daemon.call("workflows.run", workflow="w", **OPERATOR), True),
        (lambda: daemon.call("workflows.run", workflow="w"), False),
    ):
        provider.script(READ)
        assert ("Kept" in str(ask())) == finds


async def test_a_run_stored_before_runs_had_their_own_files_keeps_the_operators(
    open_agent, provider, project
):
    workspace = Workspace(tools={"read_file": {"require_approval": True}})
    provider.script(READ)
    async with open_agent(workspace=workspace) as app:
        await app.call("workspaces.write_file", agent="main", path="note", content="Kept")
        [asked] = (await app.run("main", "Read")).approvals
        with contextlib.closing(open_database(project.root)) as database:
            request = msgpack.packb({"context": {}, "options": None, "temporary_workspace": False})
            database.execute("UPDATE runs SET request = ?", [request])
        result = await app.call("approvals.answer", approval_id=asked.approval_id, approve=True)
    assert "Kept" in result["text"] and notes(project) == 1


@pytest.mark.parametrize("scope", ["resource", "thread", "run"])
async def test_deleting_a_thread_erases_the_files_that_were_its_alone(
    open_agent, provider, project, filesystem, scope
):
    workspace = Workspace(filesystem=filesystem, scope=scope)
    async with open_agent(memory=Memory(), workspace=workspace) as app:
        for thread, resource in ("one", None), ("one", None), ("two", None), ("hers", "ann"):
            provider.script(WRITE, "Done.")
            await app.run("main", "Write", thread=thread, resource=resource)
        await app.call("threads.delete", thread="one")
        assert notes(project) == 2
        await app.call("threads.delete", thread="hers")
        assert notes(project) == (2 if scope == "resource" else 1)


@pytest.mark.parametrize("scope", ["resource", "thread"])
async def test_deleting_a_thread_erases_what_was_uploaded_before_it_began(
    open_agent, provider, project, filesystem, scope
):
    workspace = Workspace(filesystem=filesystem, scope=scope)
    async with open_agent(memory=Memory(), workspace=workspace) as app:
        upload = {"agent": "main", "path": "note", "content": "Kept"}
        for thread in "hers", "never", "plain":
            await app.call("workspaces.write_file", thread=thread, **upload)
        await app.run("main", "Hi", thread="hers", resource="ann")
        provider.script(READ)
        assert "Kept" in (await app.run("main", "Read", thread="plain")).text
        await app.call("threads.delete", thread="hers")
        for thread, resource, left in ("plain", "bob", 2), ("never", "bob", 2), ("never", None, 1):
            with pytest.raises(MastradError) as refusal:
                await app.call("threads.delete", thread=thread, resource=resource)
            assert (refusal.value.code, notes(project)) == ("thread_not_found", left)


async def test_a_broken_store_holds_up_only_the_threads_that_used_it(
    open_agent, project, monkeypatch
):
    monkeypatch.setattr(sweeper, "RETRY_DELETION", 0)
    monkeypatch.setenv("REPORTS_URL", url := f"{project.root}/data")
    store = {"provider": "fsspec", "config": {"url": {"env": "REPORTS_URL"}}}
    async with open_agent(memory=Memory()) as app:
        await app.call("editor.workspaces.create", id="w", filesystem=store)
        upload = {"workspace": "w", "path": "note", "content": "Kept"}
        for thread in "unmarked", "used", "unused":
            await app.run("main", "Hi", thread=thread)
        await app.call("workspaces.write_file", thread="unmarked", **upload)
        shutil.rmtree(project.root / ".mastra/workspaces")
        await app.call("threads.delete", thread="unmarked")
        assert not notes(project)

        await app.call("workspaces.write_file", thread="used", **upload)
        monkeypatch.delenv("REPORTS_URL")
        await app.call("threads.delete", thread="unused")
        for _ in range(2):
            with pytest.raises(MastradError, match="some of its files remain"):
                await app.call("threads.delete", thread="used")
        monkeypatch.setenv("REPORTS_URL", url)
        while await app.runtime.store.threads.half_deleted():
            await trio.sleep(0.01)
        assert not notes(project)


async def fail(folder):
    raise RecursionError


async def test_a_deletion_that_fails_is_finished_later(open_agent, provider, project, monkeypatch):
    monkeypatch.setattr(sweeper, "RETRY_DELETION", 0)
    async with open_agent(memory=Memory(), workspace=Workspace(scope="run")) as app:
        provider.script(WRITE, "Done.")
        await app.run("main", "Write", thread="t")
        with monkeypatch.context() as patch:
            patch.setattr(erasure, "remove_tree", fail)
            with pytest.raises(MastradError, match="some of its files remain"):
                await app.call("threads.delete", thread="t")
            with pytest.raises(MastradError, match="being deleted"):
                await app.run("main", "Hi", thread="t")
        while await app.runtime.store.threads.half_deleted():
            await trio.sleep(0.01)
        assert not notes(project) and not any(row["restarts"] for row in app.runtime.status())


async def test_a_clean_up_that_fails_crashes_no_actor(open_agent, provider, project, monkeypatch):
    async with open_agent(workspace=Workspace()) as app:
        store, erase = app.runtime.store, app.runtime.workspaces.erase
        with monkeypatch.context() as patch:
            patch.setattr(erasure, "remove_tree", fail)
            for _ in range(7):
                provider.script(WRITE, "Done.")
                assert (await app.run("main", "Write")).status == "completed"
            deleted = await store.runs.delete_finished(
                math.inf, lambda runs: erase.runs(runs, on_thread=False)
            )
            assert deleted == 0
        await erase.abandoned(store.runs.unfinished)
        assert not notes(project) and not any(row["restarts"] for row in app.runtime.status())


def test_a_new_daemon_finishes_a_deletion_and_erases_old_runs_files(project, provider, filesystem):
    workspace = f"workspace=Workspace(filesystem={filesystem}, scope='run')"
    settings = {"mastra.toml": f"{project.settings}[daemon]\nretention_days = 1"}
    daemon = project.write(agent(extra=f"memory=Memory(), {workspace}"), settings).serve()
    for params in {"thread": "doomed"}, {"thread": "kept"}, {"run_id": "old"}:
        provider.script(WRITE, "Done.")
        daemon.run("main", "Write", **params)
    daemon.kill()
    with contextlib.closing(open_database(project.root)) as database:
        database.execute("UPDATE threads SET deleted_by = 'dead' WHERE thread = 'doomed'")
        database.execute("UPDATE runs SET finished_at = 1 WHERE run_id = 'old'")
    daemon = project.serve()
    eventually(lambda: len(daemon.call("runs.list")) == 1)
    assert notes(project) == 1
