"""From a config to a live sandbox, and back."""

import contextlib
import os

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from mastrad import (
    CommandResult,
    Mastra,
    MastradError,
    MastraEditor,
    SandboxGone,
)
from mastrad.actors.supervisor import MAX_FAILED
from mastrad.workspace import live
from mastrad.workspace.output import Capture, CommandStream
from tests.support.project import agent, eventually
from tests.support.provider import Gate, call


class Cloud:
    """A provider that is any object with the right attributes."""

    id, name = "cloud", "Cloud"

    def __init__(self):
        self.made, self.may_start = [], trio.Event()
        self.may_start.set()
        self.config_schema = {
            "required": ["apiKey"],
            "properties": {"apiKey": {"type": "string"}, "size": {"type": "integer", "default": 1}},
        }

    async def create_sandbox(self, config):
        await self.may_start.wait()
        if config["size"] == 13:
            raise ValueError(f"bad key {config['apiKey']}")
        if config["size"] == 99:
            await trio.sleep_forever()
        self.made.append(box := Box(config))
        return box


class Box:
    def __init__(self, config):
        self.config, self.closed, self.gone = config, trio.Event(), False

    async def execute(self, command, **options):
        if self.gone:
            raise SandboxGone
        return CommandResult(exit_code=0, stdout=str(self.config["size"]))

    async def aclose(self):
        self.closed.set()


def source(**config):
    return {"provider": "cloud", "config": {"apiKey": {"env": "CLOUD"}, **config}}


def rows(app):
    return [row for row in app.runtime.status() if row["name"].startswith("workspace:")]


@pytest.fixture
def cloud(project):
    cloud = Cloud()
    os.environ["CLOUD"] = "hunter2"

    @contextlib.asynccontextmanager
    async def opened(**fields):
        main = {"model": "fake/main", "instructions": "Hi.", "workspace": {"ref": "w"}}
        mastra = Mastra(editor=MastraEditor(sandboxes={"cloud": cloud}))
        async with mastra.open(project.root) as cloud.app:
            await cloud.app.call("editor.workspaces.create", id="w", sandbox=source(), **fields)
            await cloud.app.call("editor.agents.create", id="main", **main)
            yield cloud.app

    async def size(resource=None):
        params = {"workspace": "w", "command": "size", "resource": resource}
        return (await cloud.app.call("workspaces.exec", **params))["stdout"]

    cloud.open, cloud.size = opened, size
    return cloud


async def test_racing_callers_share_one_sandbox_for_each_user_and_all_are_closed(cloud):
    async with cloud.open() as app:
        assert not cloud.made
        cloud.may_start = trio.Event()
        async with trio.open_nursery() as nursery:
            for resource in ["ann", "bob", None] * 5:
                nursery.start_soon(cloud.size, resource)
            while sum(row["calls"] for row in rows(app)) < 15:
                await trio.sleep(0.01)
            cloud.may_start.set()
        assert [box.config for box in cloud.made] == [{"apiKey": "hunter2", "size": 1}] * 3
        assert await app.call("workspaces.list") == [{"id": "w", "agents": ["main"], "live": 3}]
    assert all(box.closed.is_set() for box in cloud.made)


async def test_a_sandbox_is_replaced_only_when_its_config_changes(cloud):
    async with cloud.open() as app:
        await cloud.size()
        await app.call("editor.workspaces.update", id="w", name="New name")
        assert await cloud.size() == "1" and len(cloud.made) == 1
        await app.call("editor.workspaces.update", id="w", sandbox=source(size=2))
        assert await cloud.size() == "2" and cloud.made[0].closed.is_set()
        await app.call("editor.agents.delete", id="main")
        await app.call("editor.workspaces.delete", id="w")
        await cloud.made[1].closed.wait()
        with pytest.raises(MastradError, match="no stored workspace 'w'"):
            await cloud.size()


async def test_an_idle_sandbox_stops_and_comes_back(cloud):
    async with cloud.open(idle_timeout=0.05):
        await cloud.size()
        await cloud.made[0].closed.wait()
        assert await cloud.size() == "1" and len(cloud.made) == 2


async def test_at_the_cap_the_longest_idle_makes_room(cloud, project):
    project.write({"mastra.toml": project.settings + "[editor]\nmax_sandboxes = 2"})
    async with cloud.open():
        for resource in "abac":
            await cloud.size(resource)
        assert [box.closed.is_set() for box in cloud.made] == [False, True, False]
        async with trio.open_nursery() as nursery:
            for resource in "defghi":
                nursery.start_soon(cloud.size, resource)
        assert sum(not box.closed.is_set() for box in cloud.made) <= 2


