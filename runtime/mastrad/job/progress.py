"""A job's state, folded from its entries as it runs or resumes, and the history made from it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Self

import attrs

from mastrad.core import events
from mastrad.core.events import ApprovalAnswered, ApprovalRequested, ToolCall, ToolStart
from mastrad.core.messages import UNKNOWN_EFFECT, AnyMessage, Call, Message, Reply, ToolResult

INTERRUPTED = " [interrupted]"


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


def unknown_effect(call: Call, why: str) -> ToolResult:
    return ToolResult(call.id, call.tool, f"The call {why}. {UNKNOWN_EFFECT}", is_error=True)


def never_began(call: Call) -> ToolResult:
    return ToolResult(call.id, call.tool, "The call never began, so it did not run.", is_error=True)


def project(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Follows each reply with exactly one result for each of its calls, in the calls' order."""
    results = {entry.call_id: entry for entry in messages if isinstance(entry, ToolResult)}
    history: list[AnyMessage] = []
    for message, following in itertools.zip_longest(messages, messages[1:]):
        match message:
            case Message():
                history.append(message)
            case Reply(finish="interrupted"):
                if message.text and isinstance(following, Message):  # else the step was done again
                    history.append(attrs.evolve(message, text=message.text + INTERRUPTED))
            case Reply() if message.text or message.calls:  # providers refuse an empty one
                history.append(message)
                for call in message.calls:
                    history.append(results.get(call.id) or unknown_effect(call, "was interrupted"))
    return history
