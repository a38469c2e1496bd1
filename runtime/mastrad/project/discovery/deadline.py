"""Runs a module's code in a thread, and gives it up if it hangs."""

import ctypes
import importlib._bootstrap
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType

import outcome

from mastrad.core.problems import ConfigError, Location
from mastrad.project.discovery.modules import forget

PATIENCE = 1.0  # before an import is given up merely because its file was saved again
PACKAGE_DEADLINE = 120.0  # an installed package may be slow to import, and is not being edited


def run_with_deadline(
    work: Callable[[], object], path: Path, seconds: float, is_own: Callable[[Path], bool]
) -> None:
    outcomes: list[outcome.Outcome[object]] = []
    thread = threading.Thread(target=lambda: outcomes.append(outcome.capture(work)), daemon=True)
    began = last_in_package = time.time()
    thread.start()
    while True:
        thread.join(0.05)
        if outcomes:
            outcomes[0].unwrap()
            return
        now, stack = time.time(), _stack(thread)
        own = [frame for frame in stack if is_own(_file(frame))]
        if any(frame.f_code.co_name == "<module>" and frame not in own for frame in stack):
            last_in_package = now if now - began < PACKAGE_DEADLINE else last_in_package
        elif now - began > PATIENCE and any(
            _saved_between(_file(frame), began, now) for frame in own
        ):
            break  # the fix may have come already
        if now - last_in_package > seconds:
            break

    location = Location(_file(own[0]), own[0].f_lineno) if own else Location(path)
    _abandon(thread, own)
    fix = "Move slow work into a function or the lifespan, or raise [daemon] import_timeout."
    raise Hang(location, f"the import was still here after {now - began:.0f} s", fix=fix)


class Hang(ConfigError):
    pass


def _abandon(thread: threading.Thread, frames: list[FrameType]) -> None:
    for frame in frames:
        if frame.f_code.co_name == "<module>":
            forget(name := frame.f_globals["__name__"])
            # Or the next import of this name would wait for ever on the lock that the thread holds.
            vars(importlib._bootstrap)["_module_locks"].pop(name, None)
    # Ends a busy loop now, and a blocked call when it returns.
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    )


def _stack(thread: threading.Thread) -> list[FrameType]:
    """Innermost first."""
    top = sys._current_frames().get(thread.ident or 0)
    return [frame for frame, _ in traceback.walk_stack(top)] if top else []


def _file(frame: FrameType) -> Path:
    return Path(frame.f_code.co_filename)


def _saved_between(file: Path, start: float, end: float) -> bool:
    return not file.exists() or start < file.stat().st_ctime <= end
