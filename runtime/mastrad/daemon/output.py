"""Queues the daemon's stdout and stderr, so that a reader that stops cannot stop the daemon."""

import contextlib
import io
import logging
import os
import queue
import select
import stat
import sys
import threading
import time
from collections.abc import Buffer, Callable, Iterator

log = logging.getLogger(__name__)

MAX_QUEUED = 8 * 2**20
DRAIN_TIMEOUT = 2.0  # at exit, a reader that takes nothing for this long is given up
_CHUNK = 2**14


@contextlib.contextmanager
def queue_output() -> Iterator[Callable[[], None]]:
    """Replaces both streams, for `print` and for the log. Yields a function that drains them.

    They stay replaced, since the last error message must not block the exit either.
    """
    writers: dict[tuple[int, int], _QueuedWriter] = {}  # one for each file, which keeps the order
    streams: list[io.TextIOWrapper[_QueuedWriter]] = []
    for name in "stdout", "stderr":
        if not (old := getattr(sys, name)):
            continue
        file = os.fstat(old.fileno())
        if stat.S_ISREG(file.st_mode):  # it has no reader to wait for
            continue
        old.flush()
        if (key := (file.st_dev, file.st_ino)) not in writers:
            writers[key] = _QueuedWriter(old.fileno(), name)
        streams.append(
            new := io.TextIOWrapper(writers[key], old.encoding, old.errors, line_buffering=True)
        )
        setattr(sys, name, new)
        for handler in logging.root.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is old:
                handler.setStream(new)

    def drain() -> None:
        for stream in streams:
            stream.flush()
            stream.buffer.drain()

    try:
        yield drain
    finally:
        drain()
        for writer in writers.values():
            writer.exiting = True


class _QueuedWriter(io.RawIOBase):
    """Writes from a thread, and drops what comes while the queue is full.

    `write` takes no lock, since a signal handler or a finalizer may print in the middle of it.
    """

    def __init__(self, descriptor: int, name: str) -> None:
        self.name, self.exiting = name, False
        self._descriptor, self._pid = descriptor, os.getpid()
        self._queued = bytearray()
        self._dropped = 0
        self._last_write = time.monotonic()
        self._wakeups = queue.SimpleQueue[None]()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Does nothing, so that a tool that wraps `sys.stdout.buffer` cannot close the log."""

    def write(self, data: Buffer) -> int:
        data = bytes(data)
        if os.getpid() != self._pid:  # a forked child has no such thread
            return os.write(self._descriptor, data)
        if len(self._queued) > MAX_QUEUED:
            self._dropped += data.count(b"\n")
            return len(data)
        if not self._queued:
            self._last_write = time.monotonic()
        self._queued.extend(data)
        if self._wakeups.empty():
            self._wakeups.put(None)
        if self.exiting:
            self.drain()
        return len(data)

    def drain(self) -> None:
        """Waits until all is written, or until the reader has stopped."""
        start = 0.0 if self.exiting else time.monotonic()  # no second wait for the same reader
        while self._queued or self._dropped:
            if time.monotonic() > max(start, self._last_write) + DRAIN_TIMEOUT:
                return
            time.sleep(0.002)

    def _serve(self) -> None:
        while True:
            self._wakeups.get()
            while self._queued:
                written = self._write_some(self._queued[:_CHUNK])
                self._last_write = time.monotonic()
                del self._queued[:written]
            if dropped := self._dropped:
                log.warning("dropped %d lines of output, since nothing read %s", dropped, self.name)
                self._dropped -= dropped

    def _write_some(self, data: bytearray) -> int:
        try:
            return os.write(self._descriptor, data)
        except BlockingIOError:
            select.select([], [self._descriptor], [])
            return 0
        except OSError:  # the reader has gone
            return len(data)
