"""Checks an agent's scorers, and runs one on one answer."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import attrs
import trio

from mastrad.core.context import RunContext
from mastrad.core.convert import Invalid, parse_json
from mastrad.core.errors import MastradError, suggest
from mastrad.core.messages import AnyMessage, Message, Reply, ToolResult
from mastrad.core.problems import ConfigError, Location, Problems, signature_of
from mastrad.core.results import RunResult
from mastrad.models.catalog import Models
from mastrad.models.judge import CheckJudge, Judge
from mastrad.scorers.definition import Function, Scorer
from mastrad.tools.definition import location_of
from mastrad.tools.invoke import invoke
from mastrad.tools.threads import ThreadPool

PARAMETERS = ("input", "output", "expected", "calls", "result", "ctx")
_TASK = (
    "You grade an assistant's answer by these criteria:\n\n{}\n\n"
    "You are given the assistant's `input`, its tool `calls` and its `output`, and perhaps an "
    "answer that was `expected`. Give a `reason` in one or two sentences, and then a `score`, "
    "from 0 if the output fails the criteria to 1 if it meets them in full."
)


@attrs.frozen
class ScorerSpec:
    key: str
    definition: Scorer
    parameters: tuple[str, ...] = ()
    needs_expected: bool = False
    judge: Judge | None = None


def check_scorers(
    given: Mapping[Any, Any] | None, location: Location, check_judge: CheckJudge, problems: Problems
) -> tuple[ScorerSpec, ...]:
    if given is None or not all(isinstance(key, str) and key.isprintable() for key in given):
        message = "`scorers` is neither a mapping nor a list of functions with different names"
        problems.error(location, message, fix='Write it as {"key": scorer}.')
        return ()
    checked = []
    for key, value in given.items():
        with problems.collect():
            if not callable(value):
                fix = 'Make it a function, or scorer(judge="what a good answer is").'
                message = f"scorer {key!r} is a {type(value).__name__}"
                raise ConfigError(location, message, fix=fix)
            scorer = value if isinstance(value, Scorer) else Scorer(value)
            if scorer.function:
                asked = _parameters(scorer.function, location_of(scorer.function, location))
                checked.append(ScorerSpec(key, scorer, (*asked,), asked.get("expected", False)))
            else:
                judge = check_judge(scorer.model, scorer.location or location)
                checked.append(ScorerSpec(key, scorer, judge=judge))
    return tuple(checked)


def _parameters(function: Function, location: Location) -> Mapping[str, bool]:
    """Finds the parameters that we fill, and whether each is required."""
    try:
        parameters = signature_of(function).parameters.values()
    except ValueError:
        message = "a built-in function cannot be a scorer"
        raise ConfigError(location, message, fix="Call it from a function of your own.") from None
    asked = {}
    for each in parameters:
        required = each.default is each.empty
        if each.name in PARAMETERS and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            asked[each.name] = required
        elif required:
            message = f"a scorer's parameters are filled by name, and nothing fills `{each.name}`"
            raise ConfigError(
                location, message, fix=suggest(each.name, set(PARAMETERS) - {each.name})
            )
    return asked


@attrs.frozen
class Verdict:
    reason: str
    score: float

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.score <= 1:
            raise MastradError("invalid_score", f"a score is from 0 to 1, and not {self.score:g}.")


@attrs.frozen
class ScoredAnswer:
    """What is kept of a job until it has been scored."""

    path: str
    messages: Sequence[AnyMessage]
    result: RunResult
    context: RunContext
    expected: Any = None

    def argument(self, name: str) -> Any:
        """Returns a copy, since other scorers and a parent job may hold the same values."""
        match name:
            case "input":
                return self._input()
            case "output":
                return self.result.text
            case "calls":
                return self._calls()
            case "ctx":
                return attrs.evolve(self.context, context=copy.deepcopy(self.context.context))
        return copy.deepcopy(getattr(self, name))

    def _input(self) -> str:
        texts = []
        for message in self.messages:
            if not isinstance(message, Message):
                break
            texts.append(message.text)
        return "\n\n".join(texts)

    def _calls(self) -> list[dict[str, Any]]:
        ends = {each.call_id: each for each in self.messages if isinstance(each, ToolResult)}
        return [
            {
                "tool": call.tool,
                "args": _arguments(call.arguments),
                "result": copy.deepcopy(end.result),
                "is_error": end.is_error,
            }
            for reply in self.messages
            if isinstance(reply, Reply)
            for call in reply.calls
            if (end := ends.get(call.id))
        ]


async def run_scorer(
    scorer: ScorerSpec, answer: ScoredAnswer, models: Models, threads: ThreadPool
) -> Verdict:
    definition = scorer.definition
    if scorer.needs_expected and answer.expected is None:
        raise MastradError("invalid_case", "it needs `expected`, which this case does not have.")
    with trio.move_on_after(definition.timeout):
        if definition.function:
            keywords = {name: answer.argument(name) for name in _given(scorer.parameters, answer)}
            return _read(await invoke(functools.partial(definition.function, **keywords), threads))
        assert scorer.judge
        shown = _given(("input", "calls", "output", "expected"), answer)
        evidence = {name: answer.argument(name) for name in shown}
        return await scorer.judge.ask(models, _TASK.format(definition.judge), evidence, Verdict)
    message = f"it timed out after {definition.timeout:g} s. Raise its `timeout`."
    raise MastradError("timeout", message)


def _given(names: Sequence[str], answer: ScoredAnswer) -> list[str]:
    return [name for name in names if name != "expected" or answer.expected is not None]


def _read(value: object) -> Verdict:
    match value:
        case SupportsFloat():
            return Verdict("", float(value))
        case (SupportsFloat() as score, str(reason)):
            return Verdict(reason, float(score))
    message = (
        f"it returned {type(value).__name__}. "
        "Return a number from 0 to 1, True or False, or a pair of that and a reason."
    )
    raise MastradError("invalid_score", message)


def _arguments(text: str) -> Any:
    try:
        return parse_json(text or "{}")
    except Invalid:
        return text
