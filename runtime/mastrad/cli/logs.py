"""Formats logs as plain lines or as JSON, with secrets removed."""

import logging
import sys
import threading
import time
from typing import Any

import msgspec

from mastrad.cli.terminal import sanitize
from mastrad.core.context import current_run_id
from mastrad.core.errors import log_fault
from mastrad.core.scrubber import scrub


class Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return sanitize(scrub(super().format(record)))


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        line = {"time": f"{moment}.{int(record.msecs):03}Z", "level": record.levelname.lower()}
        # Each run logs a record with `facts`. It has no free text, so it needs no scrubbing.
        if facts := getattr(record, "facts", None):
            line |= {"message": record.getMessage(), **facts}
        else:
            text = scrub(super().format(record)).encode(errors="replace").decode()
            line |= {"message": text, "logger": record.name}
            if run_id := current_run_id.get(None):
                line["run_id"] = run_id
        return msgspec.json.encode(line).decode()


def _log_uncaught(uncaught: Any) -> None:
    """Replaces Python's own report, which would print the message with any secret in it."""
    if isinstance(uncaught.exc_value, Exception):
        log_fault(logging.getLogger("mastrad"), "a thread or a finalizer", uncaught.exc_value)


def log_to_stderr(formatter: logging.Formatter, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    # No format here shows the caller, thread or process, and finding them is half of a line's cost.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.captureWarnings(True)
    threading.excepthook = sys.unraisablehook = _log_uncaught
    logging.getLogger("mastrad").setLevel(level)
