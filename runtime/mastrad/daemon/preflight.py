"""Loads the project in a child process, to check it before the daemon restarts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import attrs
import trio

from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery.loader import Loader


@attrs.frozen
class Preflight:
    errors: list[str]
    agents: list[str] | None = None
    """The ids that `dev` would serve in spite of the errors, if it could serve at all."""


async def run_preflight(root: Path, environment: dict[str, str], seconds: float) -> Preflight:
    with trio.move_on_after(seconds):
        child = await trio.run_process(
            [sys.executable, "-P", "-c", f"from {__name__} import main; main()"],
            cwd=root,
            env=environment,
            capture_stdout=True,
            stderr=subprocess.DEVNULL,
            check=False,
        )
        if child.returncode or not child.stdout:
            return Preflight([f"loading the project ends Python, with status {child.returncode}"])
        return Preflight(*json.loads(child.stdout))
    return Preflight([f"the project did not load within {seconds:g} s"])


def main() -> None:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    loader = Loader(Home(Path.cwd()), guarded=True)
    loader.as_written(problems := Problems())
    project = loader.last_good()
    agents = list(project.definitions.roots) if project else None
    print(json.dumps([list(map(str, problems.errors)), agents]), file=report, flush=True)
    os._exit(0)  # the project may have started threads