async def test_the_model_is_told_of_an_expiry(cloud, provider):
    provider.script(call("execute_command", command="size"), "Done.")
    async with cloud.open() as app:
        await cloud.size()
        cloud.made[0].gone = True
        await app.run("main", "Go", operator_workspace=True)
        assert [(row["state"], row["restarts"]) for row in rows(app)] == [("running", 1)]
    assert "this is a new one" in provider.results()[0] and len(cloud.made) == 2


async def test_a_provider_that_raises_or_hangs_fails_that_call_alone(cloud, monkeypatch):
    monkeypatch.setattr(live, "START_TIMEOUT", 0.5)
    async with cloud.open() as app:
        for size, said in (13, r"'cloud'.*bad key \[\w+\]$"), (99, "no answer within"):
            await app.call("editor.workspaces.update", id="w", sandbox=source(size=size))
            with pytest.raises(MastradError, match=said):
                await cloud.size()
        await app.call("editor.workspaces.update", id="w", sandbox=source())
        assert await cloud.size() == "1"


async def test_the_model_is_told_when_a_remote_sandbox_was_stopped_while_idle(cloud, provider):
    provider.script(call("execute_command", command="size"), "Done.")
    async with cloud.open(idle_timeout=0.05) as app:
        await cloud.size()
        await cloud.made[0].closed.wait()
        await app.run("main", "Go", operator_workspace=True)
    assert "was stopped while idle" in provider.results()[0]


async def test_failed_rows_are_bounded_hold_no_secret_and_go_when_the_config_changes(cloud):
    async with cloud.open() as app:
        await app.call("editor.workspaces.update", id="w", sandbox=source(size=13))
        for user in range(100):  # more than may be live at once
            with pytest.raises(MastradError, match="bad key"):
                await cloud.size(str(user))
        assert [row["state"] for row in rows(app)] == ["failed"] * MAX_FAILED
        assert {row["error"].rpartition(": ")[2] for row in rows(app)} == {"bad key [apiKey]"}
        await app.call("editor.workspaces.update", id="w", sandbox=source())
        assert not rows(app)
        await cloud.size("0")
        assert [(row["state"], row["restarts"]) for row in rows(app)] == [("running", 1)]


def test_a_sandbox_that_cannot_start_is_failed_until_a_reload(project):
    def configure(base_path):
        files = {"provider": "local", "config": {"base_path": base_path}}
        return project.write(agent(extra=f"workspace=Workspace(filesystem={files})"))

    daemon = configure("..").serve()
    with pytest.raises(MastradError, match="Choose another"):
        daemon.call("workspaces.list_files", agent="main")
    row = daemon.actor("workspace:agent:main")
    assert (row["state"], row["lazy"], row["restarts"]) == ("failed", True, 0)
    assert "Choose another" in row["error"] and row["failed_at"]

    configure("data")
    daemon.call("daemon.reload")
    assert not daemon.actor("workspace:agent:main")
    assert daemon.call("workspaces.list_files", agent="main") == []
    again = daemon.actor("workspace:agent:main")
    assert (again["state"], again["restarts"]) == ("running", 1)


async def test_a_config_is_checked_and_no_secret_is_stored_or_sent_back(cloud, project):
    toml = '[workspaces.t]\nsandbox = {provider = "cloud", config = {apiKey = "hunter2"}}'
    project.write({"mastra.toml": project.settings + toml})
    async with cloud.open() as app:
        for sandbox, said in (
            (source(apiKey="hunter2"), "apiKey: a secret is never stored"),
            (source(url="sftp://me:hunter2@host"), "url: a secret is never stored"),
            (source(size="hunter2"), "size: the value is not of type"),
            ({"provider": "cloud"}, "apiKey.* required"),
            ({"provider": "clod"}, "registered: local, cloud"),
        ):
            with pytest.raises(MastradError, match=said) as refused:
                await app.call("editor.workspaces.create", id="x", sandbox=sandbox)
            assert "hunter2" not in str(refused.value)
        await cloud.size()
        records = await app.call("editor.workspaces.list")
        keys = [record["sandbox"]["config"]["apiKey"] for record in records]
        assert keys == ["********", {"env": "CLOUD"}]
        assert [p["id"] for p in (await app.call("editor.providers"))["sandboxes"]][1] == "cloud"
    files = [path for path in (project.root / ".mastra").rglob("*") if path.is_file()]
    assert files and not any(b"hunter2" in path.read_bytes() for path in files)


