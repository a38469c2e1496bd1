"""`run`, `approvals` and `workflows`: the commands that follow one run until it ends or waits."""

import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

from mastrad.cli import turn
from mastrad.cli.session import session, show
from mastrad.cli.terminal import as_json, claim_stdout, read_json, read_stdin, sanitize
from mastrad.cli.turn import Display, PlainText, Text
from mastrad.client import BlockingStream, Client
from mastrad.core.attachments import UNKNOWN_TYPE, Attachment, too_much
from mastrad.core.convert import converter
from mastrad.core.errors import MastradError
from mastrad.core.messages import Message, Part
from mastrad.core.results import Approval, RunResult


def run(args: Namespace) -> int:
    prompt = _with_files(_read_prompt(args.prompt), args.attach)
    params = turn.run_params(args) | {"thread": args.thread}
    return _follow(args, lambda client: client.stream(args.agent, prompt, **params))


def approvals(args: Namespace) -> int:
    if not args.action:
        return show(args, _print_approvals, "approvals.list")
    if not args.id:
        raise MastradError("invalid_params", "name the approval. `mastrad approvals` lists them.")
    answer = {"approval_id": args.id, "approve": args.action == "approve", "reason": args.reason}

    def start(client: Client) -> BlockingStream:
        if all(each["approval_id"] != args.id for each in client.call("approvals.list")):
            fault = f"approval {args.id} is not waiting, so nothing has changed."
            cause = "It has been answered, or its run was cancelled."
            fix = "`mastrad approvals` lists those that wait."
            raise MastradError("approval_not_found", f"{fault} {cause} {fix}")
        return client.stream_call("approvals.answer", **answer)

    return _follow(args, start)


def _print_approvals(waiting: list[dict[str, Any]]) -> None:
    for each in waiting:
        approval = Approval(each["approval_id"], each["agent"], each["tool"], each["args"])
        print(f"{sanitize(approval.approval_id)}  {turn.describe(approval)}")
    hint = "Answer with: mastrad approvals approve|decline ID" if waiting else "Nothing is waiting."
    print(hint, file=sys.stderr)


def _follow(args: Namespace, start: Callable[[Client], BlockingStream]) -> int:
    stdout = claim_stdout()
    live = stdout.isatty() and not args.json
    # A pipe gets no text until the end, since a retry cannot take it back.
    display = Display(PlainText(stdout) if live else Text())
    ask = sys.stdin.isatty() and sys.stderr.isatty()
    with session(args) as client:
        result = turn.follow(client, start(client), display, ask=ask)
        if args.json:
            print(as_json(converter.unstructure(result)), file=stdout, flush=True)
        elif _has_answer(result, shown=live):
            answer = result.text if result.object is None or result.text == result.object else None
            text = as_json(result.object) if answer is None else answer.removesuffix("\n")
            print(sanitize(text) if live else text, file=stdout, flush=True)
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


def workflows(args: Namespace) -> int:
    if args.action == "list":
        return show(args, _print_workflows, "workflows.list", agents=True)
    if not args.name:
        what = "workflow" if args.action == "run" else "run"
        raise MastradError("invalid_params", f"name the {what} to {args.action}.")
    if args.repeat and (args.action == "run" or args.value is not None):
        raise MastradError("invalid_params", "--repeat goes with `resume`, in place of a value.")
    hint = """Text needs quotes of its own: '"text"'."""
    value = None if args.value is None else read_json(args.value, "the value", hint)
    if args.action == "run":
        params = {"workflow": args.name, "input": value, **turn.run_params(args)}
    else:
        params = {"run_id": args.name, "step": args.step, "repeat": args.repeat}
        params |= {} if args.value is None else {"value": value}
    return _follow(args, lambda client: client.stream_call(f"workflows.{args.action}", **params))


def _print_workflows(found: list[dict[str, Any]]) -> None:
    lines = "\n".join(f"{each['id']}  {each['description'].splitlines()[0]}" for each in found)
    hint = "No workflows. Add workflows/<name>.py, with `async def <name>(ctx, input)`."
    print(sanitize(lines or hint))
