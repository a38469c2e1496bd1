"""Follows one run in a terminal: shows its events, asks for approvals, and reports how it ended."""

import shlex
import sys
import termios
from argparse import Namespace
from typing import Any, TextIO

import attrs

from mastrad.cli.terminal import DIM, RED, as_json, paint, print_error, sanitize
from mastrad.client import BlockingStream, Client
from mastrad.core.results import Approval, RunResult

WIDTH = 160
SUSPENDED = 3


class Text:
    """Shows an answer as it streams. This base shows nothing."""

    def write(self, text: str) -> None: ...

    def end(self) -> None:
        """Finishes the line, so that something else can be printed."""


@attrs.define
class PlainText(Text):
    _stream: TextIO
    _in_line: bool = False

    def write(self, text: str) -> None:
        print(sanitize(text), end="", file=self._stream, flush=True)
        self._in_line = not text.endswith("\n")

    def end(self) -> None:
        if self._in_line:
            self.write("\n")


@attrs.frozen
class Display:
    """Shows the root agent's text as it comes, and a line for each other event."""

    answer: Text

    def show(self, event: dict[str, Any]) -> None:
        depth = event["agent"].count("/")
        match event:
            case {"type": "text-delta", "text": text} if text and not depth:
                self.answer.write(text)
            case {"type": "tool-call", "tool": tool, "args": args}:
                self._note(depth, f"→ {tool} {_abbreviate(args)}")
            case {"type": "tool-output", "text": text}:
                self._note(depth, f"  {_abbreviate(text)}")
            case {"type": "tool-result", "tool": tool, "result": result, "is_error": failed}:
                mark, style = ("✗", RED) if failed else ("←", DIM)
                self._note(depth, f"{mark} {tool} {_abbreviate(result)}", style)
            case {"type": "tripwire", "processor": processor, "reason": reason}:
                self._note(depth, f"✗ {_abbreviate(processor)}: {_abbreviate(reason)}", RED)
            case {"type": "retry", "reason": reason, "model": model, "delay": delay}:
                self._note(depth, f"↻ {_abbreviate(reason)} Trying {model} in {delay:.1f} s.", RED)

    def _note(self, depth: int, line: str, style: str = DIM) -> None:
        if sys.stderr.isatty():
            self.answer.end()
            print(paint("  " * depth + line, style, sys.stderr), file=sys.stderr, flush=True)


def _abbreviate(value: object) -> str:
    text = value if isinstance(value, str) else as_json(value, indent=None)
    line = " ".join(text[: 4 * WIDTH].split())
    return line if len(line) <= WIDTH else f"{line[: WIDTH - 1]}…"


def follow(
    client: Client, stream: BlockingStream, display: Display, *, ask: bool = True
) -> RunResult:
    """Shows a run until it ends or waits. Ctrl-C cancels the run, and is then raised again."""
    run_id = None
    try:
        while True:
            try:
                for event in stream:
                    run_id = event.run_id
                    display.show(event)
            finally:
                display.answer.end()
            assert stream.result
            if not stream.result.approvals or not ask:
                return stream.result
            run_id, approval = stream.result.run_id, stream.result.approvals[0]
            stream = client.stream_call("approvals.answer", **_ask_approval(approval))
    except KeyboardInterrupt:
        if run_id:
            client.call("runs.cancel", run_id=run_id)
        raise
    except EOFError:  # nobody is there to answer
        assert stream.result
        return stream.result
    finally:
        stream.close()


def report_outcome(result: RunResult, args: Namespace) -> int:
    """Says why the run gave no whole answer, if it did not. Returns the exit code."""
    for approval in result.approvals:
        approve = command_line(args, "approvals", "approve", approval.approval_id)
        decline = command_line(args, "approvals", "decline", approval.approval_id)
        print_error(f"{describe(approval)}\n  {approve}\n  {decline} --reason TEXT")
    for waiting in (each for each in result.waiting if not each.until):
        resume = command_line(args, "workflows", "resume", result.run_id, "--step", waiting.step)
        if waiting.interrupted:
            print_error(
                f"the step {waiting.name} was cut short, and may have had its effect. Check, then "
                f"give its result or run it again:\n  {resume} JSON\n  {resume} --repeat"
            )
        else:
            payload = as_json(waiting.payload, None)
            print_error(f"the run waits for a value: {payload}\n  {resume} JSON")
    if result.status == "suspended":
        return SUSPENDED
    if result.problem:
        print_error(f"the run {result.problem}")
    return 1 if result.problem else 0


def run_params(args: Namespace) -> dict[str, Any]:
    whose = {"resource": args.resource, "operator_workspace": args.resource is None}
    return whose | {"context": dict(args.context)}


def command_line(args: Namespace, *words: str) -> str:
    """Builds a command to paste, which finds the same project and daemon as this one did."""
    locations = {"-C": args.project, "--socket": args.socket, "--state-dir": args.state_dir}
    options = [word for flag, path in locations.items() if path for word in (flag, str(path))]
    return shlex.join(["mastrad", *words, *options])


def describe(approval: Approval) -> str:
    """Describes a call with all its arguments: nobody should approve what they have not seen."""
    return sanitize(f"{approval.agent} asks to run {approval.tool} {as_json(approval.args, None)}")


def _ask_approval(approval: Approval) -> dict[str, Any]:
    """Asks on the terminal. Returns the params of `approvals.answer`."""
    print(describe(approval), file=sys.stderr)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer
    print("Approve? [y/N, or a reason to decline] ", end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError
    word = line.strip().lower()
    reason = None if word in ("y", "yes", "", "n", "no") else line.strip()
    return {"approval_id": approval.approval_id, "approve": word in ("y", "yes"), "reason": reason}
