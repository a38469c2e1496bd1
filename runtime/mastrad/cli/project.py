"""`check`, `serve` and `dev`: the commands that load the whole project."""

import re
from argparse import Namespace

from mastrad.cli import logs
from mastrad.cli.terminal import harmless
from mastrad.core.errors import MastradError
from mastrad.core.home import Home
from mastrad.core.problems import Problems
from mastrad.project.discovery import discover
from mastrad.project.project import Project


def check(args: Namespace) -> int:
    return report(discover(Home.find(args.project), problems := Problems()), problems)


def report(project: Project, problems: Problems) -> int:
    for problem in sorted(problems.found, key=lambda found: found.location.file):
        print(harmless(str(problem)))
    errors = len(problems.errors)
    counts = {
        "agent": len(project.definitions.all_agents),
        "error": errors,
        "warning": len(problems.found) - errors,
    }
    print(", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()))
    return 1 if errors else 0


def serve(args: Namespace) -> int:
    from mastrad import daemon

    logs.log_to_stderr(
        logs.Plain("%(asctime)s %(message)s", "%H:%M:%S") if args.dev else logs.Json()
    )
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
