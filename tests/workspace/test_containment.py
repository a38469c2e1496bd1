"""One suite for both back ends. Every probe is aimed at something that the test has set up."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from mastrad import MastradError
from mastrad.workspace.local import isolation as local
from tests.support.project import eventually


def python(code):
    return f"python3 -c {shlex.quote(code)}"


def marked():
    """A command that sleeps, and a way to find its processes from outside."""
    sleep = f"sleep 600.{int.from_bytes(os.urandom(4))}"
    return sleep, lambda: subprocess.run(["pgrep", "-xf", sleep], stdout=-1).stdout.split()


def test_a_command_has_its_own_files_and_nothing_else(serve, isolation, project, tmp_path):
    project.write({".env": "SOME_KEY=hunter2hunter2"})
    (outside := tmp_path / "outside").write_text("hunter2")
    before = outside.stat()
    daemon = serve(isolation=isolation, env={"GIVEN": "yes"})
    pid = daemon.process.pid
    for command in (
        "echo 'echo $GIVEN' >a && chmod +x a && touch -d 2001-01-01 a && [ $(./a) = yes ]",
        'cp -p a "$TMPDIR/b" && "$TMPDIR/b" >/dev/stderr',
        python("import asyncio, ssl, sqlite3, tempfile; asyncio.run(asyncio.sleep(0))"),
        "sleep 9 & kill $!" if isolation == "bwrap" or local.landlock_abi() >= 6 else "true",
    ):
        assert (result := daemon.sh(command))["exit_code"] == 0, result
    for command in (
        f"cat {outside}",
        f"echo x >>{outside}",
        f"chmod 777 {outside}",
        f"touch -c -d 2001-01-01 {outside} && test -e {outside}",
        f"ln -s {outside} link; chmod 777 link",
        f"ln {outside} hard",
        f"cat {project.root}/.env",
        f"ls {project.root}/.mastra",
        f"cat /proc/{pid}/environ",
        f"cat /proc/{pid}/cmdline",
        f"kill -0 {pid}",
        "env | grep SOME_KEY",
        python(f"import socket; socket.socket(socket.AF_UNIX).connect({daemon.socket!r})"),
    ):
        result = daemon.sh(command)
        assert result["exit_code"] != 0 and "hunter2" not in str(result), command
    assert outside.stat().st_ctime_ns == before.st_ctime_ns
    assert daemon.actor("workspace:agent:main")["isolation"] == isolation


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_off_unless_asked_for(serve, isolation, network):
    daemon = serve(isolation=isolation, network=network)
    name = f"\0mastrad-test-{os.getpid()}"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(name, family=socket.AF_UNIX),
    ):
        udp.bind(("127.0.0.1", 0))
        tried = daemon.sh(python(f"import socket; socket.create_connection({tcp.getsockname()})"))
        assert (tried["exit_code"] == 0) == network
        daemon.sh(python(f"import socket; socket.socket(type=2).sendto(b'x', {udp.getsockname()})"))
        heard = False
        with contextlib.suppress(BlockingIOError):
            heard = udp.recv(1, socket.MSG_DONTWAIT) == b"x"
        assert heard == network
        assert daemon.sh(python(f"import socket; socket.socket(1).connect({name!r})"))["exit_code"]


def test_time_output_and_processes_are_limited(serve, isolation):
    daemon = serve(isolation=isolation, max_processes=10)
    sleep, sleepers = marked()
    assert daemon.sh("cat")["exit_code"] == 0
    detach = f"mkfifo up; setsid sh -c 'echo left >up; exec {sleep}' & cat up"
    assert daemon.sh(detach)["stdout"] == "left\n"
    assert not sleepers()
    result = daemon.sh(f"echo so far; setsid {sleep} & {sleep}", timeout=0.5)
    assert result == {"exit_code": 124, "stdout": "so far\n", "stderr": "", "timed_out": True}
    assert not sleepers()
    result = daemon.sh(f"for n in $(seq 30); do {sleep} & done; wait")
    assert "max_processes" in result["stderr"] and not sleepers()
    text = daemon.sh("echo first; head -c 50000000 /dev/zero; echo last")["stdout"]
    assert text.startswith("first") and text.endswith("last\n")
    assert len(text) < 600_000 and "characters were dropped" in text


def test_no_process_outlives_the_daemon(serve, isolation):
    daemon = serve(isolation=isolation)
    sleep, sleepers = marked()
    raw = daemon.connect()
    raw.send(1, "workspaces.exec", agent="main", command=f"setsid {sleep} & {sleep}")
    eventually(lambda: len(sleepers()) == 2)
    daemon.kill()
    eventually(lambda: not sleepers())
    raw.close()


def test_a_killed_sandbox_is_failed_until_the_next_call(serve, isolation):
    daemon, name = serve(isolation=isolation), "workspace:agent:main"
    daemon.sh("echo kept >file")
    with pytest.raises(MastradError, match="effect is unknown"):
        daemon.sh("kill -STOP $PPID; sleep 600")
    for restarts in 0, 1:
        (child,) = children(daemon.process.pid)
        (server,) = children(int(child)) if isolation == "bwrap" else [child]
        killed_at = time.time()
        os.kill(int(server), signal.SIGKILL)
        eventually(lambda: daemon.actor(name)["state"] == "failed")  # with no call to reveal it
        row = daemon.actor(name)
        assert row["restarts"] == restarts and row["failed_at"] >= killed_at
        assert ("code 137" if isolation == "bwrap" else "signal 9") in row["error"]
        assert daemon.sh("cat file")["stdout"] == "kept\n"
        row = daemon.actor(name)
        assert (row["state"], row["restarts"]) == ("running", restarts + 1)


def children(pid):
    return subprocess.run(["pgrep", "-r", "R,S,D", "-P", str(pid)], stdout=-1).stdout.split()


def test_no_path_or_link_leads_out(serve, isolation, tmp_path):
    (tmp_path / "outside").write_text("private")
    daemon = serve(isolation=isolation)
    links = f"ln -s {tmp_path} out; ln -s .. up; ln -s $PWD/d/f whole; ln -s d/../d/f near"
    here = daemon.sh(f"mkdir d; echo in >d/f; mkfifo pipe; {links}; pwd")["stdout"].strip()
    for path in "whole", "near", f"{here}/d/f":
        assert daemon.files("read_file", path=path) == {"content": "in\n"}
    for path in "../x", f"{tmp_path}/outside", "out/outside", "up/x", "d/../../x":
        for method, params in ("read_file", {}), ("write_file", {"content": "x"}):
            with pytest.raises(MastradError, match="outside the workspace"):
                daemon.files(method, path=path, **params)
    with pytest.raises(MastradError, match="not a regular file"):
        daemon.files("read_file", path="pipe")


def test_a_project_among_the_systems_programs_is_left_out(monkeypatch, tmp_path):
    for folder in "bin", "src/app", "src/other":
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setattr(local, "_SYSTEM", str(tmp_path))
    seen = {p for p in local.readable([tmp_path / "src/app"]) if p.is_relative_to(tmp_path)}
    assert seen == {tmp_path / "bin", tmp_path / "src/other"}


def test_a_command_is_the_first_to_go_when_memory_runs_out(serve, isolation):
    sleep, pids = marked()
    daemon = serve(isolation=isolation)
    (raw := daemon.connect()).send(1, "workspaces.exec", agent="main", command=sleep)
    assert Path(f"/proc/{int(eventually(pids)[0])}/oom_score_adj").read_text() == "1000\n"
    raw.close()