def test_check_reports_every_mistake(project):
    unseen = (
        "sandbox={'provider': 'local'}, filesystem={'provider': 'fsspec', 'config': {'url': 'x'}}"
    )
    toml = '[workspaces.w]\nsandbox = {provider = "local", config = {netwrk = true}}'
    project.write(
        agent("a", extra=f"workspace=Workspace({unseen})"),
        agent("b", extra="workspace=Workspace(tools={'grp': {}})"),
        {"mastra.toml": project.settings + toml},
    )
    done = project.cli("check")
    said = done.stdout + done.stderr
    assert done.returncode == 1 and "mastra.toml:4" in said
    assert all(text in said for text in ("cannot see", "mean 'grep'", "mean 'network'"))


def test_seeds_come_once_for_each_user_and_never_undo_the_agents_work(project):
    def sh(daemon, command, resource="ann"):
        params = {"agent": "main", "command": command, "resource": resource}
        return daemon.call("workspaces.exec", **params)["stdout"].split()

    project.write(agent(), {f"agents/main/workspace/{name}": "seed\n" for name in "ab"})
    daemon = project.serve()
    assert sh(daemon, "ls; echo mine >a; echo mine >c; rm b") == ["a", "b"]
    assert sh(daemon, "ls; cat a", "bob") == ["a", "b", "seed"]
    daemon.stop()
    project.write({f"agents/main/workspace/{name}": "newer\n" for name in "abcd"})
    assert sh(project.serve(), "ls; cat *") == ["a", "c", "d", "mine", "mine", "newer"]


@given(st.text(), st.integers(1, 9), st.integers(4, 40))
def test_a_capture_keeps_head_and_tail_however_the_bytes_are_cut(text, step, limit):
    capture, data = Capture(limit), text.encode()
    stream = CommandStream(capture.add)
    for start in range(0, len(data), step):
        stream.add_bytes(data[start : start + step])
    assert stream.finish() == text
    head, dropped = limit // 4, len(text) - limit
    cut = f"{text[:head]}\n[{dropped} characters were dropped]\n{text[head + dropped :]}"
    assert capture.text() == (cut if dropped > 0 else text)


async def test_a_change_to_a_stored_workspace_binds_a_run_under_way(cloud, provider):
    gates = Gate(), Gate()
    size = [call("execute_command", command="size") for _ in range(3)]
    provider.script(size[0], [gates[0], *size[1]], [gates[1], *size[2]])
    changes = ("update", {"sandbox": source(size=2)}), ("delete", {})
    async with cloud.open() as app:
        await app.run("main", "Go", run_id="r", detach=True)
        for gate, (method, params) in zip(gates, changes, strict=True):
            await trio.to_thread.run_sync(gate.reached.wait)
            if method == "delete":
                await app.call("editor.agents.delete", id="main")
            await app.call(f"editor.workspaces.{method}", id="w", **params)
            gate.opened.set()
        await app.call("runs.attach", run_id="r")
    first, second, third = provider.results()
    assert (first[0], "\n2" in second, "was deleted" in third) == ("1", True, True)


def test_a_sandbox_outlives_a_reload_and_its_temporary_files_do_not_outlive_a_crash(project):
    def sh(command):
        return daemon.call("workspaces.exec", agent="main", command=command)["stdout"]

    daemon = project.write(agent(), {"agents/main/workspace/a": ""}).dev()
    sh("echo kept >$TMPDIR/note; rm .mastra-seeds; ln -s /nowhere .mastra-seeds")
    project.write({"agents/main/instructions.md": "New.", "agents/main/workspace/b": ""})
    eventually(lambda: sh("ls").split() == ["a", "b"])
    assert sh("cat $TMPDIR/note") == "kept\n"
    daemon.kill()
    daemon = project.serve()
    listed = daemon.call("workspaces.list_files", agent="main")
    assert [(entry["name"], entry["type"]) for entry in listed] == [("a", "file"), ("b", "file")]
    sh("true")
    assert not list(project.root.glob(".mastra/workspaces/*/*/tmp-*/note"))


def test_deleting_a_thread_erases_its_files_and_no_others(project):
    daemon = project.write(
        agent(extra="memory=Memory(), workspace=Workspace(scope='thread')")
    ).serve()

    def sh(thread, command):
        where = {"agent": "main", "resource": "ann", "thread": thread}
        return daemon.call("workspaces.exec", command=command, **where)["stdout"]

    for thread in "one", "two":
        daemon.run("main", "Hi", resource="ann", thread=thread)
        sh(thread, "touch secret")
    daemon.call("threads.delete", thread="one")
    assert (sh("one", "ls"), sh("two", "ls")) == ("", "secret\n")
