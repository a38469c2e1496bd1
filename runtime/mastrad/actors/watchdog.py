"""Logs the stack of whatever blocks the event loop."""

import inspect
import logging
import sys
import threading
import traceback
from types import FrameType

import trio

log = logging.getLogger(__name__)

INTERVAL = 0.2  # seconds; a block of three times this is always caught


async def watch_event_loop(*, task_status: trio.TaskStatus[None]) -> None:
    stopped = threading.Event()
    arguments = (trio.lowlevel.current_trio_token(), threading.get_ident(), stopped)
    threading.Thread(target=_watch, args=arguments, name="watchdog", daemon=True).start()
    task_status.started()
    try:
        await trio.sleep_forever()
    finally:
        stopped.set()


def _watch(loop: trio.lowlevel.TrioToken, thread: int, stopped: threading.Event) -> None:
    while not stopped.wait(INTERVAL):
        answered = threading.Event()
        try:
            loop.run_sync_soon(answered.set)
        except trio.RunFinishedError:
            return
        suspect = None
        while not answered.wait(INTERVAL) and not stopped.is_set():
            stack = _task_stack(thread)
            # A loop that is merely busy is in another task each time that we look.
            if stack and stack[0][0] is suspect:
                lines = "".join(traceback.StackSummary.extract(stack[-8:]).format()).rstrip()
                fix = "Make the function a plain `def`, which runs in a thread."
                message = "this code blocks the event loop, and every run waits for it."
                log.warning("%s %s\n%s", message, fix, lines)
                answered.wait()
            suspect = stack[0][0] if stack else None


def _task_stack(thread: int) -> list[tuple[FrameType, int]]:
    """Returns the frames of the task that `thread` is running, outermost first."""
    frame = sys._current_frames().get(thread)
    stack = list(traceback.walk_stack(frame)) if frame else []
    while stack and not stack[-1][0].f_code.co_flags & inspect.CO_COROUTINE:
        stack.pop()
    return stack[::-1]
