"""Soaks a real daemon in mixed runs and faults, on loopback. It needs Linux.

Every run must end as its ordeal says, and be stored so. Tasks, descriptors, child processes,
threads and memory must return to where they stood after a warm-up. Then 5,000 runs are held in
flight at once. The seed fixes what is asked for, though not how the requests interleave.

Last, on a new daemon, a quiet user's runs must stay quick beside a noisy neighbour.
"""

import argparse
import itertools
import sys
import time

import trio

from scripts.bench import cpu_ms
from scripts.compare import model_server
from scripts.compare.meters import reset_peak, status_kib
from scripts.compare.workbench import scratch_project
from scripts.soak import neighbour
from scripts.soak.baseline import Reading
from scripts.soak.driving import MOST_COMPLAINTS, Soak
from scripts.soak.model import FaultyConnection
from scripts.soak.ordeals import ORDEALS, deaf_for_good
from scripts.soak.project import FILES

WARM_UP = 2000
IN_FLIGHT = 5000
BEGAN = time.monotonic()


def tell(news):
    print(f"{time.monotonic() - BEGAN:4.0f} s  {news}", flush=True)


def phases(soak, runs):
    daemon, pid = soak.daemon, soak.daemon.process.pid
    trio.run(soak.endure, itertools.chain([*ORDEALS] * 3, soak.mix(WARM_UP)))
    baseline, warm = Reading.at_rest(daemon), len(soak.told)
    tell(f"At rest after a warm-up of {warm:,} runs: {baseline}")

    cpu = cpu_ms(daemon)
    trio.run(soak.endure, itertools.chain([deaf_for_good], soak.mix(runs)))
    spent = (cpu_ms(daemon) - cpu) / 1000
    tell(f"{len(soak.told) - warm:,} mixed runs took {spent:.0f} s of the daemon's CPU")
    tell(f"At rest: {(reading := Reading.at_rest(daemon))}")
    soak.complaints.extend(reading.growth(baseline))

    before = reset_peak(pid)
    soak.hold(IN_FLIGHT)
    each = (status_kib(pid, "VmHWM") - before) / IN_FLIGHT
    tell(f"{IN_FLIGHT:,} runs were in flight at once, for {each:.0f} KiB more each")
    tell(f"At rest: {(reading := Reading.at_rest(daemon))}")
    # The allocator keeps much of such a peak for reuse, so only live memory is compared.
    soak.complaints.extend(reading.growth(baseline, but="resident MiB"))

    tell("Stored: " + ", ".join(f"{n:,} {status}" for status, n in soak.audit().most_common()))
    if code := daemon.stop():
        soak.complaints.append(f"the daemon exited with {code}")


def main():
    parser = argparse.ArgumentParser("python -m scripts.soak", description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=100_000, help="0 skips to the noise")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--noise", type=float, default=120, help="its seconds; default: 120")
    args = parser.parse_args()
    complaints = []
    try:
        with model_server.running(FaultyConnection) as url:
            if args.runs:
                with scratch_project(url) as project:
                    daemon = project.write(FILES).serve()
                    phases(Soak(project, daemon, args.seed, complaints=complaints), args.runs)
            with scratch_project(url) as project:
                complaints += neighbour.measure(project, args.noise, tell)
    finally:
        for complaint in complaints[:MOST_COMPLAINTS]:
            print(complaint, file=sys.stderr)
    if complaints:
        sys.exit(f"The soak failed, with {len(complaints):,} complaints.")
    tell("The soak passed.")


if __name__ == "__main__":
    main()
