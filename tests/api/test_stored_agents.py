import contextlib
import importlib.util
import subprocess
import sys

import pytest
import trio

from mastrad import Agent, Mastra, MastradError, MastraEditor, SandboxProvider, WorkspaceRef, tool
from mastrad.store.runs import RunStore
from tests.support.project import agent, eventually
from tests.support.provider import Gate, call, says

BASIC = {"model": "fake/main", "instructions": "Be brief."}
SEARCH = "import mastrad\n@mastrad.tool(require_approval={})\ndef search() -> str:\n 'Looks.'\n"
CLOUD = SandboxProvider(
    id="cloud",
    name="Cloud",
    config_schema={
        "type": "object",
        "properties": {"region": {"enum": ["eu"]}, "api_key": {"type": "string"}},
        "required": ["region"],
    },
    create_sandbox=lambda config: None,
)


def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


@tool(require_approval=True)
def pay(amount: int) -> str:
    """Pays."""
    return f"paid {amount}"


def for_admins() -> str:
    """Is not for everyone."""


def cloud(**config):
    return {"sandbox": {"provider": "cloud", "config": config}}


@pytest.fixture
def editor(project):
    @contextlib.asynccontextmanager
    async def opened(**fields):
        agents = {
            "clerk": Agent(
                "fake/clerk", instructions="Hi.", description="Pays.", tools=[pay], **fields
            ),
            "admin": Agent("fake/admin", instructions="Hi.", tools=lambda ctx: [for_admins]),
        }
        mastra = Mastra(agents=agents, tools=[add], editor=MastraEditor(sandboxes={"cloud": CLOUD}))
        async with mastra.open(project.root) as app:

            async def edit(verb, id="bot", **params):
                return await app.call(f"editor.agents.{verb}", id=id, **params)

            yield app, edit

    return opened


async def refusal(awaitable):
    with pytest.raises(MastradError) as refused:
        await awaitable
    return refused.value


async def faults(awaitable):
    return {each["path"]: each["message"] for each in (await refusal(awaitable)).details["faults"]}


async def test_a_stored_agent_runs_with_tools_sub_agents_and_memory(editor, provider):
    provider.script(call("add", a=1, b=2), call("agent-clerk", prompt="Hello"), "Done", "Again")
    async with editor() as (app, edit):
        options = {"temperature": 0.5}
        await edit(
            "create", **BASIC, tools=["add"], agents=["clerk"], memory={}, default_options=options
        )
        assert (await app.run("bot", "Go", thread="t")).text == "Done"
    async with editor() as (app, edit):
        assert (await app.run("bot", "More", thread="t")).text == "Again"
    assert provider.results() == ["3", "Hello"] and provider.requests[-1]["temperature"] == 0.5


async def test_each_save_is_a_version_that_can_be_restored(editor, provider):
    async with editor() as (app, edit):
        first = await edit("create", **BASIC, name="Bot", tools=["pay"], memory={})
        second = await edit("update", instructions="Be long.", tools=False, memory=False)
        assert (second["name"], second["tools"], second["memory"]) == ("Bot", [], None)
        await app.run("bot", "Hi")
        third = await edit("restore", version=1)
        await app.run("bot", "Hi")
        assert third == first | {"version": 3, "updated_at": third["updated_at"]}
        assert [third] == [await edit("get")] == await app.call("editor.agents.list")
        assert [each["version"] for each in await edit("versions")] == [3, 2, 1]
        assert [each["tools"] for each in await edit("versions", before=3)] == [[], ["pay"]]
        assert (await refusal(edit("restore", version=4))).code == "version_not_found"
        await edit("delete")
        assert (await refusal(app.run("bot", "Hi"))).code == "agent_not_found"
        assert "agent:bot" not in [actor["name"] for actor in app.runtime.status()]
        assert (await edit("create", **BASIC))["version"] == 1
    assert [r["messages"][0]["content"] for r in provider.requests] == ["Be long.", "Be brief."]


async def test_a_save_restarts_only_its_agent_and_runs_under_way_finish(editor, provider):
    provider.script([gate := Gate(), *call("add", a=1, b=1)], says("Done"))
    async with editor() as (app, edit):
        await edit("create", **BASIC, tools=["add"])
        await edit("create", "other", **BASIC, workspace={})
        await app.run("bot", "Go", run_id="r", detach=True)
        await trio.to_thread.run_sync(gate.reached.wait)
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(lambda: edit("update", tools=False, name="Bot"))
        assert (await edit("get"))["version"] == 4
        generations = {each["name"]: each.get("generation") for each in app.runtime.status()}
        assert (
            generations["agent:bot"] > 1 == generations["agent:other"] == generations["agent:clerk"]
        )
        await edit("delete")
        gate.opened.set()
        assert (await app.call("runs.attach", run_id="r"))["text"] == "Done"
    assert provider.results() == ["2"]


