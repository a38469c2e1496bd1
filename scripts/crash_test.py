"""Kills either of two busy processes on one database, many times.

Run from the repository's root: .venv/bin/python -m scripts.crash_test [KILLS] [SEED]
"""

import sys

from scripts.bench import workbench
from tests.support.crashes import ordeal

if __name__ == "__main__":
    kills, seed = [*map(int, sys.argv[1:]), *(200, 0)[len(sys.argv) - 1 :]]
    with workbench() as (project, provider):
        print(ordeal(project, provider, seed, kills))
