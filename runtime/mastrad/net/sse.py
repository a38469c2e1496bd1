"""Parses server-sent events, with no I/O. The chunks may be split at any byte."""

import codecs


class EventStream:
    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._data: list[bytes] = []
        self._name = b""
        self._after_cr = False
        self._first_line = True

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """Returns the name and data of each event that `chunk` completes. It must not be empty."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else None
        if lines and (self._unfinished or self._first_line):
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
            if self._first_line:
                lines[0], self._first_line = lines[0].removeprefix(codecs.BOM_UTF8), False
        if rest:
            self._unfinished.append(rest)

        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append((self._name, b"\n".join(data)))
                    data.clear()
                self._name = b""
            elif line.startswith(b"data:") or line == b"data":
                data.append(line[5:].removeprefix(b" "))
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
        return events
