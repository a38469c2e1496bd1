"""`MastradError`, and helpers that word an error with its cause and its fix."""

import difflib
import importlib.util
import logging
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from mastrad.core.scrubber import scrub
from mastrad.core.secrets import LONGEST_SECRET

MAX_MESSAGE = 100_000  # characters

_PACKAGE = f"{Path(__file__).parents[1]}/"


class MastradError(Exception):
    """A failure with a stable `code`, and a message that names its cause and its fix."""

    def __init__(self, code: str, message: str, details: Any = None) -> None:
        super().__init__(code, message, details)
        self.code, self.message, self.details = code, message, details

    def __str__(self) -> str:
        return self.message


def leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


def describe(error: BaseException) -> str:
    """Says what went wrong, with no traceback, exception group or secret."""
    text = "; ".join(map(_describe_one, leaves(error)))
    if len(text) <= MAX_MESSAGE + LONGEST_SECRET:
        return scrub(text)
    # The end goes after the scrubbing, since the first cut may divide a secret.
    return f"{scrub(text[: MAX_MESSAGE + LONGEST_SECRET])[:-LONGEST_SECRET]}\n[The rest was cut.]"


def _describe_one(error: BaseException) -> str:
    if isinstance(error, MastradError):
        return error.message
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except BaseException:  # its `__str__` is a user's code too
        return type(error).__name__


def outline(error: BaseException) -> str:
    """Says what was raised and where, for a log, without the message, which may quote a user."""
    error = next(leaves(error))
    if isinstance(error, MastradError):
        return outline(error.__cause__) if error.__cause__ else error.code
    steps = traceback.walk_tb(error.__traceback__)
    places = [f"{frame.f_code.co_filename}:{line}" for frame, line in steps]
    libraries = *map(sysconfig.get_path, ("stdlib", "purelib")), _PACKAGE, "<"
    own = [place for place in places if not place.startswith(libraries)]
    return " at ".join([type(error).__name__, *(own or places)[-1:]])


def log_fault(log: logging.Logger, subject: str, error: BaseException) -> None:
    """Logs an exception that nothing expected: its type and its stack, but not its message."""
    error = next(leaves(error))
    stack = "".join(traceback.format_tb(error.__traceback__, limit=-20)).rstrip()
    log.error("%s met a fault: %s\n%s", subject, type(error).__name__, scrub(stack))


def no_memory(agent: str) -> MastradError:
    return MastradError(
        "no_memory",
        f"agent {agent!r} has no memory, so it keeps no threads. Add a memory.py to its folder, "
        "with `from mastrad import Memory` and `memory = Memory()`.",
    )


def install_fix(package: str) -> str:
    return f"Install the package that has it: {sys.executable} -m pip install {package}"


def require_extra(extra: str, module: str, purpose: str) -> None:
    if not importlib.util.find_spec(module):
        command = f"{sys.executable} -m pip install 'mastrad[{extra}]'"
        raise MastradError("missing_extra", f"{purpose} needs the `{extra}` extra. Run: {command}")


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the closest known name, or else all of them."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    if near := difflib.get_close_matches(name[:100].lower(), choices, n=1):
        return f"Did you mean {choices[near[0]]!r}?"
    return f"Choose from: {', '.join(choices.values())}." if choices else "There are none."
