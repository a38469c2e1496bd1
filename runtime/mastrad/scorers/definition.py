"""A scorer as a user writes it."""

import functools
from collections.abc import Callable
from typing import Any, overload

import attrs

from mastrad.core.options import positive
from mastrad.core.problems import Location, caller
from mastrad.models.base import ModelChoice

DEFAULT_TIMEOUT = 120.0

Function = Callable[..., Any]


@attrs.frozen
class Scorer:
    """It has a `function` or a `judge`, which is the criteria in words."""

    function: Function | None = None
    judge: str | None = None
    model: ModelChoice | None = None
    sample: float = 1.0
    timeout: float = attrs.field(default=DEFAULT_TIMEOUT, validator=positive)
    location: Location | None = attrs.field(default=None, eq=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.sample, int | float) and 0 <= self.sample <= 1):
            raise ValueError("sample must be a number from 0 to 1")
        if self.function is None:
            if not (isinstance(self.judge, str) and self.judge.strip()):
                raise ValueError("judge must say, in words, what a good answer is")
        elif not callable(self.function):
            raise ValueError('a scorer is a function, or scorer(judge="what a good answer is")')
        elif self.judge or self.model:
            raise ValueError("a scorer that has a function takes neither `judge` nor `model`")

    @property
    def __name__(self) -> str | None:
        """Its key, in a list of scorers."""
        return getattr(self.function, "__name__", None)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Calls the function, so that a decorated one can be tested as ever."""
        if not self.function:
            raise TypeError("a scorer that has a judge takes no function, and cannot be called")
        return self.function(*args, **keywords)


@overload
def scorer(function: Function, /, *, sample: float = ..., timeout: float = ...) -> Scorer: ...
@overload
def scorer(
    *, judge: str, model: ModelChoice | None = ..., sample: float = ..., timeout: float = ...
) -> Scorer: ...
@overload
def scorer(*, sample: float = ..., timeout: float = ...) -> Callable[[Function], Scorer]: ...
def scorer(
    function: Function | None = None,
    /,
    *,
    judge: str | None = None,
    model: ModelChoice | None = None,
    sample: float = 1.0,
    timeout: float = DEFAULT_TIMEOUT,
) -> Any:
    """Sets a scoring function's options, or, with `judge`, makes a scorer of a model."""
    if function is None and judge is None and model is None:
        return functools.partial(Scorer, sample=sample, timeout=timeout)
    return Scorer(function, judge, model, sample, timeout, caller())
