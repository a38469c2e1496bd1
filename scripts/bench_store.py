"""Measures how long each listing, deletion and backup of a large store delays another client's run.

Run from the repository's root: .venv/bin/python -m scripts.bench_store [SCALE]

At scale 1 the store holds 300,000 runs and 200,000 passages. It is written in format 1, so the
first start times the migration too. A delay is a run's time less that of the median idle run.
"""

import concurrent.futures
import contextlib
import functools
import hashlib
import random
import statistics
import sys
import threading
import time

import msgpack

from mastrad.store.schema import MIGRATIONS
from scripts.bench import workbench
from tests.support.project import Daemon, agent, open_database

GOAL = 0.1
PATIENCE = 600
DAY = 86400
USAGE = {"input_tokens": 10, "output_tokens": 5}
STEP = {"step": 1, "model": "fake/main"}
LISTINGS = [
    ("runs.list", {}),
    *(("runs.list", {"agent": name}) for name in ("main", "rare", "absent")),
    *(("runs.list", {"resource": name}) for name in ("common", "rare", "absent")),
    *(("runs.list", {"status": name}) for name in ("completed", "failed", "cancelled")),
    ("runs.list", {"agent": "main", "resource": "common", "status": "failed"}),
    ("threads.list", {}),
    ("threads.list", {"agent": "rare"}),
    ("threads.list", {"resource": "common"}),
    ("threads.page", {"order": "updated_at"}),
    ("threads.page", {"order": "updated_at", "resource": "common", "offset": 100}),
    ("threads.messages", {"thread": "large"}),
    ("threads.message_page", {"thread": "large"}),
    ("approvals.list", {}),
    ("approvals.list", {"resource": "absent"}),
    ("scores.list", {}),
    ("scores.list", {"agent": "rare"}),
    ("scores.list", {"scorer": "absent"}),
]


def planned_runs(scale):
    """Yield each run's agent, resource, thread, status and age in days, oldest first."""
    yield from [("main", None, None, "completed", 60)] * int(50_000 * scale)
    yield "rare", "rare", "small", "completed", 20
    yield "main", None, None, "failed", 20
    for n in range(int(50_000 * scale)):
        number = n // 5
        resource = f"user-{number}" if number % 2 else "common"
        yield "main", resource, f"thread-{number}", "completed", 10
        turn = ("common", "large") if n % 10 == 0 else (resource, f"thread-{number}")
        yield "main", *turn, "completed", 10
        yield from [("main", resource, None, "completed", 10)] * 2
        yield "main", resource, None, "completed" if n % 50 else "suspended", 10


def rows_of(id, agent, resource, thread, status, at, text):
    """Yield a run's rows as format 1 holds them, each with its table."""
    run_id, waits = f"run-{id}", status == "suspended"
    result = {"run_id": run_id, "status": status, "text": text, "steps": 1, "usage": USAGE}
    reply = {"model": "fake/main", "text": text, "usage": USAGE}
    if waits:
        call, approval = {"tool": "pay", "args": {}}, {"approval_id": f"c-{run_id}"}
        result["approvals"] = [{"agent": agent, **approval, **call}]
        reply["calls"] = [{"id": "c", "tool": "pay", "arguments": "{}"}]
        call["call_id"] = "c"
        last = [("tool-call", call), ("tool-call-approval", approval | call)]
    else:
        last = [("step-finish", {**STEP, "usage": USAGE})]
    request = msgpack.packb({"context": {}, "options": None}) if waits else None
    state = "gone", status, 0, 0, bool(thread), 6, at, None if waits else at, None, request
    yield "runs", (id, run_id, agent, resource, thread, *state, msgpack.packb(result))
    first = [("message", {"content": text}), ("start", {}), ("step-start", STEP), ("reply", reply)]
    for seq, (kind, body) in enumerate(first + last):
        yield "journal", (None, run_id, seq, "", agent, at, kind, msgpack.packb(body), None)
    if id % 5 == 0 or agent == "rare":
        yield "scores", (None, run_id, agent, "brief", 1, None, None, at)
    if thread:
        yield "threads", (None, thread, agent, resource, at, None, None)
        owner = str(int.from_bytes(hashlib.sha256(msgpack.packb((agent, resource))).digest()[:16]))
        for role in "user", "assistant":
            yield "passages", (None, owner, thread, id, at, f"{role}: {text}", None, None)


