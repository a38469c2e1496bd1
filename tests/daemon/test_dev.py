import os
import shutil
import signal
from pathlib import Path

import pytest

from mastrad import MastradError
from tests.support.project import agent, eventually, is_running
from tests.support.provider import Gate, call, says
from tests.support.terminal import Terminal

PROMPT = "agents/main/instructions.md"
LOOK = "agents/main/tools/look.py"


def look(expression, before=""):
    return f'{before}\ndef look() -> str:\n    "Looks."\n    return str({expression})\n'


def reveal(request):
    """Calls `look` if there is one, and answers with its result, or else with the instructions."""
    first, last = request["messages"][0], request["messages"][-1]
    if last["role"] == "user" and any(
        t["function"]["name"] == "look" for t in request.get("tools", ())
    ):
        return call("look")
    return says((last if last["role"] == "tool" else first)["content"])


@pytest.fixture(autouse=True)
def revealing(provider):
    for model in "main", "other", "kid":
        provider.always(reveal, model=model)


def becomes(daemon, text, id="main"):
    def says_it():
        return id in ids(daemon) and daemon.run(id, "Hi").text == text

    eventually(says_it)


def ids(daemon):
    return [each["id"] for each in daemon.call("agents.list")]


def problems(daemon):
    return "\n".join(daemon.call("daemon.status")["problems"])


def generations(daemon):
    actors = daemon.call("daemon.status")["children"]
    return {actor["name"][6:]: actor["generation"] for actor in actors if "generation" in actor}


def test_an_edit_restarts_that_agent_alone_and_keeps_the_connection(project):
    counter = look("next(COUNT)", "import itertools; COUNT = itertools.count()")
    daemon = project.write(agent(), agent("other", tools={"look": counter})).dev()
    raw = daemon.connect()
    assert daemon.run("other", "Hi").text == "0"
    for text in "One.", "Two.":  # the same size, within one second
        project.write({LOOK: look(repr(text))})
        becomes(daemon, text)
    (project.root / LOOK).unlink()
    becomes(daemon, "You are main.")

    (project.root / "agents/main/.draft").write_text("By rename.")
    (project.root / "agents/main/.draft").replace(project.root / PROMPT)
    becomes(daemon, "By rename.")
    assert (daemon.run("other", "Hi").text, generations(daemon)["other"]) == ("1", 1)
    assert f"restarted main for {PROMPT} in " in daemon.log
    raw.send(1, "daemon.info")
    assert raw.response()[3]["pid"] == daemon.process.pid


@pytest.mark.parametrize(
    ("before", "expression", "module"),
    [
        ("from common import X", "X", "common.py"),
        ("from relay import X", "X", "common.py"),
        ("import lib.deep.inner", "lib.deep.inner.X", "lib/deep/inner.py"),
        ("from lib.deep import inner", "inner.X", "lib/deep/inner.py"),
        ("import lib.deep.inner", "lib.deep.inner.__name__ and lib.X", "lib/__init__.py"),
        (
            "import sys; sys.path.append(__file__.split('agents')[0] + 'src')\nimport m",
            "m.X",
            "src/m.py",
        ),
        ("from . import _near", "_near.X", "agents/main/tools/_near.py"),
        ("from .._up import X", "X", "agents/main/_up.py"),
        ("def late():\n    import common\n    return common.X", "late()", "common.py"),
    ],
)
def test_an_edit_to_an_imported_module_is_picked_up(project, before, expression, module):
    files = {"relay.py": "from common import X", "lib/aside.py": "", "lib/deep/inner.py": ""}
    files[module] = "X = 1"
    other = agent("other", tools={"look": look("0", "import lib.aside")})
    daemon = project.write(agent(tools={"look": look(expression, before)}), other, files).dev()
    becomes(daemon, "1")
    project.write({module: "X = 2"})
    becomes(daemon, "2")
    assert generations(daemon)["other"] == 1 + (module == "lib/__init__.py")


def test_agents_come_and_go_with_their_folders(project):
    daemon = project.write(agent()).dev()
    project.write(agent("other"), agent("main/kid"))
    becomes(daemon, "You are other.", "other")
    eventually(lambda: daemon.actor("agent:main/kid"))
    (project.root / "agents/other").rename(project.root / "agents/moved")
    eventually(lambda: ids(daemon) == ["main", "moved"])
    project.write({"agents/moved/instructions.md": "Still watched."})
    becomes(daemon, "Still watched.", "moved")
    shutil.rmtree(project.root / "agents")
    eventually(lambda: not ids(daemon) and not generations(daemon))
    project.write(agent())
    becomes(daemon, "You are main.")


