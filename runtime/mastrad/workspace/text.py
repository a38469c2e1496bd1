"""Pages, edits and shortens large texts, in steps short enough for `Share.collect`."""

import codecs
from collections.abc import Iterable, Iterator

from mastrad.core.scrubber import COLOURS, output_scrubber
from mastrad.workspace.live import RequestError
from mastrad.workspace.output import MAX_RESULT

BLOCK = 2**13  # bytes or characters in one step

# Their decoders take quadratic time.
_NOT_FOR_FILES = ("idna", "punycode", "utf-7", "unicode-escape", "raw-unicode-escape")
_MARKS = {
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
}


def decode(data: bytes, encoding: str = "utf-8") -> Iterator[str]:
    """Yields a file's text with secrets masked, since it may be a command's saved output."""
    try:
        "".encode(encoding)
        if (name := codecs.lookup(encoding).name) in _NOT_FOR_FILES:
            raise LookupError
    except LookupError, ValueError:
        message = f"{encoding[:100]!r} is not a text encoding. Try utf-8, utf-16 or latin-1."
        raise RequestError("invalid_params", message) from None
    if name in _MARKS and not data.startswith(_MARKS[name]):
        name += "-le"
    decoder = codecs.getincrementaldecoder(name)("replace")
    scrubber = output_scrubber().stream()
    for start in range(0, len(data), BLOCK):
        yield scrubber.feed(decoder.decode(data[start : start + BLOCK]))
    yield scrubber.feed(decoder.decode(b"", final=True)) + scrubber.flush()


def split_lines(pieces: Iterable[str]) -> Iterator[str]:
    """Splits as editors do, only at newlines."""
    begun: list[str] = []
    for piece in pieces:
        *lines, rest = piece.split("\n")
        if lines:
            lines[0], begun = "".join([*begun, lines[0]]), []
        yield from lines
        begun.append(rest)
    if last := "".join(begun):
        yield last


def page(
    pieces: Iterable[str], first: int, count: int, *, parameter: str, numbered: bool = False
) -> Iterator[str | None]:
    """Yields `count` lines, or with 0 all that fit. `parameter` is the tool's name for `first`."""
    total, window, last = 0, "", "\n"
    for piece in filter(None, pieces):
        if "\0" in piece:
            yield "[A binary file.]"
            return
        to_skip, total, last = max(0, first - 1 - total), total + piece.count("\n"), piece[-1]
        if total >= first - 1 and len(window) <= MAX_RESULT + 1:
            window += piece.split("\n", to_skip)[-1]
        yield None
    total += last != "\n"
    shown, room = 0, MAX_RESULT
    for number, line in enumerate(split_lines([window]), first):
        if len(line) > MAX_RESULT:
            line = f"{line[:MAX_RESULT]} [The line is cut. Use grep or a command for the rest.]"
        line = f"{number}\t{line}" if numbered else line
        if shown and (room <= len(line) or shown == count):
            break
        shown, room = shown + 1, room - len(line) - 1
        yield line
    if not shown:
        yield f"[The file has {total} lines.]"
    elif first + shown <= total:
        yield f"[{total} lines in all. Read on with {parameter}={first + shown}.]"


def replace(data: bytes, old: bytes, new: bytes, limit: int) -> Iterator[tuple[int, bytes]]:
    """Yields `data.replace(old, new)` in pieces, each with its count of matches.

    Once more than `limit` bytes have been put in, the pieces are empty.
    """
    start, step = 0, max(BLOCK, len(old))
    while start < len(data):
        window = data[start : start + step + len(old) - 1]  # has all matches that begin in the step
        parts = window.split(old)
        matched = len(window) - len(parts[-1])
        parts[-1] = window[matched:step]
        start += max(matched, step)
        limit -= (count := len(parts) - 1) * len(new)
        yield count, new.join(parts) if limit >= 0 else b""


def without_colours(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = found if (found := text.find("\x1b", start + BLOCK)) > 0 else len(text)
        yield COLOURS.sub("", text[start:end])
        start = end
