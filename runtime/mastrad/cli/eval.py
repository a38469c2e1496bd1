"""`eval`: runs a file of cases, scores the answers, and says whether they pass."""

import functools
import statistics
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

import trio
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mastrad.cli.cases import Case, read_cases
from mastrad.cli.session import session
from mastrad.cli.terminal import Row, as_json, cell, claim_stdout, print_error, print_table
from mastrad.client import AsyncClient
from mastrad.core.convert import load
from mastrad.core.errors import MastradError
from mastrad.core.results import RunResult

MAX_CONCURRENCY = 256

Outcome = dict[str, Any]
Means = dict[str, float | None]

# These are no fault of one case, so the others would only repeat them.
_FATAL = ("agent_not_found", "no_scorers", "no_daemon", "shutting_down")


def evaluate(args: Namespace) -> int:
    if args.min_score is not None and not 0 <= args.min_score <= 1:
        raise MastradError("invalid_params", "--min-score must be from 0 to 1.")
    if not 1 <= args.concurrency <= MAX_CONCURRENCY:
        raise MastradError("invalid_params", f"--concurrency must be from 1 to {MAX_CONCURRENCY}.")
    cases, stdout = read_cases(args.cases), claim_stdout()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty())
    with session(args) as client, bar:
        advance = functools.partial(bar.advance, bar.add_task("Cases", total=len(cases)))
        outcomes = trio.run(_run_all, client.as_async(), args, cases, advance)

    means = _means(outcomes)
    faults = list(_failures(outcomes, means, args.min_score))
    if args.json:
        report = {"passed": not faults, "faults": faults, "means": means, "cases": outcomes}
        print(as_json(report), file=stdout)
    else:
        _print_report(outcomes, means, stdout)
    stdout.flush()
    for fault in faults:
        print_error(fault)
    return 1 if faults else 0


async def _run_all(
    client: AsyncClient, args: Namespace, cases: Sequence[Case], advance: Callable[[], None]
) -> list[Outcome]:
    waiting, outcomes = iter(cases), {}

    async def work() -> None:
        for case in waiting:
            outcomes[case.line] = await _run_case(client, args.agent, case)
            advance()

    async with client, trio.open_nursery() as nursery:
        for _ in range(args.concurrency):
            nursery.start_soon(work)
    return [outcomes[case.line] for case in cases]


async def _run_case(client: AsyncClient, agent: str, case: Case) -> Outcome:
    given = {name: case.params.get(name) for name in ("input", "expected")}
    outcome = {"line": case.line, "id": case.id, **given}
    params = {"operator_workspace": case.params.get("resource") is None, **case.params}
    try:
        answer = await client.call("scores.evaluate", agent=agent, **params)
    except MastradError as error:
        if error.code in _FATAL:
            raise
        return outcome | {"error": error.message, "result": None, "scores": []}
    result = load(RunResult, answer["result"])
    problem = "needed an approval" if result.approvals else result.problem
    problem = problem or (None if answer["scores"] else "was not scored")
    return outcome | {"error": problem and f"the run {problem}", **answer}


def _means(outcomes: Sequence[Outcome]) -> Means:
    """Averages each scorer's scores, rounded so that the mean of 0.1 and 0.7 is not under 0.4."""
    values: dict[str, list[float]] = {}
    for score in (score for outcome in outcomes for score in outcome["scores"]):
        values.setdefault(score["scorer"], []).extend([] if score["error"] else [score["score"]])
    return {key: round(statistics.fmean(each), 9) if each else None for key, each in values.items()}


def _failures(outcomes: Sequence[Outcome], means: Means, minimum: float | None) -> Iterator[str]:
    of_all = f"of {len(outcomes)} case{'s' * (len(outcomes) > 1)}"
    if failed := [each["error"] for each in outcomes if each["error"]]:
        yield f"{len(failed)} {of_all} gave no whole answer. The first: {failed[0]}"
    scores = [score for outcome in outcomes for score in outcome["scores"]]
    for key, mean in means.items():
        if failed := [each["error"] for each in scores if each["scorer"] == key and each["error"]]:
            yield f"scorer {key!r} failed on {len(failed)} {of_all}. The first: {failed[0]}"
        if minimum is not None and mean is not None and mean < minimum:
            yield f"scorer {key!r} has a mean of {mean:g}, which is under {minimum:g}."


def _print_report(outcomes: Sequence[Outcome], means: Means, file: TextIO) -> None:
    head = "LINE", "CASE", *map(cell, means), "NOTE"
    foot = "", "mean", *("-" if mean is None else f"{mean:.2f}" for mean in means.values()), ""
    print_table([head, *(_row(each, list(means)) for each in outcomes), foot], left=2, file=file)


def _row(outcome: Outcome, keys: Sequence[str]) -> Row:
    """Builds a case's row. Its note is the error, or else the reason for its lowest score."""
    scores = outcome["scores"]
    shown = {s["scorer"]: "error" if s["error"] else f"{s['score']:.2f}" for s in scores}
    ranked = sorted(scores, key=lambda score: -1 if score["error"] else score["score"])
    notes = (
        f"{score['scorer']}: {reason}"
        for score in ranked
        if score["score"] != 1 and (reason := score["error"] or score["reason"])
    )
    name = outcome["id"] or outcome["input"]
    label = cell(name if isinstance(name, str) else as_json(name, None), 40)
    note = cell(outcome["error"] or next(notes, ""))
    return str(outcome["line"]), label, *(shown.get(key, "-") for key in keys), note
