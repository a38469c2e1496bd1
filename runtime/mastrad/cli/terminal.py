"""Terminal input and output. Text from a model or a tool must not act as control codes."""

import json
import os
import re
import sys
import time
from collections.abc import Sequence
from typing import Any, TextIO

from mastrad.core.convert import Invalid, parse_json
from mastrad.core.errors import MastradError
from mastrad.wire import MAX_FRAME

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

DIM, RED = "2", "31"
WIDTH = 100  # of a name or a message

Row = Sequence[str]


def sanitize(text: str) -> str:
    """Replaces control characters, so that the text cannot drive the terminal."""
    return _CONTROL.sub(lambda found: "" if found[0] == "\r" else "\ufffd", text)


def paint(text: str, style: str, stream: TextIO) -> str:
    colour = stream.isatty() and not os.environ.get("NO_COLOR")
    return f"\x1b[{style}m{sanitize(text)}\x1b[0m" if colour else sanitize(text)


def claim_stdout() -> TextIO:
    """Returns the real stdout, and sends what tools and child processes print to stderr."""
    real = os.fdopen(os.dup(1), "w", errors="backslashreplace")
    os.dup2(2, 1)
    return real


def read_stdin() -> str:
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stdin:
            text = stdin.read(MAX_FRAME + 1)
    except UnicodeDecodeError:
        raise MastradError("invalid_params", "stdin is not UTF-8. Convert it.") from None
    if len(text) > MAX_FRAME:
        raise MastradError("invalid_params", f"stdin holds over {MAX_FRAME >> 20} MiB. Send less.")
    return text.removesuffix("\n")


def read_json(argument: str, what: str, hint: str) -> Any:
    """Parses an argument as JSON, or stdin if the argument is `-`."""
    try:
        return parse_json(read_stdin() if argument == "-" else argument)
    except Invalid as invalid:
        raise MastradError("invalid_params", f"{what} is not JSON: {invalid} {hint}") from None


def print_error(message: str) -> None:
    print(f"{paint('mastrad:', RED, sys.stderr)} {sanitize(message)}", file=sys.stderr)


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def as_json(value: Any, indent: int | None = 2) -> str:
    text = json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def cell(text: str, limit: int | None = WIDTH) -> str:
    line = " ".join(sanitize(text).split())
    return f"{line[: limit - 1]}…" if limit and len(line) > limit else line


def print_table(rows: Sequence[Row], left: int, file: TextIO | None = None) -> None:
    """Prints a table. The first `left` columns and the last align left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        padded = (f"{text:{'<' if n < left else '>'}{widths[n]}}" for n, text in enumerate(cells))
        print("  ".join([*padded, last]).rstrip(), file=file)
