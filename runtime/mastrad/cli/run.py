"""`run` and `approvals`: the commands that follow one run until it ends or waits."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from mastrad.cli import turn
from mastrad.cli.session import session
from mastrad.cli.terminal import as_json, claim_stdout, harmless, read_stdin
from mastrad.cli.turn import Display, PlainText
from mastrad.client import Client
from mastrad.client.remote import BlockingStream
from mastrad.core.attachments import UNKNOWN_TYPE, Attachment, too_much
from mastrad.core.convert import converter
from mastrad.core.errors import MastradError
from mastrad.core.messages import Message, Part
from mastrad.core.results import Approval, RunResult


def run(args: Namespace) -> int:
    prompt = _with_files(_read_prompt(args.prompt), args.attach)
    params = {"thread": args.thread, "resource": args.resource, "context": dict(args.context)}
    return follow_run(args, lambda client: client.stream(args.agent, prompt, **params))


def approvals(args: Namespace) -> int:
    if not args.action:
        return _list(args)
    if not args.id:
        raise MastradError("invalid_params", "name the approval. `mastrad approvals` lists them.")
    answer = {"approval_id": args.id, "approve": args.action == "approve", "reason": args.reason}

    def start(client: Client) -> BlockingStream:
        if all(each["approval_id"] != args.id for each in client.call("approvals.list")):
            raise MastradError(
                "approval_not_found",
                f"approval {args.id} is not waiting, so nothing has changed. It has been answered, "
                "or its run was cancelled. `mastrad approvals` lists those that wait.",
            )
        return client.stream_call("approvals.answer", **answer)

    return follow_run(args, start)


def _list(args: Namespace) -> int:
    with session(args, agents=False) as client:
        waiting = client.call("approvals.list")
    if args.json:
        print(as_json(waiting))
        return 0
    for each in waiting:
        approval = Approval(each["approval_id"], each["agent"], each["tool"], each["args"])
        print(f"{harmless(approval.approval_id)}  {turn.describe(approval)}")
    hint = "Answer with: mastrad approvals approve|decline ID" if waiting else "Nothing is waiting."
    print(hint, file=sys.stderr)
    return 0


def follow_run(args: Namespace, start: Callable[[Client], BlockingStream]) -> int:
    stdout = claim_stdout()
    live = stdout.isatty() and not args.json
    # A pipe gets no text until the end, since a retry cannot take it back.
    display = Display(PlainText(stdout) if live else None, sys.stderr)
    ask = turn.ask_on_terminal if sys.stdin.isatty() and sys.stderr.isatty() else None
    with session(args) as client:
        result = turn.follow(client, start(client), display, ask)
        if args.json:
            print(as_json(converter.unstructure(result)), file=stdout, flush=True)
        elif _has_answer(result, shown=live):
            answer = result.text if result.object is None or result.text == result.object else None
            text = as_json(result.object) if answer is None else answer.removesuffix("\n")
            print(harmless(text) if live else text, file=stdout, flush=True)
    return turn.report_outcome(result, args)


def _with_files(prompt: str, paths: Sequence[str] | None) -> str | list[dict[str, Any]]:
    if not paths:
        return prompt
    parts = []
    for path in paths:
        parts.append(part := Attachment(path).part)
        if part.media_type == UNKNOWN_TYPE:
            message = f"{path} is no image, PDF or UTF-8 text. Convert it to one of those."
            raise MastradError("invalid_attachment", message)
        if fault := too_much(parts):
            raise MastradError("invalid_attachment", fault)
    return [converter.unstructure(Message((*parts, Part("text", prompt))))]


def _has_answer(result: RunResult, *, shown: bool) -> bool:
    if result.status == "suspended":
        return False
    if result.model:
        return bool(result.text) and not shown
    return result.object is not None  # a workflow streams no text of its own


def _read_prompt(given: str | None) -> str:
    if given is None and sys.stdin.isatty():
        raise MastradError("invalid_params", "there is no prompt. Pass one, or pipe it in.")
    if given is None or given == "-":
        given = read_stdin()
    if not given.strip():
        raise MastradError("invalid_params", "the prompt is empty. Pass one, or pipe it in.")
    return given
