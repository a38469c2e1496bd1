"""Follows one run in a terminal: shows its events, asks for approvals, and reports how it ended."""

import shlex
import sys
import termios
from argparse import Namespace
from collections.abc import Callable
from typing import Any, Protocol, TextIO

import attrs

from mastrad.cli.terminal import DIM, RED, as_json, complain, harmless, paint
from mastrad.client import Client
from mastrad.client.remote import BlockingStream
from mastrad.core.results import Approval, RunResult

WIDTH = 160

SUSPENDED = 3

Ask = Callable[[str], str]


class Text(Protocol):
    def write(self, text: str) -> None: ...

    def end(self) -> None:
        """Finishes the line, so that something else can be printed."""


@attrs.define
class PlainText:
    _stream: TextIO
    _in_line: bool = False

    def write(self, text: str) -> None:
        print(harmless(text), end="", file=self._stream, flush=True)
        self._in_line = not text.endswith("\n")

    def end(self) -> None:
        if self._in_line:
            self.write("\n")


@attrs.frozen
class Display:
    """Shows the root agent's text as it comes, and a line for each other event."""

    answer: Text | None
    notes: TextIO

    def show(self, event: dict[str, Any]) -> None:
        depth = event["agent"].count("/")
        match event:
            case {"type": "text-delta", "text": text} if self.answer and text and not depth:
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

    def end_text(self) -> None:
        if self.answer:
            self.answer.end()

    def _note(self, depth: int, line: str, style: str = DIM) -> None:
        if self.notes.isatty():
            self.end_text()
            print(paint("  " * depth + line, style, self.notes), file=self.notes, flush=True)


def _abbreviate(value: object) -> str:
    text = value if isinstance(value, str) else as_json(value, indent=None)
    line = " ".join(text[: 4 * WIDTH].split())
    return line if len(line) <= WIDTH else f"{line[: WIDTH - 1]}…"


def follow(client: Client, stream: BlockingStream, display: Display, ask: Ask | None) -> RunResult:
    """Shows a run until it ends or waits. Ctrl-C cancels the run, and is then raised again."""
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
            approve, reason = _ask_approval(approval, ask)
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


def report_outcome(result: RunResult, args: Namespace) -> int:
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
    """Builds a command to paste, which finds the same project and daemon as this one did."""
    locations = {"-C": args.project, "--socket": args.socket, "--state-dir": args.state_dir}
    options = [word for flag, path in locations.items() if path for word in (flag, str(path))]
    return shlex.join(["mastrad", *words, *options])


def describe(approval: Approval) -> str:
    """Describes a call with all its arguments: nobody should approve what they have not seen."""
    return harmless(f"{approval.agent} asks to run {approval.tool} {as_json(approval.args, None)}")


def ask_on_terminal(question: str) -> str:
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer
    print(question, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line


def _ask_approval(approval: Approval, ask: Ask) -> tuple[bool, str | None]:
    print(describe(approval), file=sys.stderr)
    answer = ask("Approve? [y/N, or a reason to decline] ").strip()
    if answer.lower() in ("y", "yes"):
        return True, None
    return False, None if answer.lower() in ("", "n", "no") else answer
