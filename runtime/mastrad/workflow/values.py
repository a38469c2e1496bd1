"""What the journal keeps of a step: a fingerprint of the call, and its result as JSON."""

import contextlib
import datetime
import functools
import hashlib
import inspect
import sys
import typing
from collections.abc import Callable
from pathlib import PurePath
from typing import Any, Self

import attrs
import msgspec

from mastrad.core.convert import check_json, pack, unpack
from mastrad.core.errors import MastradError, describe
from mastrad.core.schema import Schema

MAX_RESULT = 8 * 2**20
MAX_KEYS = 100

_TIMES = float, datetime.date, datetime.time, datetime.timedelta
_PYTHON = f"{sys.version_info.major}{sys.version_info.minor}"


def as_data(value: object) -> Any:
    """Converts a value to what the journal will give back, so that a resume changes nothing."""
    try:
        if len(text := msgspec.json.encode(value, enc_hook=_custom)) > MAX_RESULT:
            raise ValueError(f"it is over {MAX_RESULT >> 20} MiB")
        check_json(data := msgspec.json.decode(text))
    except (TypeError, ValueError, RecursionError) as error:
        fix = "Use JSON data, dataclasses, attrs classes or pydantic models, and keep them small."
        raise MastradError("not_json", f"cannot store it: {describe(error)}. {fix}") from None
    return unpack(pack(data))


def name_of(function: Callable[..., Any]) -> str:
    inner = getattr(function, "func", function)
    return getattr(inner, "__name__", type(inner).__name__)


@attrs.frozen
class Fingerprint:
    """Identifies a step's call in every process. What has no JSON form counts by its type."""

    exact: str
    """Of all that the call depends on, including any time that it closes over."""
    call: str
    """Of the function's name and file, its arguments, and what else it closes over."""
    code: str = ""
    """Of a lambda's code, after the version of Python that compiled it."""

    @classmethod
    def of(cls, *things: object) -> Self:
        return cls(digest := _digest(*things), digest)

    @classmethod
    def of_function(cls, function: Any, deps: object) -> Self:
        arguments: list[Any] = []
        while isinstance(function, functools.partial):
            arguments[:0] = [*function.args, *function.keywords, *function.keywords.values()]
            function = function.func
        home = str(getattr(function, "__module__", "")).rpartition(".")[2]
        name = [name_of(function), home, type(getattr(function, "__self__", None)).__name__]
        code: list[Any] = []
        if inspect.isfunction(function) and function.__name__ == "<lambda>":  # it has no other name
            code = [function.__code__.co_names, function.__code__.co_consts, function.__defaults__]

        def digest(*things: object) -> str:
            return _digest(*(thing for thing in things if thing is not deps))

        closure = _closure(function)
        stable = [value for value in closure if not isinstance(value, _TIMES)]
        call = digest(*name, *stable, *arguments)
        exact = digest(*name, *code, *closure, *arguments) if code or closure else call
        return cls(exact, call, f"{_PYTHON}v{digest(*code)}" if code else "")

    @classmethod
    def parse(cls, text: str) -> Self:
        exact, *rest = text.split("-")
        return cls(exact, *rest or [exact])

    def __str__(self) -> str:
        return self.exact if self.exact == self.call else f"{self.exact}-{self.call}-{self.code}"

    def with_item(self, item: object) -> Fingerprint:
        call = _digest(self.call, item)
        exact = call if self.exact == self.call else _digest(self.exact, item)
        return Fingerprint(exact, call, self.code)

    def resembles(self, earlier: Fingerprint) -> bool:
        """Says whether they differ only in closed-over times, or in the version of Python."""
        if earlier.exact == earlier.call and self.exact != self.call:
            return True  # format 1 stored the exact one alone
        same_python = earlier.code.partition("v")[0] == self.code.partition("v")[0]
        return earlier.call == self.call and (earlier.code == self.code or not same_python)


def result_schema(function: Callable[..., Any]) -> Schema | None:
    """Makes a schema of the return annotation, if JSON can be turned back into that type."""
    inner = inspect.unwrap(getattr(function, "func", function))
    try:
        hint = typing.get_type_hints(inner, include_extras=True).get("return", Any)
        return None if hint is Any else schema_of(hint)
    except TypeError, ValueError, NameError:
        return None


@functools.lru_cache(256)
def schema_of(hint: Any) -> Schema:
    return Schema.of(hint)


def _digest(*things: object) -> str:
    return hashlib.blake2s(b"".join(map(_outline, things)), digest_size=6).hexdigest()


def _closure(function: Any) -> list[Any]:
    """Lists the values that it closes over, other than collections that may grow with the run."""
    values = []
    for cell in (function.__closure__ or ()) if inspect.isfunction(function) else ():
        with contextlib.suppress(ValueError):  # it has no value yet
            value = cell.cell_contents
            is_large = isinstance(value, dict) and len(value) > MAX_KEYS
            if not (is_large or isinstance(value, list | set)):
                values.append(value)
    return values


def _outline(thing: object) -> bytes:
    try:
        return msgspec.json.encode(thing, enc_hook=_identity, order="deterministic")
    except TypeError, ValueError, RecursionError:  # keys that are no strings, or a cycle
        members = thing.items() if isinstance(thing, dict) else ()
        return type(thing).__name__.encode() + b"".join(_outline(list(pair)) for pair in members)


def _identity(thing: Any) -> Any:
    try:
        return _custom(thing)
    except TypeError:
        return name_of(thing)


def _custom(value: Any) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json")
    raise TypeError(f"a {type(value).__name__} has no JSON form")