def test_a_run_in_flight_finishes_on_the_old_definition_delegations_included(project, provider):
    provider.script([gate := Gate(), *call("agent-kid", prompt="Go")])
    daemon = project.write(agent(), agent("main/kid", tools={"look": look("'old'")})).dev()
    (raw := daemon.connect()).send(1, "agents.run", agent="main", input="Hi")
    assert gate.reached.wait(20)
    shutil.rmtree(project.root / "agents/main/subagents")
    eventually(lambda: not daemon.call("agents.get", agent="main")["subagents"])
    gate.opened.set()
    assert raw.response()[3]["text"] == "old"


def test_other_files_restart_nothing(project):
    daemon = project.write(agent(), agent("other")).dev()
    names = "out.txt", "scratch.py", "agents/main/log.json", "agents/main/_notes.py", "data/a.py"
    project.write(dict.fromkeys(names, "1/0"), agent())
    project.write({"agents/other/instructions.md": "Marker."})
    becomes(daemon, "Marker.", "other")
    assert generations(daemon)["main"] == 1


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def (", "SyntaxError"),
        ("1/0", "ZeroDivisionError"),
        ("raise SystemExit", "exits"),
        ("__import__('time').sleep(1000)", "still here"),
        ("while True: pass", "still here"),
    ],
)
@pytest.mark.parametrize("file", [LOOK, "common.py"])
def test_a_broken_edit_leaves_the_last_good_version_until_the_fix(project, file, code, said):
    good = {LOOK: look("common.X", "import common"), "common.py": "X = 'good'"}
    project.write({"mastra.toml": "daemon.import_timeout = 1\n" + project.settings})
    daemon = project.write(agent(), agent("other"), good).dev()
    project.write({file: f"\n\n{code}\n"})
    eventually(lambda: f"{file}:3: error" in problems(daemon))
    assert said in problems(daemon) and said in daemon.log and "Traceback" not in daemon.log
    assert daemon.run("main", "Hi").text == "good"

    project.write({"agents/other/instructions.md": "Not held up."})
    becomes(daemon, "Not held up.", "other")
    project.write({file: good[file].replace("good", "fixed").replace("common.X", "'fixed'")})
    becomes(daemon, "fixed")
    assert not problems(daemon)


@pytest.mark.parametrize("hang", ["__import__('time').sleep(1000)", "while True: pass"])
@pytest.mark.parametrize("file", [LOOK, "common.py"])
def test_a_fix_does_not_wait_for_the_deadline_of_a_hang(project, file, hang):
    good = {LOOK: look("common.X", "import common"), "common.py": "X = 'good'"}
    project.write({"mastra.toml": "daemon.import_timeout = 1000\n" + project.settings})
    daemon = project.write(agent(), good).dev()
    project.write({file: f"open(__file__ + '.began', 'w')\n{hang}"})
    eventually((project.root / f"{file}.began").exists)
    project.write({file: good[file].replace("good", "fixed").replace("common.X", "'fixed'")})
    becomes(daemon, "fixed")
    assert ("restarting the process" in daemon.log) == (file == "common.py" and "sleep" in hang)


def blocks_on(fifo):
    os.mkfifo(fifo)
    return f"open({str(fifo)!r}).read()\n"


@pytest.mark.parametrize("unblocked", [False, True])
def test_a_reload_recovers_from_an_import_that_blocked(project, tmp_path, unblocked):
    late = look("__import__('common').X", "import common")
    project.write({"mastra.toml": "daemon.import_timeout = 1\n" + project.settings})
    project.write(agent(tools={"look": late}), agent("other", tools={"look": late}))
    daemon = project.write({"common.py": "X = 'good'"}).serve()
    project.write({"common.py": blocks_on(tmp_path / "gate")})
    with pytest.raises(MastradError, match=r"common\.py:1: error: the import was still here"):
        daemon.call("daemon.reload")
    assert daemon.run("main", "Hi").text == "good"
    if unblocked:
        (tmp_path / "gate").write_text("")
    project.write({"common.py": "X = 'fixed'"})
    daemon.call("daemon.reload")
    becomes(daemon, "fixed")
    assert not problems(daemon)


# However slowly the test runs, the daemon waits for the rest of a save, and says so.
WAITS_FOR_SAVES = """
    import mastrad, mastrad.daemon.reloader as reloader
    reloader.SAVE_TIMEOUT = 1000
    reloader.log.setLevel("DEBUG")
    mastra = mastrad.Mastra()
"""
HALF_SAVED = {
    "empty": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.rename(path.with_name(".moved")),
    "cut short": lambda path: os.truncate(path, path.read_bytes().index(b"X = 'good'")),
    "one block": lambda path: path.write_bytes(b"#" * 4096),
}


