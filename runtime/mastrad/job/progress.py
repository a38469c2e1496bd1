"""A job's state, folded from its entries: the same way as it runs, and when it resumes."""

from collections.abc import Iterable
from typing import Self

import attrs

from mastrad.core import events
from mastrad.core.events import ApprovalAnswered, ApprovalRequested, ToolCall, ToolStart
from mastrad.core.messages import AnyMessage, Message, Reply, ToolResult


@attrs.define
class Progress:
    messages: list[AnyMessage] = attrs.Factory(list)
    steps: int = 0
    in_step: bool = False
    corrections: int = 0
    reply: Reply | None = None
    """The last, even if it was cut off."""
    pending_reply: Reply | None = None
    """The last, if it is whole and nothing has been asked since."""
    calls: dict[str, events.Entry] = attrs.Factory(dict)
    """The last that is known of each call of this step."""
    tripwire: str | None = None

    @classmethod
    def of(cls, entries: Iterable[events.Entry]) -> Self:
        progress = cls()
        for entry in entries:
            progress.add(entry)
        return progress

    def add(self, entry: events.Entry) -> None:
        match entry:
            case events.StepStart():
                self.steps, self.in_step, self.pending_reply = entry.step, True, None
                self.calls.clear()
            case events.StepFinish():
                self.in_step = False
            case Reply():
                self.messages.append(entry)
                self.reply = entry
                self.pending_reply = None if entry.finish == "interrupted" else entry
            case Message():
                self.messages.append(entry)
                self.corrections += self.steps > 0
                self.pending_reply = None
            case ToolResult():
                self.messages.append(entry)
                self.calls[entry.call_id] = entry
            case events.TripwireFired(retry=False):
                self.tripwire = entry.reason
            case ToolCall() | ToolStart() | ApprovalRequested() | ApprovalAnswered():
                self.calls[entry.call_id] = entry
            case events.ResumeValue() | events.RepeatStep():
                self.calls[entry.call_id] = entry
