import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from mastrad import MastradError
from mastrad.actors.supervisor import MAX_RESTARTS
from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery import discover
from mastrad.testing import ScriptedModel, open_project
from mastrad.testing import call as scripted_call
from mastrad.tools.definition import SAFE_NAME
from mastrad.tools.mcp.tools import safe_name
from tests.support.project import ROOT, agent, eventually, is_running
from tests.support.provider import call, calls

SERVER = str(ROOT / "tests/support/mcp_server.py")
STDIO = f"command = {json.dumps(sys.executable)}\nargs = [{json.dumps(SERVER)}]\n"


def configure(project, table):
    return project.write({"mastra.toml": f"{project.settings}[mcp.kit]\n{table}"})


async def use(app, provider, tool, /, **args):
    provider.script(call(f"kit_{tool}", **args))
    return (await app.run("main", "Hi")).text


async def test_a_stdio_servers_tools_work_and_it_gets_only_its_own_variables(
    project, provider, ask, monkeypatch
):
    monkeypatch.setenv("GIVEN", "a-long-secret")
    monkeypatch.setenv("WITHHELD", "another")
    monkeypatch.setenv("USER", "ours")
    monkeypatch.setenv("HOME", "/home")
    configure(project, STDIO + "env = { TERM = 'plain', B = { env = 'GIVEN' } }")
    provider.script(
        calls(
            ("kit_add", {"a": 1, "b": 2}),
            ("kit_add", {"a": "one"}),
            ("kit_refuse", {}),
            (safe_name("kit_files.read/all"), {}),
            *(
                ("kit_variable", {"name": name})
                for name in ("TERM", "B", "WITHHELD", "USER", "HOME")
            ),
            ("kit_pid", {}),
        )
    )
    _, events = await ask(mcp=["kit"])
    added, invalid, refused, image, *variables, pid = provider.results()
    assert added == "3" and "did not run" in invalid and "not today" in refused
    assert "[attached: image/png]" in image and "data:image/png;base64,iVBORw==" in str(
        provider.requests[-1]
    )
    assert variables == ["plain", "[GIVEN]", "unset", "unset", "/home"]
    assert sum(event.is_error for event in events if event.type == "tool-result") == 2
    assert [event.text for event in events if event.type == "tool-output"] == ["adding\n"]
    assert not is_running(pid)


def test_each_agent_takes_what_it_names_and_a_gated_call_waits(project, provider):
    daemon = configure(project, STDIO).write(
        agent(extra="mcp={'kit': {'tools': ['ad*', 'pid'], 'require_approval': ['add']}}"),
        agent("slip", extra="mcp={'kit': {'require_approval': ['dye']}}"),
        agent("plain"),
    ).serve()  # fmt: skip
    daemon.run("plain", "Hi")
    assert "tools" not in provider.requests[0] and not daemon.actor("mcp:kit")

    provider.script(call("kit_add", a=1, b=2))
    [approval] = daemon.run("main", "Hi").approvals
    assert [t["function"]["name"] for t in provider.requests[1]["tools"]] == ["kit_add", "kit_pid"]
    answer = daemon.call("approvals.answer", approval_id=approval.approval_id, approve=True)
    assert answer["text"] == "3"
    assert "Did you mean 'die'?" in daemon.run("slip", "Hi").error.message


async def test_a_server_that_dies_or_hangs_is_a_tool_error_and_is_restarted(
    project, provider, open_agent, monkeypatch
):
    monkeypatch.setattr("mastrad.tools.mcp.connection.CHECK_TIMEOUT", 1)
    monkeypatch.setattr("mcp.client.stdio.PROCESS_TERMINATION_TIMEOUT", 0.1)
    configure(project, STDIO + "timeout = 1")
    async with open_agent(mcp=["kit"]) as app:
        first = await use(app, provider, "pid")
        assert "no answer within 1 s" in await use(app, provider, "wait_for", path="never")
        assert await use(app, provider, "pid") == first  # a slow tool is no reason to restart
        assert "effect is unknown" in await use(app, provider, "die")
        second = await use(app, provider, "pid")
        assert "no answer within 1 s" in await use(app, provider, "freeze")
        third = await use(app, provider, "pid")
    assert len({int(first), int(second), int(third)}) == 3
    assert not any(map(is_running, (first, second, third)))


