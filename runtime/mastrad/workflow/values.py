"""What the journal keeps of a step: a fingerprint of the call, and its result as JSON."""

import contextlib
import functools
import hashlib
import inspect
import typing
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

import msgspec

from mastrad.core.convert import check_json, pack, unpack
from mastrad.core.errors import MastradError, describe
from mastrad.core.schema import Schema

MAX_RESULT = 8 * 2**20
MAX_KEYS = 100


def as_data(value: object) -> Any:
    """As the journal will give it back, so that a run sees the same whether or not it resumed."""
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


def fingerprint(*things: object) -> str:
    """The same in every process. What has no JSON form, such as a connection, counts by type."""
    return hashlib.blake2s(b"".join(map(_outline, things)), digest_size=6).hexdigest()


def identify(function: Any) -> list[Any]:
    """What tells a function from another: its name and home, and the values that it is bound to."""
    if isinstance(function, functools.partial):
        return [
            *identify(function.func),
            *function.args,
            *function.keywords,
            *function.keywords.values(),
        ]
    home = str(getattr(function, "__module__", "")).rpartition(".")[2]
    marks: list[Any] = [name_of(function), home, type(getattr(function, "__self__", None)).__name__]
    if not inspect.isfunction(function):
        return marks
    if function.__name__ == "<lambda>":  # its code is its only name
        marks += function.__code__.co_names, function.__code__.co_consts, function.__defaults__
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it has no value yet
            if not _is_collector(cell.cell_contents):
                marks.append(cell.cell_contents)
    return marks


def result_shape(function: Callable[..., Any]) -> Schema | None:
    """That of the return annotation, if there is one that JSON can be turned back into."""
    inner = inspect.unwrap(getattr(function, "func", function))
    try:
        hint = typing.get_type_hints(inner, include_extras=True).get("return", Any)
        return None if hint is Any else shape_of(hint)
    except (TypeError, ValueError, NameError):
        return None


@functools.lru_cache(256)
def shape_of(hint: Any) -> Schema:
    return Schema.of(hint)


def _outline(thing: object) -> bytes:
    try:
        return msgspec.json.encode(thing, enc_hook=_identity, order="deterministic")
    except (TypeError, ValueError, RecursionError):  # keys that are no strings, or a cycle
        members = thing.items() if isinstance(thing, dict) else ()
        return type(thing).__name__.encode() + b"".join(_outline(list(pair)) for pair in members)


def _is_collector(value: object) -> bool:
    """What grows as a run goes on would be read again for every step."""
    return isinstance(value, list | set) or (isinstance(value, dict) and len(value) > MAX_KEYS)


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
