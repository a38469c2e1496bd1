"""Chooses what a prompt repeats of a thread's stored turns.

What is left out or replaced is stored as such, so that it is not read again and the start of the
prompt stays the same. The journal keeps the originals.
"""

import contextlib
import math
from collections.abc import Iterable

import attrs

from mastrad.core.events import Summary
from mastrad.core.messages import AnyMessage, Message, Part, Reply, ToolResult
from mastrad.core.text import estimate_tokens
from mastrad.memory.attachments import attachments_of, bytes_of, tokens_of, without
from mastrad.store.history import History, StoredTurn

CONTEXT_WINDOW = 100_000
MAX_UNFINISHED = 3  # turns in a row
UNANSWERED = 0.1  # of the window, for turns that ended before they had done anything
EXCERPT = 1000  # characters
MAX_ATTACHED = 8 * 2**20  # bytes, in all the earlier turns
ATTACHED = 0.5  # of the window

_NO_ROOM = "it was left out for lack of room"
_WITHHELD = "[The result was withheld.]"


@attrs.define
class Turn:
    number: int
    run_id: str
    entries: dict[int, AnyMessage]
    """Its messages, by their position in the run's journal."""
    finished: bool
    takes_room: bool
    """It finished, or it called tools, whose effects the model must know of."""
    _tokens: int = 0

    @property
    def tokens(self) -> int:
        self._tokens = self._tokens or size(self.entries.values())
        return self._tokens

    @property
    def messages(self) -> Iterable[AnyMessage]:
        return self.entries.values()

    def replace(self, n: int, message: AnyMessage) -> None:
        self.entries[n], self._tokens = message, 0


def size(messages: Iterable[AnyMessage]) -> int:
    """Estimates their size in tokens."""
    total = 0
    for message in messages:
        total += 6 + estimate_tokens(message.text)
        if isinstance(message, Reply):
            for call in message.calls:
                total += 6 + estimate_tokens(call.arguments)
        elif parts := attachments_of(message):
            total += sum(map(tokens_of, parts))
    return total


async def read_turns(
    store: History, last_messages: int | None, window: int | None
) -> tuple[Summary | None, list[Turn]]:
    """Reads the last summary and the turns after it, or the turns that fit `last_messages`."""
    summary, newest_first = await store.read(last_messages)
    budget = _AttachmentBudget(store, window * ATTACHED if window else math.inf)
    room, spare_tokens = last_messages or math.inf, (window or CONTEXT_WINDOW) * UNANSWERED
    turns: list[Turn] = []
    unfinished = 0
    async with contextlib.aclosing(newest_first):
        async for stored in newest_first:
            turn = _repeatable(stored)
            if turn.finished:
                if len(turn.entries) > room and room != last_messages:
                    break
                room, unfinished = room - len(turn.entries), 0
            elif turn.entries and unfinished < MAX_UNFINISHED and _cost(turn) <= spare_tokens:
                spare_tokens, unfinished = spare_tokens - _cost(turn), unfinished + 1
                for n, message in turn.entries.items():
                    if message is not stored.entries[n]:
                        store.replace(turn.run_id, n, message)
            else:
                store.leave_out(turn.run_id)
                continue
            budget.admit(turn)
            turns.append(turn)
            if turn.finished and room < 2:  # too little for a message and its reply
                break
    budget.free_half()
    return summary, turns[::-1]


def _cost(turn: Turn) -> int:
    return 0 if turn.takes_room else turn.tokens


def _repeatable(stored: StoredTurn) -> Turn:
    """Trims a turn's last messages if they may have failed it, since they would fail later ones."""
    last = next(reversed(stored.entries.values()), None)
    if type(last) is Reply and last.is_answer and stored.status != "failed" and not stored.tripped:
        return Turn(stored.number, stored.run_id, stored.entries, True, True)  # as most turns are
    replies = {n: each for n, each in stored.entries.items() if isinstance(each, Reply)}
    refused = bool(replies) and replies[max(replies)].finish == "refusal"
    blocked, worked = stored.tripped or refused, any(reply.calls for reply in replies.values())
    answered = max((n for n, reply in replies.items() if reply.is_answer), default=None)
    failed = blocked or stored.status == "failed"
    if answered is not None and not failed:
        return Turn(stored.number, stored.run_id, stored.entries, True, True)
    entries: dict[int, AnyMessage] = {}
    for n, message in stored.entries.items():
        if not failed:  # no model has accepted it, and an attachment is the likeliest to be refused
            if isinstance(message, Message):
                entries[n] = (
                    Message(message.text, message.role) if attachments_of(message) else message
                )
        elif answered is None or (blocked and not worked):
            break
        elif n <= answered:
            entries[n] = message
        elif isinstance(message, ToolResult):
            text = _WITHHELD if blocked else message.text[:EXCERPT]
            excerpt = attrs.evolve(message, result=text, attachments=())
            entries[n] = message if excerpt == message else excerpt
    return Turn(stored.number, stored.run_id, entries, False, worked)


@attrs.define
class _AttachmentBudget:
    """Keeps the newest attachments that fit. Sizes are shares of the budget, which is 1."""

    _store: History
    _tokens: float
    _used: float = 0
    _kept: list[tuple[Turn, float]] = attrs.Factory(list)

    def admit(self, turn: Turn) -> None:
        """Takes the turns newest first."""
        kept = 0.0
        for n, message in reversed(turn.entries.items()):
            if not (parts := attachments_of(message)):
                continue
            too_large = []
            for part in parts:
                share = max(bytes_of(part) / MAX_ATTACHED, tokens_of(part) / self._tokens)
                if share <= 1:  # one that could never fit pushes no other out
                    self._used += share
                if max(share, self._used) > 1:
                    too_large.append(part)
                else:
                    kept += share
            self._drop(turn, n, too_large)
        if kept:
            self._kept.append((turn, kept))

    def free_half(self) -> None:
        """Once the budget has run out, frees enough that the next turns change nothing."""
        used = 0.0
        for index, (turn, share) in enumerate(self._kept if self._used > 1 else ()):
            if (used := used + share) > 0.5 and index > 1:  # "compare the last two" is common
                for n, message in turn.entries.items():
                    self._drop(turn, n, attachments_of(message))

    def _drop(self, turn: Turn, n: int, parts: Iterable[Part]) -> None:
        if (message := without(turn.entries[n], parts, _NO_ROOM)) is not turn.entries[n]:
            turn.replace(n, message)
            self._store.replace(turn.run_id, n, message)