@pytest.mark.parametrize(
    ("file", "how"),
    [
        *(("common.py", how) for how in HALF_SAVED),
        (LOOK, "missing"),
        (PROMPT, "missing"),
        ("agents/main/skills/s.md", "missing"),
        ("mastra.toml", "empty"),
        (".env", "empty"),
    ],
)
def test_a_half_saved_file_never_becomes_the_last_good_version(project, file, how):
    good = {"common.py": "X = 'half'\nX = 'good'", ".env": "A=1", "mastra.py": WAITS_FOR_SAVES}
    good["agents/main/skills/s.md"] = "---\ndescription: A skill.\n---\nDo it."
    main = agent(extra="instructions='Hidden.'", tools={"look": look("common.X", "import common")})
    daemon = project.write(main, good).dev()
    HALF_SAVED[how](project.root / file)
    eventually(lambda: f"{file} to be saved" in daemon.log)
    project.write({file: b"\xff oops ("})
    eventually(lambda: file in problems(daemon))
    assert (daemon.run("main", "Hi").text, generations(daemon)["main"]) == ("good", 1)


def test_a_save_that_begins_during_a_reload_does_not_lose_the_last_good_version(project, tmp_path):
    good = agent(tools={"look": look("'good'")})
    daemon = project.write(good, {"mastra.py": WAITS_FOR_SAVES}).dev()
    project.write(
        {"agents/main/instructions.py": f"{blocks_on(tmp_path / 'gate')}default = 'New.'"}
    )
    with (tmp_path / "gate").open("w"):  # the reload has begun, and has yet to list the tools
        (project.root / LOOK).unlink()
        project.write({"draft.tmp": ""}).root.joinpath("draft.tmp").replace(tmp_path / "gate")
    eventually(lambda: f"{LOOK} to be saved" in daemon.log)
    project.write({LOOK: "oops ("})
    eventually(lambda: LOOK in problems(daemon))
    assert (daemon.run("main", "Hi").text, generations(daemon)["main"]) == ("good", 1)


@pytest.mark.parametrize("file", ["agents/main/config.py", "mastra.toml", "mastra.py"])
def test_dev_starts_on_a_broken_project_and_waits_for_the_fix(project, file):
    good = agent() | {"mastra.toml": project.settings}
    good["mastra.py"] = "from mastrad import Mastra\nmastra = Mastra()"
    daemon = project.write(good, {file: "oops ("}).dev()
    with pytest.raises(MastradError, match=file):
        daemon.run("main", "Hi")
    assert file in project.cli("status").stdout
    project.write({file: good[file]})
    becomes(daemon, "You are main.")


def test_settings_take_effect_in_the_same_process(project):
    aliased = project.settings + "[models]\nbest = 'fake/{}'"
    daemon = project.write(agent(model="'best'"), {"mastra.toml": aliased.format("main")}).dev()
    raw = daemon.connect()
    project.write({"mastra.toml": aliased.format("other")})
    eventually(lambda: daemon.run("main", "Hi").model == "fake/other")
    project.write({"mastra.toml": project.settings})
    eventually(lambda: "'best'" in problems(daemon))
    raw.send(1, "agents.run", agent="main", input="Hi")
    assert raw.response()[3]["model"] == "fake/other"


def test_env_and_mastra_py_restart_the_process_behind_the_same_socket(project, provider):
    reads = look("os.environ.get('COLOUR')", "import os")
    daemon = project.write(agent(tools={"look": reads}), {".env": "COLOUR=red"}).dev()
    inode = Path(daemon.socket).stat().st_ino
    provider.script([gate := Gate(), *call("look")])
    (raw := daemon.connect()).send(1, "agents.run", agent="main", input="Hi")
    assert gate.reached.wait(20)
    project.write({".env": "COLOUR=blue"})
    eventually(lambda: "waiting up to" in daemon.log)
    gate.opened.set()
    assert daemon.run("main", "Hi").text == "blue"
    assert raw.response()[3]["text"] == "red"

    project.write({"mastra.py": "\n1/0"})
    eventually(lambda: "mastra.py:2" in problems(daemon))
    assert daemon.run("main", "Hi").text == "blue"
    coded = "mastra = Mastra(agents={'coded': Agent('fake/main', instructions=common.TEXT)})"
    project.write(
        {"common.py": "TEXT = 'One.'"},
        {"mastra.py": f"import common\nfrom mastrad import *\n{coded}"},
    )
    becomes(daemon, "One.", "coded")
    project.write({"common.py": "TEXT = 'Two.'"})
    becomes(daemon, "Two.", "coded")
    assert (Path(daemon.socket).stat().st_ino, daemon.process.poll()) == (inode, None)
    assert f"pid {daemon.process.pid}" in project.cli("dev").stderr


