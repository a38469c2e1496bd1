"""The soak, in small: its ordeals pass, and its checks can fail."""

import contextlib
import sys

import pytest
import trio

from mastrad.workspace.local.isolation import works
from scripts.compare import model_server
from scripts.compare.workbench import scratch_project
from scripts.soak import neighbour
from scripts.soak.baseline import Reading
from scripts.soak.driving import Soak
from scripts.soak.model import FaultyConnection
from scripts.soak.noise import NOISES, Neighbour
from scripts.soak.ordeals import ORDEALS
from scripts.soak.project import FILES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the soak reads /proc")

LEAK = """
    import subprocess, trio

    kept = []

    async def leak():
        kept.append(subprocess.Popen("cat", stdin=subprocess.PIPE))
        kept.append([[] for _ in range(50_000)])
        trio.lowlevel.spawn_system_task(trio.sleep_forever)
"""


@pytest.fixture
def soak():
    with model_server.running(FaultyConnection) as url, scratch_project(url) as project:
        yield Soak(project, project.write(FILES, {"agents/main/tools/leak.py": LEAK}).serve(), 0)


def test_every_ordeal_ends_as_it_should(soak):
    trio.run(soak.endure, [*ORDEALS] * 3)
    soak.hold(50)
    assert soak.audit()["completed"] > 50
    assert soak.complaints == []


def test_a_leak_is_found(soak):
    baseline = Reading.of(soak.daemon)
    soak.daemon.run("main", "call leak {}")
    complaints = "\n".join(Reading.of(soak.daemon).growth(baseline))
    for gauge in "tasks", "descriptors", "child processes", "memory blocks":
        assert f"{gauge} grew" in complaints


def test_a_run_that_never_ends_or_was_misreported_is_found(soak):
    soak.daemon.call("agents.run", agent="main", input="stall", run_id="stuck", detach=True)
    soak.told["lost"] = "completed"
    soak.audit()
    assert soak.complaints == [
        "run stuck is running; its client heard None",
        "run lost is None; its client heard completed",
    ]


@pytest.mark.skipif(not trio.run(works, "bwrap"), reason="the noises use /dev/shm")
def test_each_quick_noise_ends_as_it_should():
    slow = "calls_a_slow_tool", "is_sent_pings", "reads_nothing_over_http2"
    with model_server.running(FaultyConnection) as url, scratch_project(url) as project:
        daemon = neighbour.serve(project)
        noisy = Neighbour(project.root, daemon.socket, port=0)
        with contextlib.closing(noisy.client):
            for noise in NOISES:
                if noise.__name__ not in slow:
                    noise(noisy)
        assert [row for row in daemon.call("daemon.status")["children"] if row["error"]] == []