def seed(project, scale):
    """Write the database. Return the number of runs that are past retention."""
    chance, now, old = random.Random(0), time.time(), 0
    words = [f"word{n}" for n in range(20_000)]
    (project.root / ".mastra").mkdir()
    with contextlib.closing(open_database(project.root)) as database:
        database.executescript(f"{MIGRATIONS[0]}; PRAGMA user_version = 1; BEGIN")
        for id, (*run, age) in enumerate(planned_runs(scale), 1):
            old += age > 30
            text = " ".join(chance.choices(words, k=16))
            for table, row in rows_of(id, *run, now - age * DAY + id / 10, text):
                marks = ",".join("?" * len(row))
                database.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row)
        database.execute("INSERT INTO passage_words (passage_words) VALUES ('rebuild')")
        database.execute("COMMIT")
        database.execute("PRAGMA journal_mode = WAL")
        for table in "runs", "threads", "passages":
            print(f"{database.execute(f'SELECT count(*) FROM {table}').fetchone()[0]:,} {table}")
    return old


def start(project, retention_days):
    project.write({"mastra.toml": f"daemon.retention_days = {retention_days}\n{project.settings}"})
    project.daemons.append(daemon := Daemon(project.root, "serve", (), {}))
    daemon.wait_until_ready(PATIENCE)
    return daemon


def beside_runs(daemon, operation):
    """Return the operation's seconds, and those of each run made back to back meanwhile."""
    done, times = threading.Event(), []

    def run_until_done():
        while not (done.is_set() and times):
            began = time.perf_counter()
            result = daemon.run("main", "Hi")
            assert result.status == "completed", result
            times.append(time.perf_counter() - began)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        runs, began = pool.submit(run_until_done), time.perf_counter()
        try:
            operation()
            took = time.perf_counter() - began
            time.sleep(0.2)  # for work that goes on after the answer
        finally:
            done.set()
        runs.result()
    return took, times


def back_up(project):
    done = project.cli("backup", project.root.parent / "backup", timeout=PATIENCE)
    assert done.returncode == 0, done.stderr


def wait_for_retention(daemon, old):
    deadline = time.monotonic() + PATIENCE
    while daemon.call("runs.list", before=f"run-{old + 1}", limit=1):
        assert time.monotonic() < deadline, "the old runs were not deleted"
        time.sleep(0.1)


def main(scale=1.0):
    with workbench() as (project, _):
        project.write(agent(extra="memory=Memory(recall=True)"))
        old, delays = seed(project, float(scale)), []
        began, daemon = time.perf_counter(), start(project, retention_days=0)
        print(f"The first start, with any migration: {time.perf_counter() - began:.1f} s")
        daemon.run("main", "Warm up")
        usual = statistics.median(beside_runs(daemon, lambda: time.sleep(0.5))[1])
        print(f"An idle run: {usual * 1000:.1f} ms\n")
        print("| Operation | Its time, ms | Worst delay to a run, ms |\n| --- | --- | --- |")

        def measure(title, operation):
            took, times = beside_runs(daemon, operation)
            delays.append(max(times) - usual)
            print(f"| {title} | {took * 1000:,.0f} | {delays[-1] * 1000:,.0f} |", flush=True)

        measure("Nothing", lambda: time.sleep(1))
        deletions = [("threads.delete", {"thread": name}) for name in ("thread-1", "large")]
        for method, params in LISTINGS + deletions:
            title = " ".join([method, *(f"{key}={value}" for key, value in params.items())])
            measure(f"`{title}`", functools.partial(daemon.call, method, **params))
        daemon.stop()
        daemon = start(project, retention_days=30)
        measure(f"Retention of {old:,} runs", lambda: wait_for_retention(daemon, old))
        measure("`mastrad backup`", lambda: back_up(project))
    print(f"\nThe worst delay is {max(delays) * 1000:,.0f} ms; the goal is {GOAL * 1000:.0f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