async def test_a_server_that_is_busy_with_a_call_is_not_taken_for_hung(
    project, provider, open_agent, monkeypatch
):
    monkeypatch.setattr("mastrad.tools.mcp.connection.CHECK_TIMEOUT", 0.3)
    configure(project, STDIO)
    async with open_agent(mcp=["kit"]) as app, trio.open_nursery() as nursery:
        first = await use(app, provider, "pid")
        connection, checks = app.runtime.mcp._latest["kit"], []
        list_tools = type(connection)._list_tools

        async def thaw_after_two_checks_time_out(self):
            checks.append(self)
            if len(checks) == 2:
                monkeypatch.setattr("mastrad.tools.mcp.connection.CHECK_TIMEOUT", 30)
            if len(checks) == 3:
                project.write({"thaw": ""})
            await list_tools(self)

        async def fail_meanwhile():
            await trio.to_thread.run_sync(eventually, (project.root / "thaw.waiting").exists)
            with pytest.raises(MastradError):
                await connection.call("add", {"a": object()}, print)

        monkeypatch.setattr(type(connection), "_list_tools", thaw_after_two_checks_time_out)
        nursery.start_soon(fail_meanwhile)
        assert await use(app, provider, "freeze", until="thaw") == "thawed"
        assert await use(app, provider, "pid") == first


def test_servers_follow_reloads_and_calls_under_way_finish(project, provider):
    def pid():
        provider.script(call("kit_pid"))
        return int(daemon.run("main", "Hi").text)

    daemon = configure(project, STDIO).write(agent(extra="mcp=['kit']")).serve()
    os.kill(pid(), signal.SIGKILL)
    eventually(lambda: daemon.actor("mcp:kit")["restarts"])  # with no call to reveal it
    old = pid()
    daemon.call("daemon.reload")
    assert pid() == old

    provider.script(call("kit_wait_for", path="go"))
    daemon.call("agents.run", agent="main", input="Hi", run_id="slow", detach=True)
    eventually((project.root / "go.waiting").exists)
    configure(project, STDIO + "timeout = 50")
    daemon.call("daemon.reload")
    assert (new := pid()) != old
    project.write({"go": ""})
    assert eventually(lambda: daemon.call("runs.get", run_id="slow")["text"]) == "it came"
    assert not is_running(old)

    project.write(agent(), {"mastra.toml": project.settings})
    daemon.call("daemon.reload")
    assert not is_running(new) and "mcp:" not in str(daemon.call("daemon.status"))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("command = 'no-such-program'", "no-such-program"),
        ("command = 'sh'\nargs = ['-c', 'echo bad key $K >&2']\nenv.K.env = 'GIVEN'", "y [GIVEN]"),
        ("command = 'sh'\nargs = ['-c', 'cat >/dev/null']\nstart_timeout = 0.2", "within 0.2 s"),
        ("command = 'sh'\nenv.K.env = 'ABSENT'", "needs the variable ABSENT"),
    ],
)
async def test_a_server_that_cannot_start_fails_the_run_with_the_cause(
    project, ask, monkeypatch, table, cause
):
    monkeypatch.setenv("GIVEN", "a-long-secret")
    configure(project, table)
    result, _ = await ask(mcp=["kit"])
    assert result.error.code == "mcp_failed"
    assert "'kit'" in result.error.message and cause in result.error.message


def serve_breakable(project):
    """A daemon whose server cannot start while the file `broken` exists."""
    script = f"if [ -e broken ]; then echo no licence >&2; else exec {sys.executable} {SERVER}; fi"
    configure(project, f"command = 'sh'\nargs = ['-c', {json.dumps(script)}]")
    return project.write(agent(extra="mcp=['kit']")).serve()


def row_once(daemon, state):
    return eventually(lambda: (row := daemon.actor("mcp:kit"))["state"] == state and row)


def test_a_server_that_cannot_start_has_a_failed_row_until_it_is_removed(project):
    began, daemon = time.time(), serve_breakable(project.write({"broken": ""}))
    for restarts in 0, 1:
        assert daemon.run("main", "Hi").error.code == "mcp_failed"
        row = daemon.actor("mcp:kit")
        assert (row["state"], row["lazy"], row["restarts"]) == ("failed", True, restarts)
        assert "no licence" in row["error"] and began < row["failed_at"] <= time.time()
    other = daemon.actor("agent:main")
    assert (other["lazy"], other["failed_at"]) == (False, None)

    project.write(agent(), {"mastra.toml": project.settings})
    daemon.call("daemon.reload")
    assert not daemon.actor("mcp:kit")


def test_a_killed_server_is_parked_with_its_cause_and_a_reload_revives_it(project, provider):
    daemon = serve_breakable(project)
    provider.script(call("kit_pid"))
    pid = int(daemon.run("main", "Hi").text)
    project.write({"broken": ""})
    os.kill(pid, signal.SIGKILL)
    parked = row_once(daemon, "failed")
    assert "is parked" in parked["error"] and "no licence" in parked["error"]
    assert parked["restarts"] == MAX_RESTARTS

    (project.root / "broken").unlink()
    daemon.call("daemon.reload")
    revived = row_once(daemon, "running")
    assert (revived["restarts"], revived["failed_at"]) == (MAX_RESTARTS + 1, parked["failed_at"])


