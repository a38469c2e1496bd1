"""One turn in a terminal: a run shown as it goes, through the approvals that it asks for."""

import shlex
import sys
import termios
from argparse import Namespace
from collections.abc import Callable

from mastrad.cli.display import Display
from mastrad.cli.terminal import as_json, complain, harmless
from mastrad.client import Client
from mastrad.client.blocking import BlockingStream
from mastrad.core.results import Approval, RunResult

SUSPENDED = 3

Ask = Callable[[str], str]


def follow(client: Client, stream: BlockingStream, display: Display, ask: Ask | None) -> RunResult:
    """Ctrl-C cancels the run, and is then raised again."""
    run_id = None
    try:
        while True:
            try:
                for event in stream:
                    run_id = event.run_id
                    display.show(event)
            finally:
                display.end_text()
            assert stream.result
            if not stream.result.approvals or not ask:
                return stream.result
            run_id, approval = stream.result.run_id, stream.result.approvals[0]
            approve, reason = _decide(approval, ask)
            stream = client.stream_call(
                "approvals.answer", approval_id=approval.approval_id, approve=approve, reason=reason
            )
    except KeyboardInterrupt:
        if run_id:
            client.call("runs.cancel", run_id=run_id)
        raise
    except EOFError:  # nobody is there to answer
        assert stream.result
        return stream.result
    finally:
        stream.close()


def conclude(result: RunResult, args: Namespace) -> int:
    """Says why the run gave no whole answer, if it did not. Returns the exit code."""
    for approval in result.approvals:
        id = approval.approval_id
        complain(
            f"{describe(approval)}\n"
            f"  {command_line(args, 'approvals', 'approve', id)}\n"
            f"  {command_line(args, 'approvals', 'decline', id)} --reason TEXT"
        )
    for waiting in (each for each in result.waiting if not each.until):
        resume = command_line(args, "workflows", "resume", result.run_id, "--step", waiting.step)
        if waiting.interrupted:
            complain(
                f"the step {waiting.name} was cut short, and may have had its effect. Check, then "
                f"give its result or run it again:\n  {resume} JSON\n  {resume} --repeat"
            )
        else:
            payload = as_json(waiting.payload, None)
            complain(f"the run waits for a value: {payload}\n  {resume} JSON")
    if result.status == "suspended":
        return SUSPENDED
    if result.trouble:
        complain(f"the run {result.trouble}")
    return 1 if result.trouble else 0


def command_line(args: Namespace, *words: str) -> str:
    """A command to paste, which finds the same project and daemon as this one did."""
    places = {"-C": args.project, "--socket": args.socket, "--state-dir": args.state_dir}
    options = [word for flag, path in places.items() if path for word in (flag, str(path))]
    return shlex.join(["mastrad", *words, *options])


def describe(approval: Approval) -> str:
    """With all of the arguments: nobody should approve what they have not seen."""
    return harmless(f"{approval.agent} asks to run {approval.tool} {as_json(approval.args, None)}")


def ask_on_terminal(question: str) -> str:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer
    print(question, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line


def _decide(approval: Approval, ask: Ask) -> tuple[bool, str | None]:
    print(describe(approval), file=sys.stderr)
    said = ask("Approve? [y/N, or a reason to decline] ").strip()
    if said.lower() in ("y", "yes"):
        return True, None
    return False, None if said.lower() in ("", "n", "no") else said
