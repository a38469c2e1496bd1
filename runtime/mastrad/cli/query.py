"""`runs`, `trace`, `scores`, `status` and `call`: the commands that print one method's answer."""

import collections
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from mastrad.cli.session import show
from mastrad.cli.terminal import Row, as_json, cell, local_time, print_table, read_json, sanitize
from mastrad.client import Client
from mastrad.core.errors import MastradError


def runs(args: Namespace) -> int:
    only = {"agent": args.agent, "status": args.status}
    return show(args, _print_runs, "runs.list", **only, limit=args.limit)


def trace(args: Namespace) -> int:
    return show(args, _print_trace, "runs.trace", run_id=args.run)


def scores(args: Namespace) -> int:
    only = {"run_id": args.run, "agent": args.agent, "scorer": args.scorer}
    return show(args, _print_scores, "scores.list", **only, limit=args.limit)


def _print_runs(runs: list[dict[str, Any]]) -> None:
    rows: list[Row] = [("RUN", "AGENT", "STARTED", "TIME", "IN", "OUT", "STATUS")]
    for run in runs:
        names = cell(run["run_id"], limit=None), cell(run["agent"])
        facts = _summary_cells(run, run["finished_at"])
        rows.append((*names, local_time(run["started_at"]), *facts))
    print_table(rows if runs else [("No runs.",)], left=3)


def _print_scores(scores: list[dict[str, Any]]) -> None:
    rows: list[Row] = [("RUN", "AGENT", "SCORER", "SCORE", "REASON")]
    for score in scores:
        names = (cell(score[key], limit=None) for key in ("run_id", "agent", "scorer"))
        value = "error" if score["error"] else f"{score['score']:.2f}"
        rows.append((*names, value, cell(score["error"] or score["reason"] or "")))
    print_table(rows if scores else [("No scores.",)], left=3)


def _print_trace(trace: dict[str, Any]) -> None:
    spans, children = trace["spans"], collections.defaultdict(list)
    for span in spans:
        children[span["parent"]].append(span)

    def rows(span: dict[str, Any], branch: str, indent: str) -> Iterator[Row]:
        label = branch + cell(f"{span['kind']} {span['name']}")
        start = _duration(span["started_at"] - spans[0]["started_at"])
        yield label, start, *_summary_cells(span, span["ended_at"])
        below = children[span["id"]]
        for child in below:
            fork, rest = ("└─ ", "   ") if child is below[-1] else ("├─ ", "│  ")
            yield from rows(child, indent + fork, indent + rest)

    head = "SPAN", "START", "TIME", "IN", "OUT", "STATUS"
    print_table([head, *(row for root in children[None] for row in rows(root, "", ""))], left=1)


def _summary_cells(work: dict[str, Any], ended_at: float | None) -> Row:
    """Formats the time, the tokens in and out, and the outcome of a run or a span."""
    took = _duration(ended_at - work["started_at"]) if ended_at else ""
    tokens = (work["usage"][key] for key in ("input_tokens", "output_tokens"))
    outcome = work["status"]
    if work["error"]:
        outcome += f": {work['error']['message']}"
    elif work["finish_reason"] not in (None, "stop", "tool_call"):
        outcome += f": {work['finish_reason']}"
    return took, *(f"{count:,}" if count else "" for count in tokens), cell(outcome)


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def status(args: Namespace) -> int:
    with Client(args.project, socket=args.socket) as client:
        tree = client.call("daemon.status")
    if args.json:
        print(as_json(tree))
        return 0
    print(f"supervisor  {tree['state']}  pid={tree['pid']} runs={tree['runs']}")
    actors = tree["children"]
    width = max(len(actor["name"]) for actor in actors)
    for actor in actors:
        branch, indent = ("└─", "  ") if actor is actors[-1] else ("├─", "│ ")
        name, state, error = actor.pop("name"), actor.pop("state"), actor.pop("error")
        failed_at = actor.pop("failed_at")
        facts = " ".join(f"{key}={value}" for key, value in actor.items() if value)
        print(sanitize(f"{branch} {name:{width}}  {state}  {facts}".rstrip()))
        if error:
            when = f" at {local_time(failed_at)}" if failed_at else ""
            print(sanitize(f"{indent}   failed{when}: {error}"))
    for line in (*(f"not ready: {reason}" for reason in tree["not_ready"]), *tree["problems"]):
        print(sanitize(line))
    return 0


def call(args: Namespace) -> int:
    hint = """The params must be one JSON object, such as '{"agent": "weather"}'."""
    if not isinstance(params := read_json(args.params, "the argument", hint), dict):
        raise MastradError("invalid_params", hint)
    with Client(args.project, socket=args.socket) as client:
        try:
            print(as_json(client.call(args.method, **params)))
        except MastradError as error:
            raise MastradError(error.code, f"{error.code}: {error.message}") from None
    return 0