def test_a_reload_starts_a_failed_server_with_its_corrected_table(project):
    daemon = serve_breakable(project.write({"broken": ""}))
    assert daemon.run("main", "Hi").error.code == "mcp_failed"
    configure(project, STDIO)
    daemon.call("daemon.reload")
    assert row_once(daemon, "running")["restarts"] == 1


@pytest.fixture
def start_http(tmp_path):
    started = []

    def start():
        command = [sys.executable, SERVER, tmp_path / "port"]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE))
        assert process.stdout.readline()
        return process, f"http://127.0.0.1:{(tmp_path / 'port').read_text()}"

    yield start
    for process in started:
        process.kill()
        process.communicate()


async def test_a_server_over_http_gets_its_headers_and_may_come_back(
    project, provider, open_agent, ask, start_http, monkeypatch
):
    monkeypatch.setenv("GIVEN", "a-long-secret")
    monkeypatch.setattr("mastrad.actors.supervisor.FIRST_BACKOFF", 0.001)
    process, origin = start_http()
    configure(project, f"url = '{origin}/wrong'")
    assert "HTTP 404" in (await ask(mcp=["kit"]))[0].error.message

    headers = "headers.Authorization = { env = 'GIVEN', prefix = 'Bearer ' }"
    configure(project, f"url = '{origin}/mcp'\n{headers}")
    async with open_agent(mcp=["kit"]) as app:
        assert await use(app, provider, "header", name="authorization") == "Bearer [GIVEN]"
        process.kill()
        process.wait()
        assert "effect is unknown" in await use(app, provider, "add", a=1, b=2)
        assert "is parked" in await use(app, provider, "add", a=1, b=2)
        await trio.to_thread.run_sync(start_http)
        assert await use(app, provider, "add", a=1, b=2) == "3"


def errors(project):
    discover(Home(project.root), problems := Problems())
    return [str(problem) for problem in problems.errors]


@pytest.mark.parametrize(
    ("table", "mcp", "error"),
    [
        ("", ["kit"], "either a `command` or a `url`"),
        ("command = 'x'\nheaders.A = 'b'", ["kit"], "`headers` does not go with `command`"),
        ("command = 'A=b x'", ["kit"], "put variables in `env`"),
        ("url = 'nowhere'", ["kit"], "must start with http"),
        ("command = 'x'\nenv.A = '${TOKEN}'", ["kit"], "no variable is expanded in A"),
        ("comand = 'x'", ["kit"], "Did you mean 'command'?"),
        ("command = 'x'", ["kat"], "Did you mean 'kit'?"),
        ("command = 'x'", {"kit": {"require_aproval": True}}, "Did you mean 'require_approval'?"),
        ("command = 'x'", {"kit": {"require_approval": 1}}, "expected a list"),
    ],
)
def test_one_mistake_is_one_error_at_check(project, table, mcp, error):
    [found] = errors(configure(project, table).write(agent(extra=f"mcp={mcp}")))
    assert error in found


async def test_without_the_extra_only_the_agents_that_need_it_fail(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "mcp" and find_spec(name))
    discover(Home(ROOT), problems := Problems())
    assert [each.severity for each in problems.found if "[mcp]" in each.fix] == ["warning"]
    async with open_project(ROOT, model=ScriptedModel("Hello")) as app:
        assert (await app.run("assistant", "Hi")).text == "Hello"
        assert "mastrad[mcp]" in (await app.run("converter", "Hi")).error.message


async def test_the_example_converts(project):
    shutil.copytree(ROOT / "agents", project.root / "agents")
    shutil.copy(ROOT / "mastra.toml", project.root)
    (project.root / ".venv").symlink_to(sys.prefix)
    model = ScriptedModel(scripted_call("units_to_fahrenheit", celsius=20), "68 °F")
    async with open_project(project.root, model=model) as app:
        await app.run("converter", "20 °C?")
    assert model.requests[1].messages[-1].result == "68.0"


def test_a_build_carries_a_servers_script(project, tmp_path):
    configure(project, "command = 'python3'\ncwd = 'kit'\nargs = ['serve.py', 'key.json']")
    project.write(agent(), {"kit/serve.py": "import shared", "shared.py": "", "key.json": ""})
    assert project.cli("build", "--out", tmp_path / "out").returncode == 0
    built = {path.name for path in (tmp_path / "out").rglob("*")}
    assert {"serve.py", "shared.py"} <= built and "key.json" not in built


def test_the_sdk_is_not_imported_until_a_server_is_used(project):
    configure(project, STDIO).write(agent(), agent("other", extra="mcp=['kit']"))
    done = project.cli("run", "main", "Hi", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout == "Hi\n" and "trio" in imported and not {"mcp", "yaml"} & imported


@given(st.sets(st.text(st.sampled_from("a1_-./é"), min_size=1, max_size=80)))
def test_foreign_names_become_safe_and_stay_distinct(names):
    safe = set(map(safe_name, names))
    assert len(safe) == len(names) and all(map(SAFE_NAME.fullmatch, safe))
