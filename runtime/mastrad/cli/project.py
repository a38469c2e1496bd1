"""`check`, `build`, `serve` and `dev`: the commands that load the whole project."""

import re
import shlex
from argparse import Namespace

from mastrad.cli import logs
from mastrad.cli.terminal import sanitize
from mastrad.core.errors import MastradError
from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery import discover
from mastrad.project.project import Project


def check(args: Namespace) -> int:
    return _report(discover(Home.find(args.project), problems := Problems()), problems)


def _report(project: Project, problems: Problems) -> int:
    for problem in sorted(problems.found, key=lambda found: found.location.file):
        print(sanitize(str(problem)))
    agents, errors = len(project.definitions.all_agents), len(problems.errors)
    counts = {"agent": agents, "error": errors, "warning": len(problems.found) - errors}
    print(", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()))
    return 1 if errors else 0


def serve(args: Namespace) -> int:
    from mastrad import daemon

    formatter = logs.Plain("%(asctime)s %(message)s", "%H:%M:%S") if args.dev else logs.Json()
    logs.log_to_stderr(formatter)
    daemon.serve(Home.find(args.project), args.socket, _address(args.http), dev=args.dev)
    return 0


def _address(text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})", text, re.ASCII)
    if not found or int(found[3]) > 65535:
        message = f"--http takes HOST:PORT, such as 127.0.0.1:4111, not {text!r}."
        raise MastradError("invalid_params", message)
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def build(args: Namespace) -> int:
    from mastrad.project.build import Manifest, gather, write

    out, home, problems = args.out.resolve(), Home.find(args.project), Problems()
    if out.exists() and not out.is_dir():
        raise MastradError("invalid_params", f"{out} is a file. Give --out a folder.")
    project = discover(home, problems)
    contents = None if problems.errors else gather(home, problems)
    if _report(project, problems) or not contents:
        return 1
    write(contents, Manifest.of(project.definitions, contents), out)
    print(f"Wrote {len(contents.files)} files. Run them: mastrad serve -C {shlex.quote(str(out))}")
    return 0
