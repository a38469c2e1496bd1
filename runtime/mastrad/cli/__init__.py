"""The command line. A command's module is imported only when that command runs."""

import argparse
import functools
import gc
import importlib
import io
import os
import sys
import threading
from pathlib import Path

from mastrad.core import __version__

INTERRUPTED = 130


def main() -> int:
    status = _run_command(_parse(sys.argv[1:]))
    from mastrad.core.context import USER_THREAD  # late, as below, so that --help is instant

    if any(thread.name == USER_THREAD for thread in threading.enumerate()):
        os._exit(status)  # a normal exit would wait for any thread pool that the tool is stuck in
    return status


def _run_command(args: argparse.Namespace) -> int:
    from mastrad.core.errors import MastradError, describe, leaves, require_extra
    from mastrad.core.home import STATE_VARIABLE

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if args.state_dir:
        os.environ[STATE_VARIABLE] = str(args.state_dir.absolute())
    module, _, function = args.command.partition(":")
    try:
        if module == "mcp":
            require_extra("mcp", "mcp", "`mastrad mcp`")
        status: int = getattr(_import_without_gc(f"mastrad.cli.{module}"), function)(args)
        sys.stdout.flush()
    except BaseException as error:
        cause = next(leaves(error))
        if isinstance(cause, KeyboardInterrupt):
            return INTERRUPTED
        if isinstance(cause, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit fails again
            return 1
        if not isinstance(cause, MastradError | OSError):
            raise
        from mastrad.cli.terminal import print_error

        print_error(describe(cause))
        return 1
    return status


def _import_without_gc(name: str) -> object:
    """Imports a module with the collector off: imports make many objects and little garbage."""
    gc.disable()
    module = importlib.import_module(name)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return module


def _parse(words: list[str]) -> argparse.Namespace:
    about = "Runs a folder of LLM agents as a supervised service."
    parser = argparse.ArgumentParser(prog="mastrad", description=about)
    parser.add_argument("--version", action="version", version=f"mastrad {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, target: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(command=target)
        add_path = functools.partial(sub.add_argument, type=Path)
        add_path("-C", dest="project", metavar="DIR", help="the project (default: nearest)")
        add_path("--socket", metavar="PATH", help="the daemon's socket")
        add_path("--state-dir", metavar="DIR", help="the database's folder (default: .mastra)")
        return sub

    init = command("init", "init:init", "start a new project")
    init.add_argument("folder", nargs="?", type=Path, help="where (default: here)")
    command("check", "project:check", "report every error and warning in the project")
    serve = command("serve", "project:serve", "run the daemon, in the foreground")
    dev = command("dev", "project:serve", "run the daemon, restarting what changes")
    for daemon in serve, dev:
        daemon.set_defaults(dev=daemon is dev)
        daemon.add_argument("--http", metavar="HOST:PORT", help="serve HTTP and Studio there")
    run = command("run", "run:run", "run an agent once, through the daemon if one is up")
    chat = command("chat", "chat:chat", "talk with an agent in the terminal")
    flows = command("workflows", "run:workflows", "list workflows, run one, or resume a run")
    flows.add_argument("action", nargs="?", choices=("list", "run", "resume"), default="list")
    flows.add_argument("name", nargs="?", help="the workflow to run, or the run to resume")
    flows.add_argument("value", nargs="?", help="its input or its value, as JSON; - for stdin")
    flows.add_argument("--step", help="the step to resume, if several wait")
    flows.add_argument("--repeat", action="store_true", help="run a step again that was cut short")
    for runner in run, chat:
        runner.add_argument("agent")
        runner.add_argument("--thread", help="the conversation to go on with")
    mcp = command("mcp", "mcp:serve", "serve the agents to an MCP client, on stdio")
    for runner in run, chat, flows, mcp:
        runner.add_argument("--resource", help="the end user")
        about = "an entry of the run's context; repeat it for more"
        runner.add_argument(
            "--context", metavar="KEY=VALUE", type=_pair, action="append", default=[], help=about
        )
    run.add_argument("prompt", nargs="?", help="read from stdin if absent or -")
    about = "an image, PDF or text; may be repeated"
    run.add_argument("--attach", metavar="FILE", action="append", help=about)
    approvals = command("approvals", "run:approvals", "list the calls that wait, or answer one")
    approvals.add_argument("action", nargs="?", choices=("approve", "decline"))
    approvals.add_argument("id", nargs="?")
    approvals.add_argument("--reason", help="what the model is told of a decline")
    build = command("build", "project:build", "check, then write a folder that runs elsewhere")
    build.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write it")
    runs = command("runs", "query:runs", "list runs, newest first")
    runs.add_argument("--status", help="only those with this status, such as failed")
    trace = command("trace", "query:trace", "draw a run as a tree, with times and tokens")
    trace.add_argument("run", help="a run's id, from `mastrad runs`")
    scores = command("scores", "query:scores", "list scores, newest first")
    scores.add_argument("--run", help="only this run's")
    scores.add_argument("--scorer", help="only this scorer's")
    for listing in runs, scores:
        listing.add_argument("--agent", help="only this agent's")
        listing.add_argument("--limit", type=int, default=20, help="how many (default: 20)")
    evals = command("eval", "eval:evaluate", "run a file of cases, and score the answers")
    evals.add_argument("agent")
    evals.add_argument("cases", type=Path, help="a JSON Lines or CSV file")
    evals.add_argument("--min-score", type=float, help="exit 1 if a scorer's mean is under this")
    evals.add_argument("--concurrency", type=int, default=8, help="cases at once (default: 8)")
    status = command("status", "query:status", "show the daemon's supervision tree")
    for printer in run, flows, approvals, runs, trace, scores, evals, status:
        printer.add_argument("--json", action="store_true", help="print the whole result as JSON")
    backup = command("backup", "backup:backup", "save the database and the workspaces' files")
    restore = command("restore", "backup:restore", "replace them with those of a backup")
    for archiver in backup, restore:
        archiver.add_argument("file", type=Path, help="the archive, a .tar.gz")
    call = command("call", "query:call", "call any method of the daemon")
    call.add_argument("method")
    call.add_argument("params", nargs="?", default="{}", help="a JSON object, or - for stdin")
    if words and words[0] in commands.choices:  # lets an option stand before an optional word
        return commands.choices[words[0]].parse_intermixed_args(words[1:])
    return parser.parse_args(words)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE")
    return key, value
