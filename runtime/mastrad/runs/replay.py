"""A run's events, told again from the journal. Pure."""

from collections.abc import Iterable, Iterator
from typing import Any

from mastrad.core import events
from mastrad.core.convert import converter
from mastrad.core.events import ReasoningDelta, TextDelta
from mastrad.core.messages import Reply
from mastrad.store.rows import StoredEntry, StoredRun

Told = tuple[int, str, events.Event]
"""An event, after its `seq` and its agent."""


def stored_events(entries: Iterable[StoredEntry]) -> Iterator[Told]:
    for stored in entries:
        if isinstance(entry := stored.entry, events.StoredEvent):
            yield stored.seq, stored.agent, entry
        elif isinstance(entry, Reply):
            said = thought = 0
            for seq, length in stored.marks:
                if length >= 0:
                    yield seq, stored.agent, TextDelta(entry.text[said : (said := said + length)])
                else:
                    piece = entry.reasoning[thought : (thought := thought - length)]
                    yield seq, stored.agent, ReasoningDelta(piece)


def ending_events(run: StoredRun) -> Iterator[Told]:
    ending = [] if run.crashed or run.result.status == "running" else events.ending(run.result)
    for seq, event in enumerate(ending, run.seq - len(ending) + 1):
        yield seq, run.agent, event


def replay(run_id: str, told: Iterable[Told], after: int, until: float) -> Iterator[dict[str, Any]]:
    """Only deltas with consecutive `seq` are merged, so any `seq` is a safe place to go on from."""
    wanted = sorted(
        {seq: (seq, agent, e) for seq, agent, e in told if after < seq <= until}.items()
    )
    pieces = []
    for index, (_, (seq, agent, event)) in enumerate(wanted, 1):
        body = converter.unstructure(event)
        if isinstance(event, TextDelta | ReasoningDelta):
            pieces.append(event.text)
            following = wanted[index][1] if index < len(wanted) else None
            if following and (seq + 1, agent, type(event)) == (*following[:2], type(following[2])):
                continue
            body, pieces = {"text": "".join(pieces)}, []
        yield events.envelope(run_id, seq, event.type, agent, body)
