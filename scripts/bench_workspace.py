"""What a command costs, and how far it can pass a limit. Run: python -m scripts.bench_workspace"""

import statistics
import subprocess
import time
from pathlib import Path

from scripts.bench import resident_mib, workbench
from tests.support.project import agent

ROUNDS = 500
LIMIT = 256
HOG = "python3 -uc \"kept = []\nwhile True: kept.append(b'x' * 2**20); print(end='.')\""
BURSTS = {
    "memory, one process": HOG,
    "memory, eight processes": f"for n in $(seq 8); do {HOG} & done; wait",
    "one file": "yes >f",
    "eight files at once": "for n in $(seq 8); do yes >f$n & done; wait",
    "fallocate, 64 MB at a time": "while fallocate -l 64M f$((n += 1)); do :; done",
    "empty files": "while :; do : >f$((n += 1)); done",
}


def milliseconds(work):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def medians(run):
    pairs = [
        (milliseconds(run), milliseconds(lambda: subprocess.run(["sh", "-c", "true"])))
        for _ in range(ROUNDS)
    ]
    return map(statistics.median, zip(*pairs, strict=True))


def measure(isolation):
    with workbench() as (project, _):
        sandbox = {"provider": "local", "config": {"isolation": isolation}}
        daemon = project.write(agent(extra=f"workspace=Workspace(sandbox={sandbox})")).serve()

        def run(command="true"):
            result = daemon.call("workspaces.exec", agent="main", command=command, timeout=120)
            assert result["exit_code"] == 0, result

        first = milliseconds(run)
        ours, plain = medians(run)
        before = resident_mib(daemon)
        flood = milliseconds(lambda: run("yes | head -c 2000000000"))
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        growth = int(status.split("VmHWM:")[1].split()[0]) / 1024 - before
        run("seq 30000 | xargs touch")
        crowded, _ = medians(run)
        print(
            f"{isolation:9} first {first:.0f} ms; true {ours:.2f} ms, plain {plain:.2f} ms "
            f"({ours / plain:.1f}x), {crowded:.2f} ms among 30,000 files; "
            f"2 GB in {flood / 1000:.1f} s, peak +{growth:.1f} MiB"
        )


def overshoot(isolation):
    """Prints the most by which each burst passes a limit of 256 MB, in five tries."""
    with workbench() as (project, _):
        config = {"isolation": isolation, "max_memory_mb": LIMIT, "max_disk_mb": LIMIT}
        sandbox = {"provider": "local", "config": config}
        daemon = project.write(agent(extra=f"workspace=Workspace(sandbox={sandbox})")).serve()

        def run(command):
            return daemon.call("workspaces.exec", agent="main", command=command, timeout=120)

        def megabytes(burst):
            result = run(burst)
            assert "_mb`" in result["stderr"], result
            sizes = run("find . -type f -printf '%k\\n' -delete")["stdout"].split()
            return result["stdout"].count(".") + sum(max(int(n), 4) for n in sizes) / 1024

        for name, burst in BURSTS.items():
            most = max(megabytes(burst) for _ in range(5))
            print(f"{isolation:9} {name}: {most - LIMIT:+.0f} MB")


if __name__ == "__main__":
    for isolation in "bwrap", "landlock":
        measure(isolation)
        overshoot(isolation)
