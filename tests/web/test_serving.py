"""When HTTP is on, where, and with which token."""

import contextlib
import os
import re
import socket
import stat

import pytest

from mastrad.daemon.http import DEFAULT_PORT
from tests.support.project import PATIENCE, agent, eventually
from tests.support.provider import Gate, call, delta, says
from tests.support.terminal import Terminal
from tests.support.web import Web, events, serve_http

MODULES = """
    import sys

    def modules() -> list:
        'Lists them.'
        return [name for name in sys.modules if name in ("starlette", "hypercorn", "mastrad.web")]
    """


@pytest.mark.parametrize("command, table", [("serve", ""), ("dev", "[http]\nenabled = false")])
def test_when_it_is_off_nothing_of_it_is_loaded(project, provider, command, table):
    project.write(agent(tools={"modules": MODULES}), {"mastra.toml": project.settings + table})
    provider.script(call("modules"))
    daemon = project.serve(command=command)
    assert daemon.run("main", "Hi").text == "[]"
    assert not daemon.actor("web") and not (project.root / ".mastra/token").exists()


def test_dev_moves_from_a_busy_default_port_but_not_from_one_that_was_asked_for(project):
    project.write(agent())
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # it is busy already
            held.enter_context(socket.create_server(("127.0.0.1", DEFAULT_PORT)))
        web = Web(project.dev())
        assert web.address != f"127.0.0.1:{DEFAULT_PORT}" and web.call("agents.list")[0] == 200
    web.daemon.stop()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = project.cli("dev", "--http", f":{taken.getsockname()[1]}")
    assert done.returncode == 1 and "in use. Choose another with --http" in done.stderr


def test_a_bad_address_setting_or_token_is_named(project):
    project.write(agent())
    assert "takes HOST:PORT" in project.cli("serve", "--http", "localhost:99999").stderr
    done = project.cli("serve", "--http", "0", env=os.environ | {"MASTRAD_TOKEN": "two words"})
    assert "MASTRAD_TOKEN may hold only" in done.stderr and "two words" not in done.stderr
    project.write({"mastra.toml": project.settings + '[http]\nallowed_origins = ["*"]'})
    assert re.search("mastra.toml:3.*allowed_origins", project.cli("check").stdout)


def test_the_token_is_private_and_lasts(project):
    project.write(agent(), {"mastra.toml": project.settings + "[http]\nport = 0"})
    web = Web(project.serve())
    assert web.call("agents.run", agent="main", input="Hi")[0] == 200
    assert web.daemon.stop() == 0
    file = project.root / ".mastra/token"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and len(web.token) >= 32
    kept = [path for path in project.root.parent.rglob("*") if path.is_file()]
    assert [path for path in kept if web.token.encode() in path.read_bytes()] == [file]
    assert f"Studio is at {web.url}. Sign in with the token in {file}" in web.daemon.log

    file.write_text(f"\ufeff{web.token}\r\n")
    assert Web(project.serve(), web.token).call("agents.list")[0] == 200


def test_a_terminal_gets_the_link(project):
    terminal = Terminal(project.write(agent()), "dev", "--http", "0")
    try:
        terminal.expect("/#token=")
        terminal.expect("\n")
        assert f"/#token={(project.root / '.mastra/token').read_text()}" in terminal.text
    finally:
        terminal.process.terminate()
    assert terminal.wait() == 0


def test_dev_with_no_terminal_says_how_to_sign_in(project):
    daemon = project.write(agent(), {".env": "MASTRAD_TOKEN=from-the-env-file"}).dev()
    eventually(lambda: "Sign in with the token in $MASTRAD_TOKEN" in daemon.log)
    assert daemon.actor("web")["url"] in daemon.log and "from-the-env-file" not in daemon.log


def test_a_new_process_keeps_the_port_and_ends_the_streams_first(project, provider):
    web = serve_http(project.write(agent()), command="dev")
    provider.script([delta(content="One"), gate := Gate(), *says(" two")])
    params = {"agent": "main", "input": "Hi", "stream": True}
    with web.open("POST", "/rpc/agents.run", params) as response:
        assert gate.reached.wait(PATIENCE)
        project.write({".env": "MASTRAD_TOKEN=from-the-env-file"})
        eventually(lambda: "waiting up to" in web.daemon.log)
        gate.opened.set()
        assert list(events(response))[-1][1]["text"] == "One two"
    assert web.call("agents.list")[0] == 401  # it waited in the queue, for the new process
    web.token = "from-the-env-file"
    assert web.call("agents.list")[0] == 200 and web.token not in web.daemon.log


def test_a_reload_says_when_it_cannot_move_or_close_the_port(project):
    project.write(agent(), {"mastra.toml": project.settings + "[http]\nport = 0"})
    web = Web(project.serve())
    project.write({"mastra.toml": project.settings}).daemons[0].call("daemon.reload")
    assert "[http]" in web.daemon.log


def test_a_client_that_reads_nothing_holds_up_neither_others_nor_a_stop(project, provider):
    project.write(agent(), {"mastra.toml": project.settings + "[daemon]\ndrain_timeout = 0"})
    web = serve_http(project)
    provider.script([delta(content="x" * 2**24), Gate()])
    params = {"agent": "main", "input": "Hi", "stream": True}
    with web.open("POST", "/rpc/agents.run", params) as response:
        assert response.read(2**12).endswith(b"xxxx")  # the rest is more than the kernel will hold
        assert web.call("agents.run", agent="main", input="Me")[1]["text"] == "Me"
        assert web.daemon.stop() == 0
    assert "Traceback" not in web.daemon.log


def test_a_client_that_stops_reading_pauses_its_run_then_is_disconnected(project, provider):
    provider.script([delta(content="x" * 2**16)] * 800 + [end := Gate()])
    impatient = "from mastrad.net import buffer\nbuffer.STALL_TIMEOUT = 1\n"
    project.write(agent(), {"mastra.py": f"{impatient}import mastrad\nmastra = mastrad.Mastra()"})
    web = serve_http(project)
    params = {"agent": "main", "input": "Hi", "stream": True, "run_id": "r"}
    with web.open("POST", "/rpc/agents.run", params):
        eventually(lambda: provider.requests)
        eventually(lambda: web.daemon.call("runs.get", run_id="r")["status"] == "cancelled")
        eventually(lambda: web.daemon.actor("web")["connections"] == 0)
    assert not end.reached.is_set()


def test_a_daemon_that_drains_is_alive_but_not_ready(project, provider):
    web = serve_http(project.write(agent()))
    provider.script([gate := Gate(), *says("Done")])
    web.call("agents.run", agent="main", input="Hi", detach=True)
    assert gate.reached.wait(PATIENCE)
    assert "not ready" not in project.cli("status").stdout
    [reason] = web.daemon.call("daemon.stop")["not_ready"]
    assert web.ask("GET", "/ready", authorization=None) == (503, {"ready": False})
    assert web.ask("GET", "/health", authorization=None)[0] == 200
    assert f"not ready: {reason}" in project.cli("status").stdout
    gate.opened.set()
    assert web.daemon.process.wait(PATIENCE) == 0
