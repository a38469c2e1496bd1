"""Receives the daemon's signals, and ends the process if it has not stopped in time."""

import contextlib
import faulthandler
import itertools
import math
import os
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator

import attrs
import trio

STOP_GRACE = 25.0  # from the end of the drain
FORCED_STOP_GRACE = 8.0  # from a second signal

_STOPS = signal.SIGTERM, signal.SIGINT
_SIGNALS = *_STOPS, signal.SIGHUP


@attrs.define
class ExitTimer:
    """Ends the process, with status 1, some time after a signal to stop."""

    drain_timeout: Callable[[], float]
    _deadline: float = math.inf
    _discard: int = attrs.Factory(lambda: os.open(os.devnull, os.O_WRONLY))

    def on_stop_signal(self, count: int) -> None:
        """Sets the timer, or brings it forward."""
        seconds = self.drain_timeout() + STOP_GRACE if count == 1 else FORCED_STOP_GRACE
        self._deadline = min(self._deadline, (now := time.monotonic()) + min(seconds, 2**31))
        left = max(self._deadline - now, 0.001)
        # Its thread needs no GIL. The traceback is discarded, since stderr may be full.
        faulthandler.dump_traceback_later(left, exit=True, file=self._discard)


@contextlib.contextmanager
def receive_signals(timer: ExitTimer) -> Iterator[AsyncIterator[int]]:
    """Yields the signals for the event loop, and tells `timer` of them even if that is blocked.

    A handler cannot run while the main thread waits in C, and another thread cannot run while it
    holds the GIL, as in a regular expression. So each of the two counts the signals.
    """
    send, receive = trio.open_memory_channel[int](math.inf)
    loop, handled = trio.lowlevel.current_trio_token(), itertools.count(1)
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def handle(number: int, _: object) -> None:
        if number in _STOPS:
            timer.on_stop_signal(next(handled))

    def forward() -> None:
        seen = itertools.count(1)
        with os.fdopen(reader, "rb", 0) as pipe, contextlib.suppress(trio.RunFinishedError):
            for [number] in iter(lambda: pipe.read(1), b""):
                if number in _STOPS:
                    timer.on_stop_signal(next(seen))
                if number in _SIGNALS:
                    loop.run_sync_soon(send.send_nowait, number)
                else:  # wakes the loop, which runs the handler that someone else has set
                    loop.run_sync_soon(lambda: None)

    def restore() -> None:
        if handlers:
            signal.set_wakeup_fd(trios_writer)
        while handlers:
            signal.signal(*handlers.popitem())

    trios_writer = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    handlers = {number: signal.signal(number, handle) for number in _SIGNALS}
    os.register_at_fork(after_in_child=restore)  # or a child's signal would count as ours
    threading.Thread(target=forward, name="signals", daemon=True).start()
    try:
        yield receive
    finally:
        restore()
        os.close(writer)
