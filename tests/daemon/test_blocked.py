"""The daemon when nobody reads its output, and when a tool blocks its event loop."""

import json
import signal
import subprocess

import pytest

from mastrad.daemon.output import MAX_QUEUED
from tests.support.project import PATIENCE, agent, eventually
from tests.support.provider import call

PRINTS = """
    import sys

    async def shout(lines: int) -> None:
        'Prints.'
        for _ in range(lines):
            print("o" * 1023)
            print("e" * 1023, file=sys.stderr, flush=True)
    """
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
ONE_PIPE = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}


@pytest.fixture
def shouted(project, provider):
    """Starts a daemon whose output nobody reads, and has a tool print that many KiB to each."""

    def start(lines, pipes, **options):
        provider.script(call("shout", lines=lines), "Done")
        daemon = project.write(agent(tools={"shout": PRINTS})).serve(**pipes, **options)
        assert daemon.run("main", "Hi").text == "Done"
        return daemon

    yield start
    for daemon in project.daemons:
        daemon.kill()
        daemon.process.communicate()


def test_with_full_pipes_it_serves_and_exits(shouted):
    daemon = shouted(200, PIPES)
    assert daemon.run("main", "Again").text == "Again"
    assert daemon.stop() == 0


def test_with_closed_pipes_it_serves_and_exits(shouted):
    daemon = shouted(200, PIPES)
    daemon.process.stdout.close()
    daemon.process.stderr.close()
    assert daemon.run("main", "Again").text == "Again"
    assert daemon.stop() == 0


def test_no_line_is_lost_or_out_of_order_at_a_restart_or_an_exit(project, shouted):
    daemon = shouted(MAX_QUEUED // 2048 - 1, ONE_PIPE, command="dev")
    project.write({".env": "A=1"})
    lines, starts = [], 0
    for line in daemon.process.stdout:
        lines.append(line)
        if b" serving " in line and (starts := starts + 1) == 2:
            daemon.process.terminate()
    assert [line[:1] for line in lines if len(line) == 1024] == [b"o", b"e"] * 4095
    assert lines[-1].endswith(b" stopped\n")


def test_lines_past_the_queue_are_counted_and_reported_once_it_drains(shouted):
    printed, read = MAX_QUEUED // 1024 + 200, 0
    daemon = shouted(printed // 2, ONE_PIPE)
    for line in daemon.process.stdout:
        read += len(line) == 1024
        if b"dropped" in line:
            break
    # The run's own line is dropped too.
    assert json.loads(line)["message"].startswith(f"dropped {printed - read + 1} lines")


def test_a_forked_child_can_print_and_its_signals_are_its_own(project, provider):
    forks = """
        import os, signal

        async def fork() -> int:
            'Forks.'
            if not (pid := os.fork()):
                print("from the child")
                signal.raise_signal(signal.SIGTERM)
            return os.waitpid(pid, 0)[1]
        """
    provider.script(call("fork"))
    daemon = project.write(agent(tools={"fork": forks})).serve(**ONE_PIPE)
    assert daemon.run("main", "Hi").text == str(signal.SIGTERM.value)
    assert daemon.call("daemon.status")["ready"]
    daemon.process.terminate()
    assert b"from the child\n" in daemon.process.communicate(timeout=PATIENCE)[0]


BLOCKS = {
    "sleeping": "time.sleep(1000)",
    "holding the GIL": "re.match('(a+)+$', 'a' * 99 + 'b')",
    "waiting in C": "(db := sqlite3.connect('db', timeout=1000)).execute('BEGIN EXCLUSIVE');"
    "sqlite3.connect('db', timeout=1000).execute('BEGIN EXCLUSIVE')",
}


def blocked(project, provider, block, settings=""):
    tool = f"""
        import pathlib, re, sqlite3, time

        async def block() -> None:
            'Blocks.'
            pathlib.Path(__file__ + ".began").touch()
            {block}
        """
    code = f"import mastrad\nfrom mastrad.daemon import signals\n{settings}\n"
    project.write(agent(tools={"block": tool}), {"mastra.py": f"{code}mastra = mastrad.Mastra()"})
    provider.script(call("block"))
    (daemon := project.serve()).call("agents.run", agent="main", input="Hi", detach=True)
    eventually(lambda: any(project.root.rglob("*.began")))
    return daemon


@pytest.mark.parametrize("block", BLOCKS)
def test_a_second_signal_ends_a_daemon_whose_loop_is_blocked(project, provider, block):
    daemon = blocked(project, provider, BLOCKS[block], "signals.FORCED_STOP_GRACE = 0.2")
    daemon.process.send_signal(signal.SIGTERM)
    daemon.process.send_signal(signal.SIGINT)
    assert daemon.process.wait(PATIENCE) == 1


def test_one_signal_ends_it_after_the_drain_timeout_and_a_grace(project, provider):
    project.write({"mastra.toml": project.settings + "[daemon]\ndrain_timeout = 0.1"})
    assert blocked(project, provider, BLOCKS["sleeping"], "signals.STOP_GRACE = 0.2").stop() == 1
