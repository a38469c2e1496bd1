"""Mistakes in a project: where each one is, and how to fix it."""

import contextlib
import functools
import inspect
import os
import sys
from annotationlib import Format
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import attrs

from mastrad.core.errors import MastradError

# A user's annotations may name what is imported only for a type checker.
signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)


@attrs.frozen
class Location:
    file: Path
    line: int | None = None

    def __str__(self) -> str:
        near = self.file.is_relative_to(Path.cwd())
        file = os.path.relpath(self.file) if near else str(self.file)
        return f"{file}:{self.line}" if self.line else file


def caller() -> Location:
    """Finds the line that is making an attrs instance, for use as a field's factory."""
    frame = sys._getframe(2)
    return Location(Path(frame.f_code.co_filename), frame.f_lineno)


@attrs.frozen
class Problem:
    severity: Literal["error", "warning"]
    location: Location
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.location}: {self.severity}: {self.message}\n  fix: {self.fix}"


class ConfigError(MastradError):
    """One mistake in a definition."""

    def __init__(self, location: Location, message: str, *, fix: str) -> None:
        super().__init__("invalid_config", f"{location}: {message}. {fix}")
        self.problem = Problem("error", location, message, fix)


def invalid_project(errors: Iterable[str]) -> MastradError:
    return MastradError("invalid_project", "\n".join(["the project has errors:", *errors]))


@attrs.define
class Problems:
    """Collects mistakes, so that one check can report them all."""

    # A set that keeps its order: a broken module is met once for each file that imports it.
    _found: dict[Problem, None] = attrs.Factory(dict)

    @property
    def found(self) -> list[Problem]:
        return list(self._found)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.found if problem.severity == "error"]

    def error(self, location: Location, message: str, *, fix: str) -> None:
        self.add(Problem("error", location, message, fix))

    def warn(self, location: Location, message: str, *, fix: str) -> None:
        self.add(Problem("warning", location, message, fix))

    @contextlib.contextmanager
    def collect(self) -> Iterator[None]:
        """Notes a `ConfigError` from the block, and goes on after it."""
        try:
            yield
        except ConfigError as error:
            self.add(error.problem)

    def include(self, *others: Problems) -> None:
        for other in others:
            self._found |= other._found

    def raise_errors(self) -> None:
        if errors := self.errors:
            raise invalid_project(map(str, errors))

    def add(self, problem: Problem) -> None:
        self._found[problem] = None
