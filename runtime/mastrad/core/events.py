"""The events that a run publishes, and the other entries of its journal."""

from typing import Any, ClassVar, Protocol

import attrs

from mastrad.core.messages import AnyMessage, Reply, ToolResult, Usage
from mastrad.core.results import FinishReason, RunResult, Status


@attrs.frozen
class Start:
    type: ClassVar = "start"


@attrs.frozen
class StepStart:
    type: ClassVar = "step-start"
    step: int
    model: str


@attrs.frozen
class TextDelta:
    type: ClassVar = "text-delta"
    text: str


@attrs.frozen
class ReasoningDelta:
    type: ClassVar = "reasoning-delta"
    text: str


@attrs.frozen
class Retry:
    """The step starts over on `model` after `delay` seconds; its text so far is void."""

    type: ClassVar = "retry"
    model: str
    delay: float
    reason: str


@attrs.frozen
class ToolCall:
    type: ClassVar = "tool-call"
    call_id: str
    tool: str
    args: Any


@attrs.frozen
class ApprovalRequested:
    type: ClassVar = "tool-call-approval"
    approval_id: str
    call_id: str
    tool: str
    args: Any


@attrs.frozen
class ToolOutput:
    type: ClassVar = "tool-output"
    call_id: str
    tool: str
    text: str


@attrs.frozen
class StepFinish:
    type: ClassVar = "step-finish"
    step: int
    model: str
    usage: Usage


@attrs.frozen
class TripwireFired:
    """A processor has stopped something. Without `retry`, that ends the job."""

    type: ClassVar = "tripwire"
    reason: str
    processor: str
    retry: bool


@attrs.frozen
class Error:
    type: ClassVar = "error"
    code: str
    message: str


@attrs.frozen
class Finish:
    type: ClassVar = "finish"
    status: Status
    finish_reason: FinishReason | None
    usage: Usage


@attrs.frozen
class ApprovalAnswered:
    type: ClassVar = "answer"
    approval_id: str
    call_id: str
    approve: bool
    reason: str | None


@attrs.frozen
class ResumeValue:
    """The value that a workflow's step has waited for."""

    type: ClassVar = "given"
    call_id: str
    value: Any


@attrs.frozen
class HiddenResult(ResumeValue):
    """A step's result that no client may see. It is stored, and read back, as a `ResumeValue`."""


@attrs.frozen
class RepeatStep:
    """Allows a workflow's step that was interrupted to run again."""

    type: ClassVar = "repeat"
    call_id: str


@attrs.frozen
class ToolStart:
    """From here on, the call may have had its effect."""

    type: ClassVar = "tool-start"
    call_id: str


@attrs.frozen
class Summary:
    """Replaces a thread's turns up to `through`."""

    type: ClassVar = "summary"
    through: int
    text: str
    model: str
    usage: Usage
    cost: float | None = None
    skills: tuple[str, ...] = ()
    """Those that were loaded in these turns, as the model saw them."""


@attrs.frozen
class SideRequest:
    """A request that is no part of the conversation, such as a guard's, but is paid for."""

    type: ClassVar = "aside"
    model: str
    usage: Usage
    cost: float | None


Delta = TextDelta | ReasoningDelta | ToolOutput
StoredEvent = (
    Start
    | StepStart
    | Retry
    | ToolCall
    | ApprovalRequested
    | ToolResult
    | StepFinish
    | TripwireFired
    | Error
    | Finish
)
Event = Delta | StoredEvent
Answer = ApprovalAnswered | ResumeValue | RepeatStep
Entry = AnyMessage | StoredEvent | Answer | ToolStart | Summary | SideRequest
"""What the journal keeps."""
Billed = Reply | Summary | SideRequest


class NullSink:
    """The sink of a caller that wants no events."""

    def send(self, event: dict[str, Any]) -> None:
        pass

    async def wait_writable(self) -> None:
        pass


def envelope(run_id: str, seq: int, kind: str, agent: str, body: dict[str, Any]) -> dict[str, Any]:
    return {"run_id": run_id, "seq": seq, "type": kind, "agent": agent, **body}


def ending(result: RunResult) -> list[Error | Finish]:
    finish = Finish(result.status, result.finish_reason, result.usage)
    return [Error(result.error.code, result.error.message), finish] if result.error else [finish]


class Sink(Protocol):
    """Where a watcher takes a run's events."""

    def send(self, event: dict[str, Any]) -> None: ...

    async def wait_writable(self) -> None:
        """Returns at once unless the watcher has fallen behind."""
