"""No end user takes all the sandboxes, commands or file operations."""

import contextlib

import pytest
import trio

from mastrad import Agent, CommandResult, Mastra, MastradError, MastraEditor, Workspace
from mastrad.workspace import actor, pool, seats, shares
from mastrad.workspace.local.files import LocalFilesystem
from tests.support.provider import call

BACKGROUND = call("execute_command", command="sleep 600", background=True)


class Box:
    """A provider, and its sandbox, whose `sleep` lasts until it is cancelled."""

    id = name = "box"
    sleeping = 0

    def create_sandbox(self, config):
        return self

    async def execute(self, command, **options):
        if command.startswith("sleep"):
            self.sleeping += 1
            await trio.sleep_forever()
        return CommandResult(exit_code=0)

    async def aclose(self): ...


@pytest.fixture
def open_app(project):
    @contextlib.asynccontextmanager
    async def opened(limit, provider="box", scope="run"):
        project.write({"mastra.toml": f"{project.settings}[editor]\nmax_sandboxes = {limit}"})
        workspace = Workspace(sandbox={"provider": provider}, scope=scope)
        main, opened.box = Agent("fake/main", instructions="Hi.", workspace=workspace), Box()
        mastra = Mastra(agents={"main": main}, editor=MastraEditor(sandboxes={"box": opened.box}))
        async with mastra.open(project.root) as app, trio.open_nursery() as opened.tasks:
            yield app
            opened.tasks.cancel_scope.cancel()

    return opened


async def sh(app, resource, command="true", run_id="r"):
    where = {"agent": "main", "resource": resource, "run_id": str(run_id)}
    return await app.call("workspaces.exec", command=command, timeout=600, **where)


async def live(app):
    return (await app.call("workspaces.list"))[0]["live"]


async def test_the_model_hears_of_an_idle_stop_only_if_tmpdir_had_files(open_app, provider):
    async with open_app(1, "local", "resource") as app:
        await sh(app, "ann", 'echo work >"$TMPDIR/f"')
        await sh(app, "bob", "echo work >f")
        for resource, told in ("ann", True), ("bob", False):
            provider.script(call("execute_command", command="true"))
            result = await app.run("main", "Go", resource=resource)
            assert ("$TMPDIR was emptied" in result.text) == told


async def test_a_background_command_gives_way_and_file_tools_need_no_sandbox(open_app, provider):
    async with open_app(2, "local", "resource") as app:
        for resource in "ann", "bob":
            provider.script(BACKGROUND, "Done.")
            await app.run("main", "Go", resource=resource)
        pid = provider.results()[0].split()[-1].rstrip(".")
        provider.script(call("write_file", path="f", content="Mine"), call("list_files"))
        assert (await app.run("main", "Go", resource="cy")).text == "f"
        assert sum(row.get("processes", 0) for row in app.runtime.status()) == 2

        assert (await sh(app, "cy", "cat f"))["stdout"] == "Mine" and await live(app) == 2
        for resource, said in ("ann", "to make room"), ("bob", "Still running"):
            provider.script(call("get_process_output", pid=pid))
            assert said in (await app.run("main", "Go", resource=resource)).text


async def test_one_users_sandboxes_push_out_only_their_own(open_app, provider):
    async with open_app(4) as app:
        await sh(app, "quiet")
        [quiet] = app.runtime.workspaces.pool.actors.live
        for _ in range(5):
            provider.script(BACKGROUND, "Done.")
            await app.run("main", "Go", resource="noisy")
        assert await live(app) == 3 and not quiet.retired


async def test_a_user_who_fills_their_share_waits_alone(open_app, settle, monkeypatch):
    async with open_app(4) as app:
        for n in range(6):
            open_app.tasks.start_soon(sh, app, "noisy", "sleep", n)
        await settle()
        assert open_app.box.sleeping == 2
        for resource in "abc":
            await sh(app, resource)
        monkeypatch.setattr(seats, "WAIT", 0.01)
        with pytest.raises(MastradError, match=r"2 of them for this end user.*max_sandboxes"):
            await sh(app, "noisy", run_id="more")


@pytest.mark.parametrize("scope", ["resource", "shared"])
async def test_one_users_commands_are_bounded(open_app, settle, scope):
    async with open_app(4, scope=scope) as app:
        for _ in range(65):
            open_app.tasks.start_soon(sh, app, "noisy", "sleep")
        await settle()
        assert open_app.box.sleeping == 64
        await sh(app, "quiet")


async def test_one_users_background_commands_are_bounded(open_app, provider, monkeypatch):
    monkeypatch.setattr(actor, "MAX_BACKGROUND_OF_OWNER", 2)
    async with open_app(8) as app:
        for resource, said in zip(
            "aaab", ["Started", "Started", "Kill one", "Started"], strict=True
        ):
            provider.script(BACKGROUND)
            assert said in (await app.run("main", "Go", resource=resource)).text


async def test_one_users_file_operations_are_bounded(open_app, settle, monkeypatch):
    stuck = []

    async def read(self, path, limit):
        stuck.append(path)
        await trio.sleep_forever()

    async def files(method, resource):
        await app.call(f"workspaces.{method}", agent="main", resource=resource)

    monkeypatch.setattr(LocalFilesystem, "read", read)
    async with open_app(4, "local", "resource") as app:
        await files("list_files", "noisy")
        for _ in range(50):
            open_app.tasks.start_soon(files, "read_file", "noisy")
        await settle()
        assert len(stuck) == shares.LOCAL_OPERATIONS // 2
        await files("list_files", "quiet")


async def test_only_so_many_idle_filesystems_stay_open(open_app, settle, monkeypatch):
    monkeypatch.setattr(pool, "MAX_FILESYSTEMS", 3)
    async with open_app(1, "local", "resource") as app:
        for resource in "abcd":
            await app.call("workspaces.list_files", agent="main", resource=resource)
        await settle()
        assert len(app.runtime.workspaces.pool.actors.live) == 3


def test_file_tools_take_the_paths_that_commands_see_with_no_sandbox(serve, isolation):
    daemon = serve(isolation=isolation)
    root = daemon.sh("echo in >f; ln -s $PWD/f link; pwd")["stdout"].strip()
    daemon.stop()
    daemon = serve(isolation=isolation)
    assert daemon.files("read_file", path=f"{root}/link") == {"content": "in\n"}
    assert daemon.call("workspaces.list")[0]["live"] == 0
