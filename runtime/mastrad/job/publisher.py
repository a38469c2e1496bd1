"""Numbers a run's events, and sends them to its watchers in this process."""

from collections.abc import Iterator
from typing import Any

import attrs

from mastrad.core.events import Entry, ReasoningDelta, Sink, TextDelta, envelope
from mastrad.store.journal import Marks
from mastrad.telemetry import Observer


@attrs.define(eq=False)
class Draft:
    """The reply that a job is streaming. It reaches the journal only as a whole."""

    agent: str
    model: str = ""
    deltas: list[tuple[int, TextDelta | ReasoningDelta]] = attrs.Factory(list)
    """Each with its `seq`."""

    def text(self, kind: type[TextDelta | ReasoningDelta] = TextDelta) -> str:
        return "".join(delta.text for _, delta in self.deltas if isinstance(delta, kind))

    def marks(self) -> Marks:
        return [(n, len(d.text) if type(d) is TextDelta else -len(d.text)) for n, d in self.deltas]


@attrs.define(eq=False)
class Publisher:
    run_id: str
    seq: int
    _observe: Observer | None
    sinks: list[tuple[Sink, int]] = attrs.Factory(list)
    """Each with the `seq` after which it wants events."""
    backpressure: Sink | None = None
    """The caller's sink: the one watcher that the run waits for."""
    drafts: set[Draft] = attrs.Factory(set)

    def publish(self, agent: str, kind: str, body: dict[str, Any]) -> None:
        self.seq += 1
        for sink, after in self.sinks:
            if self.seq > after:
                sink.send(envelope(self.run_id, self.seq, kind, agent, body))

    def trace(self, job: str, agent: str, entry: Entry) -> None:
        if self._observe:
            self._observe(self.run_id, job, agent, entry)

    async def wait_writable(self) -> None:
        if self.backpressure:
            await self.backpressure.wait_writable()

    def unstored(self) -> Iterator[dict[str, Any]]:
        """Yields the deltas that have been published, but are not in the journal yet."""
        for draft in self.drafts:
            for seq, delta in draft.deltas:
                yield envelope(self.run_id, seq, delta.type, draft.agent, {"text": delta.text})
