"""`runs`, `trace` and `scores`: the commands that read what has been stored."""

import collections
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from mastrad.cli.session import session
from mastrad.cli.terminal import Row, as_json, cell, local_time, print_table


def runs(args: Namespace) -> int:
    found = _call(args, "runs.list", agent=args.agent, status=args.status, limit=args.limit)
    if args.json:
        print(as_json(found))
    elif found:
        head = "RUN", "AGENT", "STARTED", "TIME", "IN", "OUT", "STATUS"
        print_table([head, *map(_run_row, found)], left=3)
    else:
        print("No runs.")
    return 0


def trace(args: Namespace) -> int:
    found = _call(args, "runs.trace", run_id=args.run)
    if args.json:
        print(as_json(found))
    else:
        head = "SPAN", "START", "TIME", "IN", "OUT", "STATUS"
        print_table([head, *_tree_rows(found["spans"])], left=1)
    return 0


def scores(args: Namespace) -> int:
    only = {"run_id": args.run, "agent": args.agent, "scorer": args.scorer}
    found = _call(args, "scores.list", **only, limit=args.limit)
    if args.json:
        print(as_json(found))
    elif found:
        print_table([("RUN", "AGENT", "SCORER", "SCORE", "REASON"), *map(_score_row, found)], 3)
    else:
        print("No scores.")
    return 0


def _call(args: Namespace, method: str, **params: Any) -> Any:
    with session(args, agents=False) as client:
        return client.call(method, **params)


def _run_row(run: dict[str, Any]) -> Row:
    started = local_time(run["started_at"])
    facts = _summary_cells(run, run["finished_at"])
    return cell(run["run_id"], limit=None), cell(run["agent"]), started, *facts


def _score_row(score: dict[str, Any]) -> Row:
    names = (cell(score[key], limit=None) for key in ("run_id", "agent", "scorer"))
    if score["error"]:
        return *names, "error", cell(score["error"])
    return *names, f"{score['score']:.2f}", cell(score["reason"] or "")


def _tree_rows(spans: list[dict[str, Any]]) -> Iterator[Row]:
    children = collections.defaultdict(list)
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

    for root in children[None]:
        yield from rows(root, "", "")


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
