"""Studio's other pages, as a user works through them."""

from playwright.sync_api import expect

from tests.cli.test_workflows_command import crash_in_a_step
from tests.support.project import agent
from tests.support.provider import Refusal, call

pytest_plugins = ["tests.support.studio"]

CLOCK = 'def clock() -> str:\n    """Tells the time."""\n    return "noon"'
ACME = """
from mastrad import *

class Box:
    def __init__(self, config):
        self.config = config

    async def execute(self, command, **_):
        return CommandResult(exit_code=0)

    async def aclose(self):
        pass

schema = {
    "type": "object",
    "required": ["region", "apiKey"],
    "properties": {
        "region": {"enum": ["north", "south"]},
        "apiKey": {"type": "string", "title": "API key"},
        "cores": {"type": "integer", "maximum": 8, "default": 2, "description": "For each box."},
        "gpu": {"type": "boolean"},
        "disk": {"$ref": "#/$defs/disk"},
        "proxy": {"properties": {"host": {"type": "string"}}, "required": ["host"]},
        "labels": {"type": "array"},
        "motd": {"type": "string", "default": "Welcome"},
        "script": {"type": "string"},
        "quota": {"type": ["integer", "null"], "default": 1},
        "constructor": {"type": "string"},
    },
    "$defs": {"disk": {"properties": {"gigabytes": {"type": ["number", "null"]}}}},
}
acme = SandboxProvider(
    id="acme", name="Acme Boxes", description="Far away.", config_schema=schema, create_sandbox=Box
)
mastra = Mastra(editor=MastraEditor(sandboxes={"acme": acme}))
"""
PUBLISH = '''
from dataclasses import dataclass

@dataclass
class Brief:
    topic: str
    copies: int = 1

async def publish(ctx, input: Brief) -> None:
    """Drafts and publishes."""
    await ctx.map(lambda n: ctx.agent("main", f"{input.topic} {n}"), range(input.copies))
    if await ctx.suspend("Publish these?", output=bool):
        await ctx.sleep(await ctx.suspend("In how many seconds?", output=int))
'''


def test_the_link_signs_in_and_leaves_no_token_in_the_address(studio):
    app = studio(agent())
    expect(app.find(".card")).to_contain_text("The main.")
    assert app.page.url == f"{app.web.url}/"

    app.button("Switch theme").click()
    app.button("Sign out").click()
    app.field("Token").wait_for()
    expect(app.find("html")).to_have_css("color-scheme", "dark")
    app.field("Token").fill("not-the-token")
    app.button("Sign in").click()
    expect(app.find(".notice")).to_contain_text("does not know this token")
    app.field("Token").fill(f" {app.web.link} ")
    app.page.keyboard.press("Enter")
    expect(app.find(".card")).to_be_visible()

    app.page.goto(f"{app.web.url}/#token=stale")
    expect(app.text("Sign in to Studio")).to_be_visible()


def test_every_page_has_words_for_having_nothing_and_fits_a_phone(studio):
    app = studio({"agents/_none": ""})
    app.page.set_viewport_size({"width": 360, "height": 640})
    for address, words in {
        "agents": "No agents yet",
        "runs": "No runs yet",
        "runs?status=failed": "No run matches",
        "workflows": "No workflows yet",
        "schedules": "No schedules yet",
        "workspaces": "No workspaces yet",
        "workspaces?edit=new": "Local Sandbox",
        "editor": "No stored agents yet",
        "editor?edit=new": "The project has no tools to offer",
        "system": "watchdog",
        "agents/ghost": "There is no agent 'ghost'",
        "runs/%E0%A4": "There is no run",
        "constructor": "There is no such page",
    }.items():
        app.visit(address)
        expect(app.find("main")).to_contain_text(words)
        assert app.find("main").evaluate("main => main.scrollWidth") <= 360, address


def test_an_agent_shows_its_parts_and_a_broken_edit_shows_its_line(studio, project):
    skill = {"agents/main/skills/tone.md": "---\nname: tone\ndescription: Kind.\n---\nBe kind."}
    app = studio(agent(tools={"clock": CLOCK}), agent("main/clerk"), skill, command="dev")
    app.visit("agents/main")
    expect(app.find(".details")).to_contain_text("You are main.")
    parts = ["clockTells the time.", "toneKind.", "clerkThe clerk."]
    expect(app.find(".parts li")).to_have_text(parts)
    project.write({"agents/main/instructions.md": "You are **new**."})
    expect(app.find(".instructions strong")).to_have_text("new")
    app.link("clerk").click()
    expect(app.find(".instructions")).to_have_text("You are clerk.")

    app.link("System").click()
    expect(app.find(".tree li li li")).to_contain_text("agent:main/clerk")
    project.write({"agents/main/tools/clock.py": "\n\ndef clock(:"})
    expect(app.find(".banner")).to_contain_text("agents/main/tools/clock.py:3")
    project.write({"agents/main/tools/clock.py": CLOCK})
    expect(app.find(".banner")).to_be_empty()


