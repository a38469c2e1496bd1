"""A run's status and result."""

from typing import Any, Literal

import attrs

from mastrad.core.convert import converter
from mastrad.core.messages import NO_USAGE, Usage

Status = Literal["running", "completed", "suspended", "cancelled", "interrupted", "failed"]
FinishReason = Literal["stop", "length", "max_steps", "budget", "timeout", "tripwire", "refusal"]

RESUMABLE = ("suspended", "interrupted")


class _Keyed:
    __slots__ = ()

    def __getitem__(self, key: str) -> Any:
        """Returns a field as the socket spells it, so that both kinds of result read alike."""
        return getattr(self, key) if key == "object" else converter.unstructure(self)[key]


@attrs.define
class Cost:
    """Tokens and dollars, added up."""

    usage: Usage = NO_USAGE
    cost: float | None = None

    def add(self, usage: Usage, cost: float | None) -> None:
        """Adds one request. An unknown price makes the sum unknown."""
        if not self.usage.total_tokens:
            self.usage, self.cost = usage, cost
        elif usage.total_tokens:
            self.usage += usage
            self.cost = None if cost is None or self.cost is None else self.cost + cost


@attrs.frozen
class Approval(_Keyed):
    approval_id: str
    agent: str
    tool: str
    args: Any


@attrs.frozen
class Waiting(_Keyed):
    """A workflow's step that waits: for a value that fits `schema`, or `until` a time.

    One that was `interrupted` may have had its effect. It waits for its value, or to be repeated.
    """

    step: str
    payload: Any = None
    schema: Any = None
    until: float | None = None
    interrupted: bool = False
    name: str | None = None


@attrs.frozen
class Failure(_Keyed):
    code: str
    message: str


@attrs.frozen
class RunResult(_Keyed):
    run_id: str
    status: Status
    finish_reason: FinishReason | None = None
    text: str = ""
    object: Any = None
    model: str | None = None
    steps: int = 0
    usage: Usage = NO_USAGE
    approvals: tuple[Approval, ...] = ()
    error: Failure | None = None
    cost: float | None = None
    """In dollars, if the price of every model that was asked is known."""
    tripwire: str | None = None
    """The reason that a processor gave for ending the run."""
    waiting: tuple[Waiting, ...] = ()

    @property
    def wake_at(self) -> float | None:
        return min((each.until for each in self.waiting if each.until), default=None)

    @property
    def is_asleep(self) -> bool:
        """It is suspended, but needs nothing from anyone."""
        return bool(self.waiting) and not self.approvals and all(w.until for w in self.waiting)

    @property
    def problem(self) -> str | None:
        """Why this is not a whole answer; `None` if it is one."""
        if self.error:
            return f"failed: {self.error.message}"
        if self.status != "completed":
            return f"was {self.status}"
        if self.tripwire:
            return f"was stopped by a tripwire: {self.tripwire}"
        return None if self.finish_reason == "stop" else f"stopped early: {self.finish_reason}"
