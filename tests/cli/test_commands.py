import json
import os
import re

import pytest

from tests.support.project import agent
from tests.support.provider import CUT, Gate, Refusal, call, delta, says
from tests.support.terminal import Terminal

NOISY = """
    from mastrad import RunContext
    print("importing")
    def who(ctx: RunContext) -> str:
        "Says who."
        __import__("os").system("echo calling")
        return f"{ctx.resource} {ctx.context}"
"""


@pytest.fixture(params=["alone", "through a daemon"])
def ready(request, project):
    project.write(agent(tools={"who": NOISY}), agent("main/kid"))
    if request.param != "alone":
        project.serve()
    return project


def test_a_pipe_gets_the_answer_and_nothing_else(ready, provider):
    provider.script([delta(content="Let me see."), *call("who")], [delta(content="Cut"), CUT])
    done = ready.cli("run", "main", "--resource", "ada", "--context", "k=a=b", input="Who?\n")
    assert (done.returncode, done.stdout) == (0, "ada {'k': 'a=b'}\n")
    assert provider.requests[0]["messages"][1]["content"] == "Who?"


def test_only_a_normal_finish_exits_zero(ready, provider):
    provider.script(says("Par", finish="length"), Refusal(400))
    cut = ready.cli("run", "main", "Hi", "--json")
    assert (cut.returncode, json.loads(cut.stdout)["finish_reason"]) == (1, "length")
    failed = ready.cli("run", "main", "Hi")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "the run failed: fake/main: HTTP 400" in failed.stderr


def test_a_terminal_shows_the_work_as_text_and_ctrl_c_cancels(ready, provider):
    provider.script(
        call("agent-kid", prompt="Go"), [delta(content="\x1b]0;owned\x07Hi"), gate := Gate()]
    )
    terminal = Terminal(ready, "run", "main", "Hi")
    terminal.expect('→ agent-kid {"prompt": "Go"}\n← agent-kid Go\n')
    terminal.expect("Hi")
    terminal.type("\x03")
    assert terminal.wait() == 130
    assert b"\x1b]" not in terminal.raw and "Traceback" not in terminal.text
    assert gate.hung_up.wait(20)
    daemon = ready.daemons[0] if ready.daemons else ready.serve()
    assert [run["status"] for run in daemon.call("runs.list")] == ["cancelled"]


def test_check_reports_everything_at_once_and_serve_refuses(project):
    project.write(agent("a", tools={"x": "def y(): ...", "z": "def"}), agent("b", model="None"))
    checked, served = project.cli("check"), project.cli("serve")
    assert (checked.returncode, served.returncode) == (1, 1)
    assert checked.stdout.endswith("2 agents, 3 errors, 0 warnings\n")
    for location in "agents/a/tools/x.py: ", "agents/a/tools/z.py:1: ", "agents/b/config.py:2: ":
        assert location in checked.stdout and location in served.stderr


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["run", "mian", "Hi"], "Did you mean 'main'?"),
        (["run", "main"], "the prompt is empty"),
        (["run", "main", "Hi", "--context", "k"], "KEY=VALUE"),
        (["run", "main", "Hi", "--socket", "none.sock"], "no daemon is running"),
        (["check", "-C", "nowhere"], "is not a folder"),
        (["check", "-C", ".."], "mastrad init"),
        (["status"], "no daemon is running"),
        (["call", "agents.get", "{agent}"], "one JSON object"),
        (["init"], "a project already"),
        (["init", "mastra.toml/inside"], "Not a directory"),
    ],
)
def test_a_users_mistake_gets_a_sentence_and_no_traceback(project, args, said):
    done = project.write(agent()).cli(*args)
    assert done.returncode != 0 and said in done.stderr and "Traceback" not in done.stderr


def test_init_makes_a_project_that_answers_and_overwrites_nothing(project, provider, tmp_path):
    (fresh := tmp_path / "fresh").mkdir()
    (fresh / ".gitignore").write_text("mine")
    assert project.cli("init", cwd=fresh).returncode == 0
    assert (fresh / ".gitignore").read_text().split()[:2] == ["mine", ".env"]

    provider.script(call("days_between", start="2027-01-02", end="2027-03-01"), model="gpt-5.6-sol")
    hosted = os.environ | {"OPENAI_API_KEY": "sk-test", "OPENAI_BASE_URL": provider.url}
    assert project.cli("run", "assistant", "How long?", cwd=fresh, env=hosted).stdout == "58\n"


def test_a_tool_that_is_stuck_in_a_thread_pool_does_not_delay_the_exit(project, provider):
    stuck = """
        import concurrent.futures, mastrad, time
        @mastrad.tool(timeout=0.1)
        def stuck():
            concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 1000).result()
    """
    provider.script(call("stuck"))
    assert (
        "timed out" in project.write(agent(tools={"stuck": stuck})).cli("run", "main", "Hi").stdout
    )


def test_status_says_when_and_why_an_actor_failed(project):
    config = """
        from mastrad import agent_config
        from mastrad.testing import ScriptedModel
        config = agent_config(model=ScriptedModel(*[SystemExit("out of tea")] * 9))
    """
    daemon = project.write(agent(), {"agents/main/config.py": config}).serve()
    while daemon.run("main", "Hi").error.code != "actor_failed":
        pass
    done = project.cli("status")
    assert re.search(r"main +failed.*\n.*failed at [\d-]{10} [\d:]{8}: .*out of tea", done.stdout)
    assert "\nnot ready: " in done.stdout


def test_status_and_call(project):
    project.write(agent(), agent("main/kid")).serve()
    assert "agent:main/kid  running" in project.cli("status").stdout
    done = project.cli("call", "agents.run", '{"agent": "main", "input": "Hi"}')
    assert json.loads(done.stdout)["text"] == "Hi"
    assert "agent_not_found" in project.cli("call", "agents.get", '{"agent": "x"}').stderr
