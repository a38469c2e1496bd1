"""Projects recorded messages into the history that a model is sent, repairing it on the way."""

import itertools
from collections.abc import Sequence

import attrs

from mastrad.core.messages import UNKNOWN_EFFECT, AnyMessage, Call, Message, Reply, ToolResult

INTERRUPTED = " [interrupted]"


def unknown_effect(call: Call, why: str) -> ToolResult:
    return ToolResult(call.id, call.tool, f"The call {why}. {UNKNOWN_EFFECT}", is_error=True)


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
