"""Converts between plain data and frozen values. Input is checked, and never coerced."""

import base64
import heapq
import itertools
import math
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NewType

import attrs
import cattrs
import msgpack
import msgspec
from cattrs.cols import mapping_structure_factory

from mastrad.core.counting import check_json_values
from mastrad.core.errors import MastradError, suggest
from mastrad.core.problems import Location, Problems

Hook = Callable[[Any, Any], Any]
JsonObject = NewType("JsonObject", dict[str, Any])
Fault = tuple[tuple[str, ...], str, str]
"""A path of keys, what is wrong there, and a hint."""

MAX_DEPTH = 64
MAX_FAULTS = 100

converter = cattrs.Converter()
loader = cattrs.Converter(detailed_validation=False)  # for `load`, which checks no value
_MAP = (dict, Mapping)  # `dict` first, since it is much quicker to test for
_SCALARS = frozenset({str, int, float, bool, type(None)})
_CONTAINERS = frozenset({list, dict})
_packer = msgpack.Packer(default=str, unicode_errors="replace")


class Invalid(MastradError):
    """Data of the wrong shape. Its details list the faults, for a form to put by its fields."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        lines = (f"{_located(path, fault)}. {hint}".strip() for path, fault, hint in faults[:10])
        listed = [
            {"path": ".".join(path), "message": f"{fault}. {hint}".strip()}
            for path, fault, hint in faults[:MAX_FAULTS]
        ]
        super().__init__("invalid_params", " ".join(lines), {"faults": listed})
        self.faults = faults

    def report(self, locate: Callable[[tuple[str, ...]], Location], problems: Problems) -> None:
        for path, fault, hint in self.faults:
            problems.error(locate(path), _located(path, fault), fix=hint or "Correct the value.")


def _located(path: tuple[str, ...], fault: str) -> str:
    if path and _subject(fault) == path[-1]:
        path = path[:-1]
    return f"{'.'.join(path)}: {fault}".removeprefix(": ")


def _subject(fault: str) -> str:
    """Finds the field that a validator speaks of, as in "'limit' must be >= 1"."""
    return fault.partition(" must ")[0].strip("'")


def parse[T](cls: type[T], data: object) -> T:
    """Reads input strictly. Raises `Invalid`."""
    try:
        return converter.structure(data, cls)
    except (cattrs.BaseValidationError, _UnknownKeys, _BadItems, ValueError) as error:
        raise Invalid(list(itertools.islice(_faults(error, ()), MAX_FAULTS))) from None


def load[T](cls: type[T], data: object) -> T:
    """Reads what mastrad wrote, ignoring any fields and choices that a later version added."""
    return loader.structure(data, cls)


def parse_json(text: str) -> Any:
    try:
        check_json_values(text)
        check_json(value := msgspec.json.decode(text))
    except (ValueError, RecursionError) as error:
        raise Invalid([((), str(error), "")]) from None
    return value


def pack(data: object) -> bytes:
    """Encodes msgpack. It never fails: broken text is mended, and huge integers become text."""
    packed: bytes = _packer.pack(data)
    return packed


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data)


def expected(what: str, value: object) -> ValueError:
    # The value itself stays out of the message, since it may be a secret.
    return ValueError(f"expected {what}, got {'null' if value is None else type(value).__name__}")


def check_json(value: object, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    items: Iterable[object]
    if isinstance(value, (list, tuple)):
        items = value
    elif isinstance(value, _MAP):
        for key in value:
            if not isinstance(key, str):
                raise expected("a string", key)
        items = value.values()
    elif isinstance(value, str | int | float | None):
        return
    else:
        raise expected("JSON data", value)
    for item in items:
        is_leaf = (kind := type(item)) in _SCALARS or (kind in _CONTAINERS and not item)
        if not is_leaf or depth == MAX_DEPTH:
            check_json(item, depth + 1)


def text_or(other: Any) -> None:
    """Registers the union `str | other`, with or without `None`."""

    def structure(value: object, cls: Any) -> Any:
        if isinstance(value, str):
            return _string(value, str)
        if value is None and cls == str | other | None:
            return None
        return converter.structure(value, other)

    converter.register_structure_hook_func(
        lambda cls: cls in (str | other, str | other | None),
        structure,
    )


def false_or(*others: Any) -> None:
    """Registers each union `other | bool | None`, whose only boolean is false."""
    unions = {other | bool | None: other for other in others}

    def structure(value: object, cls: Any) -> Any:
        return value if value is None or value is False else converter.structure(value, unions[cls])

    converter.register_structure_hook_func(unions.__contains__, structure)


class _UnknownKeys(Exception):
    pass


class _BadItems(Exception):
    pass


def _faults(error: BaseException, path: tuple[str, ...]) -> Iterator[Fault]:
    match error:
        case cattrs.ClassValidationError() | cattrs.IterableValidationError():
            located, general = error.group_exceptions()
            for inner, note in located:
                key = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
                yield from _faults(inner, (*path, str(key)))
            fields = attrs.fields_dict(error.cl) if attrs.has(error.cl) else {}
            for inner in general:
                name = _subject(str(inner.args[0])) if inner.args else ""
                yield from _faults(inner, (*path, name) if name in fields else path)
        case _UnknownKeys(args=(unknown, known)):
            for name in heapq.nsmallest(MAX_FAULTS, map(str, unknown)):
                yield (*path, name[:100]), "unknown key", suggest(name, known)
        case _BadItems(args=faults):
            yield from (((*path, *keys), fault, hint) for keys, fault, hint in faults)
        case KeyError():
            yield path, "missing", "Add it."
        case _:
            yield path, str(error.args[0]), ""


def _only(kind: Any, what: str, hook: Hook) -> Hook:
    def guarded(value: object, cls: Any) -> Any:
        if not isinstance(value, kind):
            raise expected(what, value)
        return hook(value, cls)

    return guarded


def _string(value: object, _: Any) -> str:
    if not isinstance(value, str):
        raise expected("a string", value)
    return value if value.isascii() else value.encode(errors="replace").decode()


def _integer(value: object, _: Any) -> int:
    if type(value) is not int:
        raise expected("an integer", value)
    return value


def _number(value: Any, _: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise expected("a finite number", value)
    return float(value)


def _binary(value: bytes | str, _: Any) -> bytes:
    return value if isinstance(value, bytes) else base64.b64decode(value, validate=True)


def _json_object(value: Mapping[str, Any], _: Any) -> dict[str, Any]:
    check_json(value)
    return dict(value)


def _literal(cls: Any) -> Hook:
    choices = typing.get_args(cls)

    def structure(value: object, _: Any) -> object:
        if value not in choices:
            raise ValueError(f"expected one of: {', '.join(choices)}")
        return value

    return structure


def _tuple(cls: Any) -> Hook:
    kind = typing.get_args(cls)[0]

    def structure(values: Sequence[object], _: Any) -> tuple[Any, ...]:
        """Stops at `MAX_FAULTS`, where cattrs would build an exception for every bad item."""
        items, faults = [], list[Fault]()
        for index, value in enumerate(values):
            try:
                items.append(converter.structure(value, kind))
            except Exception as error:
                faults += _faults(error, (str(index),))
                if len(faults) >= MAX_FAULTS:
                    break
        if faults:
            raise _BadItems(*faults)
        return tuple(items)

    hook = _only(list | tuple, "a list", structure)
    if cls != tuple[str, ...]:
        return hook
    return lambda value, cls: hook([value] if isinstance(value, str) else value, cls)


def _record(cls: Any) -> Hook:
    hook = converter.gen_structure_attrs_fromdict(cls)
    known = {field.name for field in attrs.fields(cls)}

    def structure(value: object, cls: Any) -> Any:
        if not isinstance(value, _MAP):
            raise expected("a map", value)
        if not known.issuperset(value):
            raise _UnknownKeys(value.keys() - known, known)
        return hook(value, cls)

    return structure


def _has_origin(origin: object) -> Callable[[Any], bool]:
    return lambda cls: typing.get_origin(cls) is origin


converter.register_structure_hook(str, _string)
converter.register_structure_hook(int, _integer)
converter.register_structure_hook(float, _number)
converter.register_structure_hook(bool, _only(bool, "true or false", lambda value, _: value))
converter.register_structure_hook(bytes, _only(bytes | str, "bytes or base64", _binary))
converter.register_structure_hook(JsonObject, _only(_MAP, "a map", _json_object))
converter.register_unstructure_hook(JsonObject, lambda value: value)
converter.register_structure_hook_factory(_has_origin(Literal), _literal)
converter.register_structure_hook_factory(_has_origin(tuple), _tuple)
converter.register_structure_hook_factory(
    _has_origin(dict),
    lambda cls: _only(_MAP, "a map", mapping_structure_factory(cls, converter)),
)
converter.register_structure_hook_factory(attrs.has, _record)
converter.register_unstructure_hook_factory(
    _has_origin(tuple), lambda cls: converter.gen_unstructure_iterable(cls, unstructure_to=list)
)
loader.register_structure_hook(bytes, _binary)
loader.register_structure_hook_func(_has_origin(Literal), lambda value, _: value)
loader.register_structure_hook(JsonObject, lambda value, _: value)
