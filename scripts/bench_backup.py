"""Times a backup and a restore of a 750 MB database, and a busy daemon's runs during the backup.

Run from the repository's root: .venv/bin/python -m scripts.bench_backup
"""

import concurrent.futures
import contextlib
import random
import sqlite3
import statistics
import time

from scripts.bench import workbench
from tests.support.project import agent

ROWS, PASSAGES, RUNS_A_SECOND = 770_000, 200_000, 20


def fill(path):
    """Adds tables of its own, since a backup treats all alike: rows, an index, and full text."""
    words = [random.randbytes(3).hex() for _ in range(20_000)]

    def text(count):
        return " ".join(random.choices(words, k=count))

    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE filler (id INTEGER PRIMARY KEY, key TEXT UNIQUE, body)")
        db.execute("CREATE VIRTUAL TABLE filler_words USING fts5 (body)")
        rows = ((random.randbytes(16).hex(), text(108)) for _ in range(ROWS))
        db.executemany("INSERT INTO filler (key, body) VALUES (?, ?)", rows)
        db.executemany("INSERT INTO filler_words VALUES (?)", ([text(40)] for _ in range(PASSAGES)))


def timed(project, *command):
    began = time.perf_counter()
    project.cli(*command, timeout=None).check_returncode()
    return time.perf_counter() - began


def run_during(daemon, work):
    """Runs the agent steadily until `work` is done, and a little longer."""
    times, left = [], RUNS_A_SECOND
    while left := left - work.done():
        began = time.perf_counter()
        assert daemon.run("main", "Hi").status == "completed"
        times.append((time.perf_counter() - began) * 1000)
        time.sleep(1 / RUNS_A_SECOND)
    return f"{len(times)} runs, median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"


def main():
    with workbench() as (project, _), concurrent.futures.ThreadPoolExecutor() as pool:
        project.write(agent()).serve().stop()
        fill(database := project.root / ".mastra/mastra.db")
        print(f"database: {database.stat().st_size / 1e6:.0f} MB")
        (daemon := project.serve()).run("main", "Hi")
        print("with no backup:", run_during(daemon, pool.submit(time.sleep, 15)))
        for what in "a new file", "over that file":
            runs = run_during(daemon, backup := pool.submit(timed, project, "backup", "b.tar.gz"))
            print(f"backup, {what}: {backup.result():.1f} s; {runs}")
        daemon.stop()
        size = (project.root / "b.tar.gz").stat().st_size / 1e6
        print(f"restore of {size:.0f} MB: {timed(project, 'restore', 'b.tar.gz'):.1f} s")


if __name__ == "__main__":
    main()
