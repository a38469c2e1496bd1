"""What a job's entries add up to. The same fold serves a job as it runs, and one that resumes."""

import attrs

from mastrad.core import events
from mastrad.core.events import (
    ApprovalAnswered,
    ApprovalRequested,
    ResumeValue,
    ToolCall,
    ToolStart,
)
from mastrad.core.messages import AnyMessage, Message, Reply, ToolResult


@attrs.define
class Progress:
    messages: list[AnyMessage] = attrs.Factory(list)
    steps: int = 0
    in_step: bool = False
    corrections: int = 0
    reply: Reply | None = None
    """The last, even if it was cut off."""
    standing: Reply | None = None
    """The last, if it is whole and nothing has been asked since."""
    calls: dict[str, events.Entry] = attrs.Factory(dict)
    """The last that is known of each call of this step."""
    tripwire: str | None = None

    def add(self, entry: events.Entry) -> None:
        match entry:
            case events.StepStart():
                self.steps, self.in_step, self.standing = entry.step, True, None
                self.calls.clear()
            case events.StepFinish():
                self.in_step = False
            case Reply():
                self.messages.append(entry)
                self.reply, self.standing = entry, None if entry.finish == "interrupted" else entry
            case Message():
                self.messages.append(entry)
                self.corrections += self.steps > 0
                self.standing = None
            case ToolResult():
                self.messages.append(entry)
                self.calls[entry.call_id] = entry
            case events.TripwireFired(retry=False):
                self.tripwire = entry.reason
            case (
                ToolCall() | ToolStart() | ApprovalRequested() | ApprovalAnswered() | ResumeValue()
            ):
                self.calls[entry.call_id] = entry
