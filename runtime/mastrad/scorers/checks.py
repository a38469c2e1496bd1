"""Checks an agent's scorers."""

import inspect
from collections.abc import Mapping
from typing import Any

import attrs

from mastrad.core.errors import suggest
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.models.judge import CheckJudge, Judge
from mastrad.scorers.definition import Function, Scorer
from mastrad.tools.definition import location_of

PARAMETERS = ("input", "output", "expected", "calls", "result", "ctx")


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
        parameters = inspect.signature(function).parameters.values()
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
