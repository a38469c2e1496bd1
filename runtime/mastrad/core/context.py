"""What a user's function can know about the run that calls it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import attrs

current_run_id: ContextVar[str] = ContextVar("current_run_id")  # for the logs
USER_THREAD = "mastrad user code"  # a thread's name while it runs a user's function


@attrs.define(kw_only=True)
class RunContext:
    """Annotate a tool's parameter with this class to receive one. The model does not see it."""

    run_id: str = ""
    context: dict[str, Any] = attrs.field(factory=dict, repr=False)  # it may hold tokens
    resource: str | None = None
    thread: str | None = None
    workspace: Any = None
    deps: Any = attrs.field(default=None, repr=False)
    emit: Callable[[str], None] = attrs.field(default=lambda text: None, repr=False)
    """Streams progress to the run's watchers, as a `tool-output` event. Any thread may call it."""
    idempotency_key: str = ""
    """The same on every try of one tool call, and different for every other call."""
    cancelled: bool = False
    """Turns true once nobody waits for this call, so that a thread can stop by itself."""
