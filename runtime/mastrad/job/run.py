"""What a job runs, and what all the jobs of one run share: its journal and its events."""

from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import attrs

from mastrad.actors.bus import Bus
from mastrad.core.events import Billed, Entry, ReasoningDelta, Sink, TextDelta, ToolCall, envelope
from mastrad.core.options import RunOptions
from mastrad.core.problems import Location
from mastrad.models.catalog import Models
from mastrad.models.judge import Judge
from mastrad.store.journal import Claim, Marks
from mastrad.telemetry import Observer

WORKFLOW = "workflow:"  # starts a workflow's id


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
    """Numbers a run's events, and sends them to its watchers in this process."""

    run_id: str
    seq: int
    _observe: Observer | None
    sinks: list[tuple[Sink, int]] = attrs.Factory(list)
    """Each with the `seq` after which it wants events."""
    backpressure: Sink | None = None
    """The caller's sink: the one watcher that the run waits for."""
    drafts: list[Draft] = attrs.Factory(list)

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


@attrs.frozen
class Hook:
    """One method of a processor."""

    kind: str
    processor: str
    function: Callable[..., Any]
    location: Location
    wants: tuple[tuple[str, str], ...]
    """Each further parameter's name, and what it takes: `context`, `final` or `judge`."""
    judge: Judge | None = attrs.field(default=None, eq=False)


@attrs.frozen
class Hooks:
    own: tuple[Hook, ...] = ()
    for_children: tuple[Hook, ...] = ()
    """The output processors' hooks: what a sub-agent says reaches the same clients."""
    screens_input: bool = False


class Runnable(Protocol):
    """A checked agent or workflow. The actor at its `address` knows how to execute it."""

    @property
    def id(self) -> str: ...
    @property
    def address(self) -> str: ...
    @property
    def description(self) -> str: ...
    @property
    def definition(self) -> object: ...
    @property
    def options(self) -> RunOptions: ...
    @property
    def hooks(self) -> Hooks: ...

    def prompt(self, arguments: Any) -> str:
        """Checks the arguments of a call to it as a tool, and returns its job's input."""

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of those arguments."""


@attrs.frozen(eq=False, kw_only=True)
class Run:
    id: str
    resource: str | None
    thread: str | None
    owner: Hashable
    """The end user, as limiters know them."""
    turn: int
    context: dict[str, Any] = attrs.field(repr=False)
    temporary_workspace: bool
    operator_workspace: bool
    temporary_files: set[str] = attrs.Factory(set)
    """The workspaces in which it has been given temporary files, since it began or resumed."""
    journal: Claim
    events: Publisher
    earlier: Mapping[str, Sequence[Entry]]
    """What each job recorded before the run resumed."""
    runnables: Mapping[str, Runnable]
    """The top-level agents and the workflows by id, as they were when the run began or resumed."""
    bus: Bus[Any]
    pace: Callable[[Hashable], Awaitable[object]]
    """Awaited before each step, to share the event loop among end users."""
    models: Models
    deps: Any = attrs.field(repr=False)

    def billed_earlier(self, job: str) -> Iterator[Billed]:
        """Yields that job's earlier requests, with those of all the jobs under it."""
        for entry in self.earlier.get(job, ()):
            if isinstance(entry, Billed):
                yield entry
            elif isinstance(entry, ToolCall):
                yield from self.billed_earlier(entry.call_id)
