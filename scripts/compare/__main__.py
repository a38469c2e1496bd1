"""Measures mastrad beside its peers, and prints Markdown tables. It needs Linux.

They take turns against one scripted model server on loopback, each in a fresh process, and every
reply is checked. CPU is that of the whole process, after a warm-up. The peers run in-process, the
Python ones on uvloop and aiohttp, with telemetry off, and store nothing outside the `memory` row.
mastrad streams through its socket on default settings, with its journal on.

Each peer is installed once, in an environment of its own. Mastra needs Node 26 on PATH.
With --baseline, another checkout of mastrad takes turns with this one, and no peer is needed.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.compare import model_server
from scripts.compare.contenders import MASTRAD, PEERS, baseline, peer
from scripts.compare.report import report
from scripts.compare.rows import ROWS


def arguments():
    parser = argparse.ArgumentParser(
        "python -m scripts.compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = list(dict.fromkeys(row.name for row in ROWS))
    for flag, choices in ("--peers", PEERS), ("--rows", names):
        help = f"of {', '.join(choices)} (default: all)"
        parser.add_argument(flag, nargs="+", choices=choices, metavar="NAME", help=help)
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="DIR",
        help="another checkout of mastrad to compare with; then only the --peers named run",
    )
    parser.add_argument("--passes", type=int, default=2, help="the best one counts (default: 2)")
    parser.add_argument("--quick", action="store_true", help="only see that everything runs")
    parser.add_argument(
        "--environments",
        type=Path,
        default=Path.home() / ".cache/mastrad/compare",
        metavar="DIR",
        help="where the peers are installed (default: %(default)s)",
    )
    args = parser.parse_args()
    if args.passes < 1:
        parser.error("--passes must be at least 1")
    args.peers = args.peers or ([] if args.baseline else PEERS)
    args.rows = args.rows or names
    return args


def measure(row, contenders, url, passes):
    """Each contender's best figures. They take turns, so that a slow spell is shared."""
    best = {contender: {} for contender in contenders}
    for contender in contenders * passes:
        where = f"{row.name} x{row.width}, {contender.title}"
        runs = row.own_runs if contender.source else row.peer_runs
        try:
            figures = contender.measure(row.order(url, runs))
        except subprocess.SubprocessError as error:
            late = isinstance(error, subprocess.TimeoutExpired)
            sys.exit(f"{where}: {'timed out' if late else 'failed'}. See --peers and --rows.")
        print(where, *(f"{k}={v:.2f}" for k, v in figures.items()), file=sys.stderr)
        for name, value in figures.items():
            best[contender][name] = min(value, best[contender].get(name, value))
    return list(best.values())


def main(args, scratch):
    peers = [peer(name, args.environments.resolve()) for name in dict.fromkeys(args.peers)]
    earlier = [baseline(args.baseline, scratch)] if args.baseline else []
    contenders, passes = [*peers, *earlier, MASTRAD], 1 if args.quick else args.passes
    rows = [row.shrunk() if args.quick else row for row in ROWS if row.name in args.rows]
    results = []
    try:
        with model_server.running() as url:
            for row in rows:
                results.append((row, measure(row, contenders, url, passes)))
    finally:  # a failure or Ctrl-C does not lose the rows before it
        print(report(contenders, results, passes))
    if args.quick:
        print("With --quick the counts are too small for the figures to mean anything.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(arguments(), Path(folder))
