"""Times a quiet user's runs, alone and then beside a neighbour who makes every noise at once.

The daemon's stderr is a pipe that nobody reads. Its settings are the defaults, but for smaller
limits on a sandbox's memory and disk.
"""

import collections
import contextlib
import itertools
import multiprocessing
import os
import shutil
import signal
import statistics
import subprocess
import threading
import time
import traceback

from scripts.compare.meters import children, status_kib
from scripts.soak.noise import NOISES, Neighbour, leaves_background_commands
from scripts.soak.ordeals import call
from tests.support.project import agent, eventually

SANDBOX_MIB = 256
CAPS = {"the daemon's memory": 400, "all sandboxes' memory": 1536, "the growth of the disk": 1024}
SLOWDOWN, FLOOR = 5, 0.1
PAUSE = 0.02  # between the quiet user's runs
REST = 1.0  # between two rounds of one noise
ONCE = (leaves_background_commands,)  # its commands stay until the end

LIMITS = {"max_memory_mb": SANDBOX_MIB, "max_disk_mb": SANDBOX_MIB}
MAIN = f"""memory=Memory(last_messages=20),
    workspace=Workspace(sandbox={{"provider": "local", "config": {LIMITS}}})"""
TOOLS = {
    "add": "def add(a: int, b: int) -> int: return a + b",
    "slow": "import time\ndef slow() -> str: return time.sleep(2) or 'slept'",
    "blocks": "import time\nasync def blocks() -> None: open('blocked', 'w'); time.sleep(600)",
}
CAP = """
    from mastrad import Processor

    class Cap(Processor):
        def process_tool_call(self, tool, args): return {"amount": min(args["amount"], 50)}

    cap = Cap()
"""
FILES = {
    **agent("main", extra=MAIN, tools=TOOLS),
    **agent("shop", tools={"refund": "def refund(amount: int) -> int: return amount"}),
    "agents/shop/processors/output/cap.py": CAP,
}
MAKE_FILES = """for d in $(seq 100); do mkdir d$d; (cd d$d; touch $(seq -f %g.txt 300)); done
    touch d99/last.py; seq -f '*.x%g' 150 > .gitignore"""
QUIET_RUNS = [
    ("text 20", {}),
    ("tools 1", {}),
    ("text 20", {"thread": "quiet"}),
    (call("list_files"), {}),
    (call("execute_command", command="echo hello"), {}),
]


def serve(project):
    options = {"stderr": subprocess.PIPE, "cwd": project.root, "start_new_session": True}
    daemon = project.write(FILES).serve("--http", "127.0.0.1:0", **options)
    made = daemon.call(
        "workspaces.exec", agent="main", resource="noisy", command=MAKE_FILES, timeout=300
    )
    assert not made["exit_code"], made
    return daemon


def measure(project, seconds, tell):
    """Returns the complaints."""
    daemon = serve(project)
    for script, params in QUIET_RUNS:  # or first uses would raise the figure that is compared with
        daemon.run("main", script, resource="quiet", **params)
    complaints = []
    alone = _time_quiet_runs(daemon, seconds / 4, complaints)

    spawn = multiprocessing.get_context("spawn")
    port = int(daemon.actor("web")["url"].rpartition(":")[2])
    with spawn.Pool(1) as pool:
        where = project.root, daemon.socket, port, daemon.process.pid
        noisy = pool.apply_async(_make_noise, (*where, seconds))
        beside = _time_quiet_runs(daemon, seconds, complaints)
        rounds, peaks, faults = noisy.get()

    tell("The neighbour's rounds: " + ", ".join(f"{n} {name}" for name, n in rounds.items()))
    tell(f"The quiet user alone: {_spread(alone)}")
    tell(f"Beside the neighbour: {_spread(beside)}")
    tell("Peaks, MiB: " + ", ".join(f"{name} {size:.0f}" for name, size in peaks.items()))
    if _p99(beside) > (allowed := max(SLOWDOWN * _p99(alone), FLOOR)):
        complaints.append(f"the quiet user's 99th percentile is above {allowed * 1000:.0f} ms")
    complaints += [f"{name} passed {cap} MiB" for name, cap in CAPS.items() if peaks[name] > cap]
    actors = daemon.call("daemon.status")["children"]
    complaints += [f"an actor crashed: {row}" for row in actors if row["error"]]
    return complaints + faults + _stop_while_blocked(daemon)


def _time_quiet_runs(daemon, seconds, complaints):
    times, end, runs = [], time.monotonic() + seconds, itertools.cycle(QUIET_RUNS)
    while time.monotonic() < end:
        script, params = next(runs)
        began = time.perf_counter()
        with daemon.client.stream("main", script, resource="quiet", **params) as stream:
            failed = [each for each in stream if each.type == "tool-result" and each.is_error]
        times.append(time.perf_counter() - began)
        if failed or stream.result.finish_reason != "stop":
            complaints.append(f"a quiet run went wrong: {failed or stream.result}")
        time.sleep(PAUSE)
    return times


def _make_noise(root, path, port, pid, seconds):
    """Repeats each noise in a thread of its own. Returns how often, the peaks, and any faults."""
    # A real client would be on another machine.
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    neighbour, end = Neighbour(root, path, port), time.monotonic() + seconds
    rounds, faults = collections.Counter(), []

    def repeat(noise):
        try:
            while not rounds[noise.__name__] or (noise not in ONCE and time.monotonic() < end):
                noise(neighbour)
                rounds[noise.__name__] += 1
                time.sleep(REST)
        except Exception:
            faults.append(f"{noise.__name__}: {traceback.format_exc(limit=-2)[-1500:]}")

    threads = [threading.Thread(target=repeat, args=(noise,)) for noise in NOISES]
    peaks, disk = collections.Counter(), shutil.disk_usage(root).used
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        sizes = (
            status_kib(pid, "VmHWM") / 2**10,
            sum(map(_private_kib, children(pid))) / 2**10,
            (shutil.disk_usage(root).used - disk) / 2**20,
        )
        peaks |= collections.Counter(dict(zip(CAPS, sizes, strict=True)))
        time.sleep(0.25)
    return rounds, peaks, faults


def _stop_while_blocked(daemon):
    with contextlib.closing(daemon.begin("agents.run", agent="main", input=call("blocks"))):
        eventually((daemon.root / "blocked").exists)
    for _ in range(2):
        daemon.process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
    try:
        daemon.process.wait(30)
    except subprocess.TimeoutExpired:
        return ["two signals did not stop a daemon whose loop was blocked"]
    return []


def _private_kib(pid):
    """Adds up the memory of a process and of all those under it, without their programs' files."""
    try:
        own = status_kib(pid, "RssAnon") + status_kib(pid, "RssShmem")
    except OSError, IndexError:  # it has ended
        return 0
    return own + sum(map(_private_kib, children(pid)))


def _p99(times):
    return statistics.quantiles(times, n=100)[-1]


def _spread(times):
    figures = {
        "median": statistics.median(times),
        "99th percentile": _p99(times),
        "worst": max(times),
    }
    return f"{len(times):,} runs, " + ", ".join(
        f"{k} {v * 1000:.1f} ms" for k, v in figures.items()
    )