def test_runs_are_paged_and_filtered_and_each_has_its_waterfall(studio, provider, project):
    project.write({"mastra.toml": project.settings + 'prices = "openai"'})
    scorer = {"agents/main/scorers/brief.py": "def brief(output):\n    return 0.75, 'Short enough'"}
    clerk = agent("main/clerk", model="'fake/gpt-5'", tools={"clock": CLOCK})
    app = studio(agent(), clerk, agent("other"), scorer)
    provider.script(call("agent-clerk", prompt="Time?"), "It is noon.")
    provider.script(call("clock"), "Noon.", model="gpt-5")
    provider.script(Refusal(400), model="other")
    app.daemon.run("main", "What time is it?", resource="customer-7")
    for number in range(52):
        app.daemon.run("other", f"Run {number}")

    app.visit("runs")
    rows = app.find("tbody tr")
    expect(rows).to_have_count(50)
    app.link("Older").click()
    expect(rows).to_contain_text(["Run 1", "failed", "It is noon."])
    app.field("Status").focus()
    app.field("Status").select_option("failed")
    expect(rows).to_have_count(1)
    expect(app.field("Status")).to_be_focused()
    app.visit("runs?resource=customer-7")
    app.link("main").click()

    spans = "main fake/main agent-clerk clerk fake/gpt-5 clock fake/gpt-5 fake/main"
    expect(app.find(".span")).to_have_text(spans.split())
    expect(app.find(".facts")).to_contain_text("40 in, 20 out")
    expect(app.find("tr", has_text="fake/gpt-5").first).to_contain_text("10 → 5$0.00006")
    expect(app.find(".question")).to_have_text("What time is it?")
    expect(app.find("tr", has_text="brief")).to_contain_text("0.75Short enough")


def test_a_workspace_is_made_from_a_third_partys_schema(studio):
    app = studio({"mastra.py": ACME}, agent())
    app.visit("workspaces")
    app.link("New workspace").click()
    app.find(".choice", has_text="Acme BoxesFar away.").click()
    app.fill(Id="cloud", Cores="many", Labels="[")
    app.button("Create workspace").click()
    expect(app.fault("sandbox.config.region")).to_have_text("Fill this in.")
    expect(app.fault("sandbox.config.cores")).to_contain_text("Write a number")
    expect(app.fault("sandbox.config.labels")).to_contain_text("not JSON")
    expect(app.field("Region")).to_be_focused()

    app.field("Region").select_option("south")
    app.field("Gpu").check()
    app.fill(API_key="ACME_KEY", Cores="64", Gigabytes="1.5", Labels='["a"]')
    app.button("Create workspace").click()
    expect(app.fault("sandbox.config.cores")).to_contain_text("maximum of 8")
    expect(app.fault("sandbox.config.region")).to_be_empty()

    app.fill(Cores="4", Exceptions='{"grap": {}}')
    app.button("Create workspace").click()
    expect(app.fault("tools")).to_contain_text("grap: unknown key")
    app.fill(Exceptions='{"grep": {"require_approval": false}}')
    app.field("Require approval").check()
    app.button("Create workspace").click()
    app.link("Edit").click()
    config = {"region": "south", "apiKey": {"env": "ACME_KEY"}, "cores": 4, "gpu": True}
    config |= {"disk": {"gigabytes": 1.5}, "labels": ["a"], "motd": "Welcome", "quota": 1}
    saved = app.daemon.call("editor.workspaces.get", id="cloud")
    assert saved["sandbox"] == {"provider": "acme", "config": config}
    rules = saved["tools"]
    assert (rules["require_approval"], rules["grep"]["require_approval"]) == (True, False)
    app.button("Delete").click()
    app.find("dialog").get_by_text("Delete", exact=True).click()
    expect(app.text("No workspaces yet")).to_be_visible()


def test_saving_a_workspace_changes_only_what_was_changed(studio):
    app = studio({"mastra.py": ACME}, agent())
    config = {"region": "north", "apiKey": {"env": "KEY"}, "cores": 2, "disk": {}, "unlisted": 1}
    config |= {"motd": "", "script": "a\r\nb", "quota": None}
    sandbox, tools = {"provider": "acme", "config": config}, {"delete": {"enabled": False}}
    fields = {"name": "Cloud", "sandbox": sandbox, "tools": tools, "idle_timeout": 5}
    app.daemon.call("editor.workspaces.create", id="cloud", **fields)
    app.visit("workspaces/cloud?edit=it")
    app.fill(Name="", Cores="3", Idle_timeout="")
    app.field("Require approval").check()
    app.daemon.call("editor.workspaces.update", id="cloud", scope="thread")  # by someone else
    app.button("Save").click()
    expect(app.find("h1")).to_have_text("cloud")
    saved = app.daemon.call("editor.workspaces.get", id="cloud")
    assert saved["sandbox"]["config"] == config | {"cores": 3}
    assert (saved["scope"], saved["idle_timeout"]) == ("thread", 600)
    assert saved["tools"]["require_approval"] and saved["tools"]["delete"]["enabled"] is False

    app.link("Edit").click()
    app.text("Files only, with no shell.").click()
    app.button("Save").click()
    expect(app.fault("filesystem")).to_contain_text("choose a filesystem")


