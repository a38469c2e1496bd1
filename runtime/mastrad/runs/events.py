"""A run's events for watchers who come late, or are in another process."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import attrs

from mastrad.core import events
from mastrad.core.convert import converter
from mastrad.core.events import ReasoningDelta, Sink, TextDelta, ToolOutput, envelope
from mastrad.core.messages import Reply
from mastrad.job.run import Publisher
from mastrad.store.journal import Claim, StoredEntry
from mastrad.store.runs import StoredRun
from mastrad.store.store import Store

RELAY_LEASE = 10.0  # seconds that a worker relays after a `watch` signal

Event = dict[str, Any]

_MERGED = (TextDelta.type, ReasoningDelta.type)


def stored_events(run_id: str, entries: Iterable[StoredEntry]) -> Iterator[Event]:
    for stored in entries:
        if isinstance(entry := stored.entry, events.StoredEvent):
            yield envelope(
                run_id, stored.seq, entry.type, stored.agent, converter.unstructure(entry)
            )
        elif isinstance(entry, Reply):
            said = thought = 0
            for seq, length in stored.marks:
                if length >= 0:
                    kind, text = TextDelta.type, entry.text[said : (said := said + length)]
                else:
                    kind = ReasoningDelta.type
                    text = entry.reasoning[thought : (thought := thought - length)]
                yield envelope(run_id, seq, kind, stored.agent, {"text": text})


def ending_events(run: StoredRun) -> Iterator[Event]:
    result = run.result
    ending = [] if run.crashed or result.status == "running" else events.ending(result)
    for seq, event in enumerate(ending, run.seq - len(ending) + 1):
        yield envelope(result.run_id, seq, event.type, run.agent, converter.unstructure(event))


def replay(found: Iterable[Event], after: int, until: float) -> Iterator[Event]:
    """Orders events, merging only consecutive deltas, so that any `seq` is a valid `after`."""
    wanted = {event["seq"]: event for event in found if after < event["seq"] <= until}
    pieces = []
    for seq, event in sorted(wanted.items()):
        if event["type"] in _MERGED:
            pieces.append(event["text"])
            following = wanted.get(seq + 1, {})
            if all(following.get(key) == event[key] for key in ("type", "agent")):
                continue
            event, pieces = {**event, "text": "".join(pieces)}, []
        yield event


async def send_all(sink: Sink, found: Iterable[Event], after: int, until: float) -> int:
    """Replays events to a sink, and returns the last `seq` that it has seen."""
    for event in replay(found, after, until):
        sink.send(event)
        await sink.wait_writable()
        after = event["seq"]
    return after


@attrs.frozen(eq=False)
class Buffer:
    """A sink that keeps events."""

    events: list[Event] = attrs.Factory(list)

    def send(self, event: Event) -> None:
        self.events.append(event)

    async def wait_writable(self) -> None:
        pass


@attrs.define
class Relay:
    """Stores a run's deltas, which the journal lacks, while another process watches it."""

    _store: Store
    _publisher: Publisher
    _buffer: Buffer = attrs.Factory(Buffer)
    _until: float = 0
    _renewed: bool = False

    def renew(self) -> None:
        if (self._buffer, 0) not in self._publisher.sinks:
            self._buffer.events.extend(self._publisher.unstored())
            self._publisher.sinks.append((self._buffer, 0))
        self._until, self._renewed = time.monotonic() + RELAY_LEASE, True

    def flush(self, claim: Claim) -> bool:
        """Queues what has been published since the last time. Returns False once it has expired."""
        if self._buffer.events or self._renewed:
            deltas = [e for e in self._buffer.events if e["type"] in (*_MERGED, ToolOutput.type)]
            self._store.signals.relay(claim, self._publisher.seq, deltas)
            self._buffer.events.clear()
            self._renewed = False
        if time.monotonic() < self._until:
            return True
        self._publisher.sinks[:] = [s for s in self._publisher.sinks if s[0] is not self._buffer]
        return False
