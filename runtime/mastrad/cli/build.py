"""`build`: `check`, and then a folder that runs on another machine."""

import shlex
from argparse import Namespace

from mastrad.cli.project import report
from mastrad.core.errors import MastradError
from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.build.contents import gather
from mastrad.project.build.manifest import Manifest
from mastrad.project.build.output import write
from mastrad.project.discovery import discover


def build(args: Namespace) -> int:
    out, home, problems = args.out.resolve(), Home.find(args.project), Problems()
    if out.exists() and not out.is_dir():
        raise MastradError("invalid_params", f"{out} is a file. Give --out a folder.")
    project = discover(home, problems)
    contents = None if problems.errors else gather(home, problems)
    if report(project, problems) or not contents:
        return 1
    write(contents, Manifest.of(project.definitions, contents), out)
    print(f"Wrote {len(contents.files)} files. Run them: mastrad serve -C {shlex.quote(str(out))}")
    return 0
