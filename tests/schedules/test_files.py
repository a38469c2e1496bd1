import pytest

from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery import discover
from tests.support.project import agent, eventually

OWN, TOP = "agents/main/schedules/a.md", "schedules/a.md"
DAILY = "cron: 0 9 * * *"
TAKES_INT = {"workflows/w.py": "async def w(ctx, input: int): ..."}


def md(*lines, body="Go."):
    return "\n".join(["---", *lines, "---", body])


def py(fields):
    return f"from mastrad import Schedule\na = Schedule(cron='@daily', agent='main', {fields})"


def load(project, files):
    found = discover(Home(project.write(agent(), files).root), problems := Problems())
    return found.schedules, [str(problem) for problem in problems.found]


def test_ids_come_from_paths_and_files_load_as_people_save_them(project):
    windows = "\ufeff" + md("cron: */5 * * * *  # often", "timezone: UTC ")
    schedules, problems = load(
        project,
        {
            "agents/main/Schedules/often.MD": windows.replace("\n", "\r\n").encode(),
            "agents/main/Schedules/billing/sweep.md": md("cron: @hourly"),
            "schedules/a.py": py("prompt='Go.'"),
            "schedules/README.md": "Ours.",
            "schedules/_shared.py": "",
        },
    )
    assert problems == [] and {each.input for each in schedules.values()} == {"Go."}
    assert {id: each.cron.expression for id, each in schedules.items()} == {
        "main/often": "*/5 * * * *",
        "main/billing/sweep": "@hourly",
        "a": "@daily",
    }


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({OWN: md("cron: 0 25 * * *")}, "a.md:2: error: cron: '0 25 * * *' is not a cron"),
        ({OWN: md("cron: every day")}, "wrong number of fields"),
        ({OWN: md("cron: 0 0 */31 2 5#5")}, "never due"),
        ({OWN: md("timezone: UTC")}, "cron: missing"),
        ({OWN: md(DAILY, "timezone: europe/paris")}, "Did you mean 'Europe/Paris'"),
        ({OWN: md(DAILY, "timezone: Europe")}, "a.md:3: error: timezone: there is no"),
        ({OWN: md(DAILY, "timezone: ../99")}, "by its region and city"),
        ({OWN: md(DAILY, "timzone: UTC")}, "Did you mean 'timezone'"),
        ({OWN: md(DAILY, body=" ")}, "there is no prompt"),
        ({OWN: "Go."}, "no front matter"),
        ({OWN: md(DAILY, "thread: log")}, "has no memory"),
        ({OWN: md(DAILY, "input: 1")}, "`input` is for workflows"),
        ({OWN: md(DAILY, "agent: other")}, "belongs to agent 'main'"),
        ({OWN: md(DAILY), "schedules/main/a.md": md(DAILY, "agent: main")}, "is taken by"),
        ({f"{OWN}.txt": md(DAILY)}, "warning: this file is not read"),
        ({TOP: md(DAILY)}, "needs `agent` or `workflow`"),
        ({TOP: md(DAILY, "agent: mian")}, "Did you mean 'main'"),
        ({TOP: md(DAILY, "workflow: w")}, "defines no workflow 'w'"),
        ({TOP: md(DAILY, "workflow: w", "input: 1")}, "Give only one"),
        ({TOP: md(DAILY, "workflow: w"), **TAKES_INT}, "does not take this: input: "),
        ({TOP: md(DAILY, "workflow: w", body=""), **TAKES_INT}, '"input" is a required'),
        ({"schedules/a.py": "a = 1"}, "a = Schedule("),
        ({"schedules/a.py": py("promt='Go.'")}, "Did you mean 'prompt'"),
        ({"schedules/a.py": py("prompt=lambda: 'Go.'")}, "called with the due time"),
        (
            {**agent("main/kid"), "agents/main/subagents/kid/schedules/a.md": md(DAILY)},
            "a sub-agent cannot have a schedule",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_mistake_makes_one_problem_that_names_it(project, files, said):
    [problem] = load(project, files)[1]
    assert said in problem


def test_only_a_daemon_fires_and_a_build_holds_its_schedules(project, provider, tmp_path):
    project.write(agent(), {TOP: md("cron: * * * * * *", "agent: main"), OWN: md(DAILY)})
    project.write({"schedules/more/a.py": py("prompt='Go.'")})
    assert project.cli("build", "--out", tmp_path / "out").returncode == 0
    project.root = tmp_path / "out"
    assert project.cli("run", "main", "Hi").returncode == 0
    assert len(provider.requests) == 1
    listed = project.serve().call("schedules.list")
    assert [each["id"] for each in listed] == ["a", "main/a", "more/a"]
    eventually(lambda: any(r["messages"][-1]["content"] == "Go." for r in provider.requests))


def test_dev_follows_edits_and_keeps_a_broken_schedule_as_it_last_worked(project):
    def crons():
        return {each["id"]: each["cron"] for each in daemon.call("schedules.list")}

    daemon = project.write(agent(), {OWN: md("cron: @yearly")}).dev()
    project.write({TOP: md("cron: @monthly", "agent: main")})
    eventually(lambda: "a" in crons())
    project.write({OWN: md("cron: nonsense")})
    eventually(lambda: "not a cron expression" in daemon.log)
    project.write({TOP: md("cron: @weekly", "agent: main")})
    eventually(lambda: crons() == {"a": "@weekly", "main/a": "@yearly"})
    (project.root / OWN).unlink()
    eventually(lambda: crons() == {"a": "@weekly"})


def test_dev_keeps_the_schedules_of_an_agent_whose_config_breaks(project):
    daemon = project.write(agent(extra="id='shop'"), {OWN: md("cron: @annually")}).dev()
    project.write({"agents/main/config.py": "config = ("})
    eventually(lambda: "SyntaxError" in daemon.log)
    project.write({TOP: md("cron: @yearly", "agent: shop")})
    eventually(lambda: [each["id"] for each in daemon.call("schedules.list")] == ["a", "shop/a"])
    assert daemon.call("schedules.run", schedule="shop/a")["text"] == "Go."


def test_dev_follows_a_workflow_and_its_helper_and_the_schedule_that_names_it(project):
    def output():
        return (
            daemon.call("schedules.list") and daemon.call("schedules.run", schedule="a")["object"]
        )

    daemon = project.write(agent(), {TOP: md("cron: @yearly", "workflow: w")}).dev()
    code = "from ._n import N\nasync def w(ctx, input: str): return input * N"
    project.write({"workflows/_n.py": "N = 1", "workflows/w.py": code})
    eventually(lambda: output() == "Go.")
    project.write({"workflows/_n.py": "N = 2"})
    eventually(lambda: output() == "Go.Go.")
    (project.root / "workflows/w.py").unlink()
    eventually(lambda: not daemon.call("schedules.list"))