def test_a_workspaces_files_are_browsed_edited_and_seen_by_its_shell(studio):
    sandbox = {"provider": "local", "config": {"isolation": "none"}}
    seeds = {"agents/main/workspace/notes/a.txt": b"one\r\n", "agents/main/workspace/b": b"\xff"}
    app = studio(agent(extra=f"workspace=Workspace(sandbox={sandbox})"), seeds)
    app.visit("agents/main")
    app.link("Open").click()
    app.button("Open").click()
    app.find(".files .name").get_by_text("b", exact=True).click()
    expect(app.find(".files")).to_contain_text("not UTF-8 text")
    app.button("workspace").click()
    app.button("notes").click()
    app.text("a.txt").click()
    app.field("notes/a.txt").fill("one\n<b>two</b>\n")
    app.button("Save file").click()
    expect(app.text("Saved notes/a.txt.")).to_be_visible()
    saved = app.daemon.call("workspaces.read_file", agent="main", path="notes/a.txt")
    assert saved["content"] == "one\r\n<b>two</b>\r\n"

    app.button("notes").click()
    expect(app.find(".files .name")).to_have_text(["a.txt"])
    app.field("Command").fill("tee notes/c.txt < notes/a.txt; exit 3")
    app.page.keyboard.press("Enter")
    expect(app.find(".output")).to_contain_text("<b>two</b> exit code 3")
    expect(app.find(".files .name")).to_have_text(["a.txt", "c.txt"])


def test_a_stored_agent_is_made_changed_and_restored(studio, provider):
    app = studio(agent(tools={"clock": CLOCK}))
    app.link("New agent").click()
    app.fill(Id="poet", Name="The poet", Model="nowhere/x", Instructions="Rhyme.")
    app.button("Create agent").click()
    expect(app.fault("model")).to_contain_text("nowhere")
    app.fill(Model="fake/poet")
    app.find(".choice", has_text="Tells the time.").click()
    app.field("Memory").select_option("Keep threads")
    app.field("Workspace").select_option("One of its own")
    app.fill(Last_messages="6", Its_settings='{"scope": "thread"}')
    app.button("Create agent").click()

    expect(app.find(".call")).to_have_count(1)
    expect(app.field("Last messages")).to_have_value("6")
    app.fill(Name="", Instructions="Do not rhyme.")
    app.daemon.call("editor.agents.update", id="poet", description="By someone else.")
    app.button("Save").click()
    expect(app.find(".call .preview")).to_have_text(
        ["instructions, name", "description", "created"]
    )
    saved = app.daemon.call("editor.agents.get", id="poet")
    assert (saved["name"], saved["tools"], saved["memory"]) == (
        None,
        ["clock"],
        {"last_messages": 6},
    )
    assert (saved["description"], saved["workspace"]) == ("By someone else.", {"scope": "thread"})

    app.find(".call summary").last.click()
    app.button("Restore version 1").click()
    expect(app.field("Instructions")).to_have_value("Rhyme.")
    app.link("Chat").click()
    app.say("Roses")
    expect(app.find(".answer .markdown")).to_have_text("Roses")
    assert provider.asked("poet")[0]["messages"][0]["content"].startswith("Rhyme.")


def test_a_schedule_is_paused_and_run_by_hand(studio):
    schedule = "---\ncron: 0 9 29 2 *\n---\nWrite the report."
    app = studio(agent(), {"agents/main/schedules/report.md": schedule})
    app.visit("schedules")
    app.button("Pause").click()
    expect(app.button("Resume")).to_be_focused()
    assert app.daemon.call("schedules.list")[0]["paused"]
    app.button("Run now").click()
    app.link("See the run").click()
    expect(app.find(".answer .markdown")).to_have_text("Write the report.")


def test_a_workflow_is_run_from_its_schema_and_resumed_until_it_sleeps(studio):
    app = studio(agent(), {"workflows/publish.py": PUBLISH})
    app.visit("workflows")
    app.find(".card", has_text="Drafts and publishes.").click()
    app.fill(Topic="Tea", Copies="2.5")
    app.button("Run workflow").click()
    expect(app.find("form")).to_contain_text("int")
    app.fill(Copies="2")
    app.button("Run workflow").click()

    expect(app.find(".ask")).to_contain_text("Publish these?")
    assert sorted(app.find(".call .markdown").all_text_contents()) == ["Tea 0", "Tea 1"]
    app.button("Yes").click()
    app.fill(Value="3600")
    app.button("Resume").click()
    expect(app.find(".answer")).to_contain_text("Asleep until")
    app.button("Cancel run").click()
    expect(app.find(".answer")).to_contain_text("Stopped.")
    expect(app.find(".facts .badge")).to_have_text("cancelled")


def test_a_step_that_was_cut_short_says_so_and_is_repeated(studio, project):
    crash_in_a_step(project)
    app = studio()
    app.visit("runs/r")
    expect(app.find(".ask")).to_contain_text("charge_card was cut short")
    expect(app.find(".ask")).to_contain_text("may have had its effect")
    app.button("Repeat the step").click()
    expect(app.find(".facts .badge")).to_have_text("completed")
    assert (project.root / "charges").read_text() == "xx"
