"""Counts the values in JSON and msgpack before they are decoded.

One byte can decode to a list of 56, so a limit on size alone bounds neither memory nor time. Each
list, map, key and scalar is one value. The counters take their input in chunks, split anywhere.
"""

import attrs

MAX_VALUES = 250_000

_CHUNK = 2**16


class TooManyValues(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it holds more than {limit:,} values (lists, maps, keys and items)")


@attrs.define
class JsonCounter:
    """Counts one document, by the punctuation outside its strings."""

    _limit: int = MAX_VALUES
    _values: int = 1
    _in_string: bool = False
    _held: bytes = b""  # a last backslash or opening bracket, whose meaning depends on the next

    def feed(self, chunk: bytes) -> None:
        """Raises `TooManyValues`."""
        if b"\\" in (chunk := self._held + chunk):
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._held = chunk[-1:] if chunk.endswith((b"\\", b"[", b"{")) else b""
        pieces = chunk.removesuffix(self._held).split(b'"')
        outside = b'"'.join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        marks = len(outside) - len(outside.translate(None, b"[{,:"))
        self._values += marks - outside.count(b"[]") - outside.count(b"{}")
        if self._values > self._limit:
            raise TooManyValues(self._limit)


def check_json_values(text: str | bytes, limit: int = MAX_VALUES) -> None:
    """Raises `TooManyValues` if a whole document has more than `limit`."""
    if len(text) > limit:
        counter = JsonCounter(limit)
        for start in range(0, len(text), _CHUNK):
            chunk = text[start : start + _CHUNK]
            counter.feed(chunk if isinstance(chunk, bytes) else chunk.encode(errors="replace"))


def _msgpack_format(first: int) -> tuple[int, int, int]:
    """Describes the format that a byte begins, as `(width, length, children)`.

    Its length is `length` plus the number in the next `width` bytes. That counts entries of
    `children` values each or, if there are no children, the bytes that follow.
    """
    if 0x80 <= first < 0xA0:  # fixmap, fixarray
        return 0, first & 0xF, 2 if first < 0x90 else 1
    if 0xA0 <= first < 0xC0:  # fixstr
        return 0, first & 0x1F, 0
    for start, formats in (
        (0xC4, [(width, 0, 0) for width in (1, 2, 4)]),  # bin
        (0xC7, [(width, 1, 0) for width in (1, 2, 4)]),  # ext
        (0xCA, [(0, size, 0) for size in (4, 8, 1, 2, 4, 8, 1, 2, 4, 8)]),  # float, uint, int
        (0xD4, [(0, 1 + size, 0) for size in (1, 2, 4, 8, 16)]),  # fixext
        (0xD9, [(width, 0, 0) for width in (1, 2, 4)]),  # str
        (0xDC, [(2, 0, 1), (4, 0, 1), (2, 0, 2), (4, 0, 2)]),  # array, map
    ):
        if 0 <= first - start < len(formats):
            return formats[first - start]
    return 0, 0, 0


_MSGPACK_FORMATS = [_msgpack_format(first) for first in range(256)]


@attrs.define
class MsgpackCounter:
    """Counts each document of a stream, by the lengths that its lists and maps declare.

    msgpack's own limits are on one list or map, and its hooks run only once that is built.
    """

    _values: int = 0
    _missing: int = 0  # values of this document that have yet to begin
    _skip: int = 0  # bytes of a scalar that have yet to come
    _header: bytes = b""  # if the last chunk ended in the middle of one

    def feed(self, chunk: bytes | bytearray) -> None:
        """Raises `TooManyValues`."""
        data, self._header = self._header + chunk, b""
        at, end, values, missing = self._skip, len(data), self._values, self._missing
        while at < end:
            width, length, children = _MSGPACK_FORMATS[data[at]]
            if width:
                if at + width >= end:
                    self._header, at = data[at:], end
                    break
                length += int.from_bytes(data[at + 1 : at + 1 + width])
            if missing:
                missing -= 1
            else:
                values = 1
            at += 1 + width
            if not children:
                at += length
            elif length:
                missing += length * children
                if (values := values + length * children) > MAX_VALUES:
                    raise TooManyValues(MAX_VALUES)
        self._skip, self._values, self._missing = at - end, values, missing
