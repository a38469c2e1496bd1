"""Finds the hooks that apply to a job, and calls one. Whatever goes wrong fails the run."""

import functools
import logging
from typing import Any

from mastrad.agent.job import Job
from mastrad.core.errors import MastradError
from mastrad.core.events import TripwireFired
from mastrad.core.secrets import redact
from mastrad.processors.definition import Hook, Tripwire
from mastrad.tools.invoke import UserCodeError, invoke

log = logging.getLogger(__name__)


class Tripped(Exception):
    def __init__(self, trip: TripwireFired) -> None:
        self.trip = trip


def hooks_of(job: Job, *kinds: str) -> list[Hook]:
    return [hook for hook in job.hooks if hook.kind in kinds]


async def call_hook(
    job: Job, hook: Hook, *args: Any, returns: Any = object, final: bool = False
) -> Any:
    """The replacement for the last of `args`, which must be one of `returns`. Raises `Tripped`."""
    extras = {
        name: job.context() if what == "context" else job if what == "job" else final
        for name, what in hook.wants
    }
    try:
        value = await invoke(functools.partial(hook.function, *args, **extras), job.threads)
    except UserCodeError as error:
        if isinstance(cause := error.__cause__, Tripwire):
            raise Tripped(TripwireFired(cause.reason, hook.processor, cause.retry)) from None
        if isinstance(cause, MastradError):
            raise failure(hook, f"failed: {error.message}") from None
        # An exception may quote the very text that was to be removed, so no client reads it.
        log.error("%s: %s", hook.location, redact(error.message, job.run.context))
        raise failure(hook, f"raised {type(cause).__name__}. The log has its message.") from None
    if value is None:
        return args[-1]
    if not isinstance(value, returns):
        raise failure(hook, f"returned a {type(value).__name__}. See its hook in the docs.")
    return value


def failure(hook: Hook, what: str) -> MastradError:
    return MastradError("processor_failed", f"{hook.location}: processor {hook.processor!r} {what}")