async def test_a_run_that_is_being_admitted_outlives_its_agent(editor, monkeypatch):
    claim = RunStore.create

    async def slow_claim(*args, **keywords):
        await edit("delete")
        return await claim(*args, **keywords)

    async with editor() as (app, edit):
        await edit("create", **BASIC)
        monkeypatch.setattr(RunStore, "create", slow_claim)
        assert (await app.run("bot", "Hi", run_id="r")).status == "completed"


@pytest.mark.parametrize(
    ("fields", "path", "said"),
    [
        ({"id": "a/b"}, "id", "cannot be"),
        ({"id": "clerk"}, "id", "exists"),
        ({"model": None}, "model", "no model"),
        ({"model": ["fake/a", "fak/b"]}, "model", "Did you mean 'fake'"),
        ({"instructions": " "}, "instructions", "no instructions"),
        ({"instructions": "x" * 2**20}, "", "1,048,576 bytes"),
        ({"name": True}, "name", "expected a string"),
        ({"tools": ["ad"]}, "tools", "Did you mean 'add'"),
        ({"tools": ["for_admins"]}, "tools", "no tool"),
        ({"agents": ["clark"]}, "agents", "Did you mean 'clerk'"),
        ({"agents": ["admin"]}, "agents", "no description"),
        ({"memory": {"location": 1}}, "memory.location", "unknown key"),
        ({"memory": {"last_messages": 0}}, "memory.last_messages", "greater than 0"),
        ({"memory": {"embedder": "nope"}}, "memory.embedder", "not a model"),
        ({"default_options": {"max_steps": "3"}}, "default_options.max_steps", "an integer"),
        ({"default_options": {"max_steps": 2**70}}, "default_options.max_steps", "an integer"),
        ({"workspace": cloud()}, "workspace.sandbox.config.region", "required"),
        ({"workspace": cloud(region="us")}, "workspace.sandbox.config.region", "eu"),
        ({"workspace": {"ref": "nope"}}, "workspace.ref", "no stored workspace"),
        ({"workspace": {"ref": "agent:clerk"}}, "workspace.ref", "no stored workspace"),
        ({"workspace": {"ref": 1}}, "workspace.ref", "a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_fault_names_its_field_and_nothing_is_saved(editor, fields, path, said):
    async with editor() as (app, edit):
        found = await faults(edit("create", **BASIC | fields))
        assert list(found) == [path] and said in found[path]
        assert await app.call("editor.agents.list") == []


async def test_faults_come_together_and_a_stored_workspace_has_them_too(editor):
    async with editor() as (app, edit):
        assert [*await faults(edit("create", tools=["x"]))] == ["model", "instructions", "tools"]
        for fields, path in (
            (cloud(region="us"), "sandbox.config.region"),
            ({"idle_timeout": 0}, "idle_timeout"),
            ({"id": "a b"}, "id"),
        ):
            assert [*await faults(app.call("editor.workspaces.create", **fields))] == [path]


async def test_an_inline_secret_is_stored_only_as_a_reference(editor, project):
    async with editor() as (_, edit):
        spelled = cloud(region="eu", api_key="hunter2")
        found = await faults(edit("create", **BASIC, workspace=spelled))
        assert "never stored" in found["workspace.sandbox.config.api_key"]
        named = cloud(region="eu", api_key={"env": "KEY"})
        assert (await edit("create", **BASIC, workspace=named))["workspace"] == named
    assert not any(b"hunter2" in f.read_bytes() for f in project.root.glob(".mastra/mastra.db*"))


async def test_approvals_that_the_project_sets_hold(editor, project, provider):
    toml = "[workspaces.w]\nfilesystem = {provider = 'local'}\ntools = {require_approval = true}"
    project.write({"mastra.toml": project.settings + toml})
    provider.script(call("pay", amount=5), call("list_files"))
    async with editor() as (app, edit):
        assert [each["id"] for each in await app.call("editor.tools")] == ["add", "pay"]
        loosened = {"ref": "w", "tools": {"require_approval": False}}
        assert "workspace.tools" in await faults(edit("create", **BASIC, workspace=loosened))
        assert (await refusal(edit("update", "clerk", tools=False))).code == "read_only"
        await edit("create", **BASIC, tools=["pay"], workspace={"ref": "w"})
        for name in "pay", "list_files":
            assert [each.tool for each in (await app.run("bot", "Go")).approvals] == [name]


@pytest.mark.parametrize(
    ("kind", "provider_id", "config"),
    [
        ("sandbox", "local", {"isolation": "none"}),
        ("sandbox", "local", {"isolation": {"env": "ISOLATION"}}),
        ("filesystem", "local", {"base_path": "site"}),
        ("filesystem", "fsspec", {"url": "site"}),
    ],
)
async def test_only_the_project_lets_a_stored_agent_out(editor, kind, provider_id, config):
    loose = {kind: {"provider": provider_id, "config": config}}
    instead = {"sandbox": {}} | loose
    path = f"{kind}.config.{next(iter(config))}"
    async with editor() as (app, edit):
        assert f"workspace.{path}" in await faults(edit("create", **BASIC, workspace=loose))
        await app.call("editor.workspaces.create", id="loose", **loose)
        assert "workspace.ref" in await faults(edit("create", **BASIC, workspace={"ref": "loose"}))
        await app.call("editor.workspaces.create", id="w")
        await edit("create", **BASIC, workspace={"ref": "w"})
        assert path in await faults(app.call("editor.workspaces.update", id="w", **instead))


async def test_what_is_in_use_cannot_be_taken_away(editor):
    async with editor(workspace=WorkspaceRef("w")) as (app, edit):
        await app.call("editor.workspaces.create", id="w")
        await edit("create", **BASIC, description="Helps.", workspace={"ref": "w"})
        await edit("create", "boss", **BASIC, agents=["bot"])
        error = await refusal(app.call("editor.workspaces.delete", id="w"))
        assert error.code == "workspace_in_use" and "clerk, bot" in error.message
        assert (await refusal(edit("delete"))).details == {"agents": ["boss"]}
        assert "boss" in (await faults(edit("update", description=False)))["description"]


def test_a_stored_agent_follows_its_tool_through_reloads_and_never_takes_a_namesake(
    project, provider
):
    def tools():
        return daemon.call("editor.agents.get", id="bot")["tools"]

    provider.always(call("search"))
    daemon = project.write(agent("a", tools={"search": SEARCH.format(True)})).serve()
    daemon.call("editor.agents.create", id="bot", **BASIC, description="A.", tools=["search"])
    daemon.call("editor.agents.create", id="boss", **BASIC, agents=["bot"])
    assert tools() == ["search"]

    project.write(agent("b", tools={"search": SEARCH.format(False)}))
    daemon.call("daemon.reload")
    assert tools() == ["a/search"] and daemon.run("bot", "Go").status == "suspended"
    with pytest.raises(MastradError, match="Choose from: a/search, b/search"):
        daemon.call("editor.agents.update", id="bot", tools=["search"])

    (project.root / "agents/a/tools/search.py").unlink()
    daemon.call("daemon.reload")
    with pytest.raises(MastradError, match=r"out of service: tools: .* no tool 'a/search'"):
        daemon.run("bot", "Go")
    assert "'bot' is out of service" in daemon.call("editor.agents.get", id="boss")["error"]
    assert "stored agent 'bot' is out of service" in daemon.log

    assert daemon.call("editor.agents.update", id="bot", tools=False)["error"] is None
    assert [each["id"] for each in daemon.call("agents.list")] == ["a", "b", "boss", "bot"]
    project.write(agent("bot"))
    daemon.call("daemon.reload")
    assert daemon.call("agents.get", agent="bot")["model"] == "fake/bot"
    assert "has this id" in daemon.call("editor.agents.delete", id="bot")["error"]
    daemon.stop()
    assert project.cli("run", "boss", "Hi", "--json").stdout.count("run_id") == 1


def test_a_stored_agent_runs_with_no_daemon_but_never_on_broken_settings(project):
    daemon = project.serve()
    daemon.call("editor.agents.create", id="bot", **BASIC)
    daemon.stop()
    assert project.cli("run", "bot", "Hi").stdout == "Hi\n"

    daemon = project.write({"mastra.toml": project.settings + "oops"}).dev()
    assert daemon.call("agents.list") == []
    with pytest.raises(MastradError, match="the project has errors"):
        daemon.call("editor.agents.update", id="bot", model="nonsense")
    project.write({"mastra.toml": project.settings})
    eventually(lambda: daemon.call("agents.list"))
    assert daemon.run("bot", "Hi").text == "Hi"


def test_a_project_imports_neither_the_editor_nor_schedules_until_it_uses_them(project):
    code = """if True:
        import sys, trio, mastrad.daemon, mastrad.project.discovery
        from mastrad.core.home import Home
        from mastrad.core.problems import Problems
        from mastrad.library import open_app
        from mastrad.project.discovery import discover
        async def main():
            async with open_app(discover(Home.find(None), Problems())) as app:
                await app.run("main", "Hi")
        trio.run(main)
        print(*sys.modules)
    """
    config = "import mastrad\nconfig = mastrad.agent_config(model='fake/main')"
    root = project.write(agent(), {"agents/main/config.py": config}).root
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    unused = "api.stored_agents api.schedules project.stored schedules.cron workspace.pool"
    unused += " memory.history scorers.run skills.skillset workflow.steps processors.guard"
    for name in unused.split():
        assert importlib.util.find_spec(f"mastrad.{name}") and f"mastrad.{name}" not in loaded