def test_serve_reloads_when_told_and_only_a_whole_project(project):
    daemon = project.write(agent(), agent("other")).serve()
    project.write({PROMPT: "New.", "agents/other/config.py": "oops ("})
    with pytest.raises(MastradError, match=r"other/config\.py:1"):
        daemon.call("daemon.reload")
    assert daemon.run("main", "Hi").text == "You are main."
    project.write(agent("other"))
    daemon.call("daemon.reload")
    assert daemon.run("main", "Hi").text == "New."

    project.write({LOOK: look("TEXT", f"TEXT = open({str(project.root / 'a.txt')!r}).read()")})
    for text in "One", "Two":  # a reload reads again what a module read when it was imported
        project.write({"a.txt": text})
        daemon.process.send_signal(signal.SIGHUP)
        becomes(daemon, text)


@pytest.mark.parametrize("command", ["dev", "serve"])
def test_closing_the_terminal_leaves_no_orphan_and_no_socket(project, command):
    terminal = Terminal(project.write(agent()), command)
    terminal.expect("serving main")
    os.close(terminal.master)
    eventually(lambda: not is_running(terminal.process.pid))
    terminal.process.wait()
    assert not (project.root / ".mastra/mastrad.sock").exists()
    assert project.dev().run("main", "Hi").status == "completed"


def test_a_folder_that_is_replaced_is_still_watched(project, tmp_path):
    daemon = project.write(agent(tools={"look": look("'one'")})).dev()
    becomes(daemon, "one")
    shutil.copytree(project.root / "agents/main", tmp_path / "new")
    (tmp_path / "new/tools/look.py").write_text(look("'two'"))
    (project.root / "agents/main").rename(tmp_path / "old")
    (tmp_path / "new").rename(project.root / "agents/main")
    becomes(daemon, "two")
    project.write({LOOK: look("'three'")})
    becomes(daemon, "three")


def test_a_package_may_be_written_after_its_import(project):
    daemon = project.write(agent(tools={"look": look("X", "from lib.x import X")})).dev()
    project.write({"lib/x.py": "X = 'here'"})
    becomes(daemon, "here")


def test_a_module_that_a_function_imports_has_a_last_good_version_too(project):
    late = look("__import__('common').X")
    project.write(agent(tools={"look": late}), agent("other"), {"common.py": "X = 'good'"})
    daemon = project.dev()
    becomes(daemon, "good")
    project.write({"common.py": "oops ("})
    eventually(lambda: "common.py:1" in problems(daemon))
    assert daemon.run("main", "Hi").text == "good"
    daemon.stop()

    daemon = project.write({"common.py": "X = 'good'"}).serve()
    becomes(daemon, "good")
    project.write({"common.py": "X = 'new'", "agents/other/config.py": "oops ("})
    with pytest.raises(MastradError):
        daemon.call("daemon.reload")
    assert daemon.run("main", "Hi").text == "good"


def test_an_agent_that_never_worked_does_not_hold_up_the_environment(project):
    needs = agent(tools={"look": look("COLOUR", "import os; COLOUR = os.environ['COLOUR']")})
    daemon = project.write(needs, agent("other"), {"agents/other/config.py": "oops ("}).dev()
    project.write({".env": "COLOUR=red"})
    becomes(daemon, "red")


@pytest.mark.parametrize("command", ["dev", "serve"])
def test_a_lifespan_that_breaks_leaves_the_daemon_waiting_for_the_fix(project, command):
    code = """
        import contextlib, mastrad
        @contextlib.asynccontextmanager
        async def lifespan():
            yield {}
        mastra = mastrad.Mastra(lifespan=lifespan)
    """
    daemon = project.write(agent()).serve(command=command)

    def save(value):
        project.write({"mastra.py": code.format(value)})
        if command == "serve":
            daemon.process.send_signal(signal.SIGHUP)

    save("oops")
    eventually(lambda: "mastra.py:5: error: the lifespan did not start" in problems(daemon))
    save("None")
    becomes(daemon, "You are main.")


def test_settings_that_cannot_be_read_delete_nothing(project):
    daemon = project.write(agent(), {"mastra.toml": "daemon.retention_dais = 0"}).dev()
    assert "kept for ever" in daemon.log
