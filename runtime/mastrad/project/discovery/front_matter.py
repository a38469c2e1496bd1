"""Reads a Markdown file that opens with YAML between two lines of `---`.

People write sentences there, so each top-level entry is read by itself, and one that YAML would
refuse or cut short is taken as the text that it is. Values are JSON's: `no` and `12:30` are text.
"""

import contextlib
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import yaml

from mastrad.core.problems import ConfigError, Location
from mastrad.project.text import read_text

MAX_SIZE = 64 * 2**10
MAX_DEPTH = 32

_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_KEY = r"\w[\w .-]{0,99}?"
_ENTRY = re.compile(rf"^(?={_KEY}[ \t]*:)", re.MULTILINE)
_ON_NEXT_LINE = re.compile(rf"\A({_KEY}[ \t]*:)\s+(?=\w)")
_SENTENCE = re.compile(rf"({_KEY})[ \t]*:[^\S\n]*(\S.*+(?:\n++[ \t].*+)*+)(?:\n#.*+|\n)*+")
_MEANT_AS_YAML = re.compile(r"""[|>][+-]?\d?\s.*|#.*|"[^"]*|'[^']*|\[[^]]*|\{[^}]*""", re.DOTALL)
# As in "fixes #12" and "!important", or at a character that only YAML takes for a line's end.
_CUT_SHORT = re.compile(r"""[^"'\[{].*(\s#[^\s#]|[\x85\u2028\u2029])|[&!]""", re.DOTALL)
_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?", re.I | re.ASCII)


def read_front_matter(path: Path, needed: Collection[str] = ()) -> tuple[dict[str, Any], str]:
    """Returns the fields, which may be none, and the trimmed body. Raises `ConfigError`.

    If `needed` names any fields, those are meant as text, and a fault in another is passed over.
    """
    text = read_text(path)
    if not (opening := _OPENING.match(text)):
        return {}, text.strip()
    line = opening[0].count("\n")
    if not (closing := _CLOSING.search(text, opening.end())):
        fix = "End it with a line that holds only `---`."
        raise ConfigError(Location(path, line), "the front matter never ends", fix=fix)
    if closing.start() > MAX_SIZE:
        message = f"the front matter is longer than {MAX_SIZE:,} characters"
        raise ConfigError(Location(path, line), message, fix="Move the long text to the body.")

    fields: dict[str, Any] = {}
    for entry in _ENTRY.split(text[opening.end() : closing.start()]):
        is_needed = entry.partition(":")[0].strip().lower() in needed
        written = _ON_NEXT_LINE.sub(r"\1 ", entry) if is_needed else entry
        try:
            for key, value in _read_entry(written).items():
                _add(fields, key, value)
        except (yaml.YAMLError, ValueError) as error:
            if is_needed or not needed or not _ENTRY.match(entry):
                raise _explain(error, entry, Location(path, line + 1)) from None
        line += entry.count("\n")
    return fields, text[closing.end() :].strip()


def _read_entry(entry: str) -> dict[str, Any]:
    sentence = _SENTENCE.fullmatch(entry)
    if not sentence or _MEANT_AS_YAML.fullmatch(sentence[2]):
        return _read_yaml(entry)
    if not _CUT_SHORT.match(sentence[2]):
        with contextlib.suppress(yaml.YAMLError):
            return _read_yaml(f"{sentence[1]}: {sentence[2]}")
    return {sentence[1]: " ".join(sentence[2].split())}


def _read_yaml(text: str) -> dict[str, Any]:
    events = yaml.parse(text, yaml.CBaseLoader)
    roots = [_value(event, events, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    match roots:
        case []:
            return {}
        case [dict() as fields]:
            return fields
    raise ValueError("expected a line such as `key: value`")


def _value(event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(event, yaml.AliasEvent):
        raise yaml.MarkedYAMLError(problem="a value that starts with `*` needs quotes")
    if isinstance(event, yaml.ScalarEvent):
        text = event.value if event.style else event.value or "null"
        return json.loads(text.lower()) if not event.style and _LITERAL.fullmatch(text) else text
    items = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        items.append(_value(inner, events, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        return items
    fields: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        _add(fields, str(key), value)
    return fields


def _add(fields: dict[str, Any], key: str, value: Any) -> None:
    if key in fields:
        raise ValueError(f"{key!r} is given twice")
    fields[key] = value


def _explain(error: Exception, entry: str, start: Location) -> ConfigError:
    mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
    offset = min(mark.line, entry.rstrip().count("\n")) if mark else 0
    cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
    location = Location(start.file, (start.line or 1) + offset)
    fix = "Write each field once, as `key: value`, and close every quote and bracket."
    return ConfigError(location, f"cannot read the front matter: {cause}", fix=fix)
