"""Reads a file of eval cases: JSON Lines or CSV."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from mastrad.cli.terminal import print_error
from mastrad.core.convert import Invalid, JsonObject, parse, parse_json
from mastrad.core.errors import suggest
from mastrad.core.messages import Message
from mastrad.core.problems import ConfigError, Location
from mastrad.project.text import read_text

MAX_SIZE = 64 << 20
FIELDS = ("input", "expected", "id", "resource", "context")

_JSON_LINES_FIX = 'Write one case to a line, such as {"input": "Hello"}.'

Record = tuple[int, list[tuple[str, Any]]]
"""A line's number, and its names and values."""


@attrs.frozen
class Case:
    line: int
    id: str | None
    params: dict[str, Any]
    """The params of `scores.evaluate`."""


@attrs.frozen
class _Params:
    input: str | tuple[Message, ...]
    expected: Any = None
    resource: str | None = None
    context: JsonObject | None = None


def read_cases(path: Path) -> list[Case]:
    """Reads every case or raises, so that no tokens are spent on a file with an error in it."""
    if not (read := _READERS.get(path.suffix.lower())):
        fix = f"End its name in one of {', '.join(_READERS)}."
        raise ConfigError(Location(path), "the file's format is not known", fix=fix)
    if not path.exists():
        raise ConfigError(Location(path), "there is no such file", fix="Check its name.")
    cases, unknown = [], dict[str, None]()
    for line, pairs in read(read_text(path, MAX_SIZE), path):
        unknown |= {name: None for name, _ in pairs if _normalize(name) not in FIELDS}
        cases.append(_case(Location(path, line), pairs))
    if not cases:
        raise ConfigError(Location(path), "the file holds no cases", fix="Add one.")
    for name in list(unknown)[:10]:
        print_error(
            f"{Location(path)}: the field {name[:100]!r} is ignored. {suggest(name, FIELDS)}"
        )
    return cases


def _case(location: Location, pairs: list[tuple[str, Any]]) -> Case:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if (name := _normalize(name)) in fields:
            raise ConfigError(location, f"`{name}` is given twice", fix="Keep one of the two.")
        if name in FIELDS:
            fields[name] = value
    if not (input := fields.get("input")) or (isinstance(input, str) and input.isspace()):
        raise ConfigError(location, "the case has no `input`", fix="Give it one, or remove it.")
    id = fields.pop("id", None)
    try:
        parse(_Params, fields)
    except Invalid as invalid:
        raise ConfigError(location, str(invalid).removesuffix("."), fix="Correct it.") from None
    return Case(location.line or 0, None if id is None else str(id), fields)


def _json_lines(text: str, path: Path) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            location = Location(path, number)
            if not isinstance(value := _json(line, location, "the line", _JSON_LINES_FIX), dict):
                raise ConfigError(location, "the line is not a JSON object", fix=_JSON_LINES_FIX)
            yield number, list(value.items())


def _table(text: str, path: Path) -> Iterator[Record]:
    csv.field_size_limit(MAX_SIZE)
    rows = _rows(text, _delimiter(text, path), path)
    _, header = next(rows)
    for number, cells in rows:
        location, pairs = Location(path, number), []
        for position, value in enumerate(cells):
            if not value.strip():
                continue
            if not (name := "".join(header[position : position + 1]).strip()):
                fix = "Name its column, or put quotes around a text that holds the separator."
                raise ConfigError(location, f"cell {position + 1} is under no heading", fix=fix)
            if _normalize(name) == "context":
                pairs.append((name, _json(value, location, "`context`", "Write a JSON object.")))
            else:
                pairs.append((name, value.strip()))
        yield number, pairs


def _delimiter(text: str, path: Path) -> str:
    """Finds the delimiter that gives the first row an `input` column."""
    first = text.lstrip(" \n\t,;").partition("\n")[0]
    for delimiter in ",;\t":
        cells = next(csv.reader([first], delimiter=delimiter, skipinitialspace=True))
        if "input" in map(_normalize, cells):
            return delimiter
    message = f"the first row, {first[:60]!r}, has no `input` column"
    fix = "Begin with a row of headings, separated by commas, semicolons or tabs: input,expected"
    raise ConfigError(Location(path), message, fix=fix)


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        fix = "Close each quoted cell, and double any quote inside it."
        raise ConfigError(Location(path, start), f"the row is not CSV: {error}", fix=fix) from None


def _json(text: str, location: Location, what: str, fix: str) -> Any:
    try:
        return parse_json(text)
    except Invalid as invalid:
        message = f"{what} is not JSON: {str(invalid).removesuffix('.')}"
        raise ConfigError(location, message, fix=fix) from None


def _normalize(name: str) -> str:
    return name.strip().lower()


_READERS = {".jsonl": _json_lines, ".ndjson": _json_lines, ".csv": _table, ".tsv": _table}
