"""What a job runs, and what all the jobs of one run share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import attrs

from mastrad.actors.bus import Bus
from mastrad.core.events import Billed, Entry, ToolCall
from mastrad.core.options import RunOptions
from mastrad.core.problems import Location
from mastrad.job.publisher import Publisher
from mastrad.models.catalog import Models
from mastrad.models.judge import Judge
from mastrad.store.journal import Claim

WORKFLOW = "workflow:"  # starts a workflow's id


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
    turn: int
    context: dict[str, Any] = attrs.field(repr=False)
    temporary_workspace: bool
    journal: Claim
    events: Publisher
    earlier: Mapping[str, Sequence[Entry]]
    """What each job recorded before the run resumed."""
    runnables: Mapping[str, Runnable]
    """The top-level agents and the workflows by id, as they were when the run began or resumed."""
    bus: Bus[Any]
    models: Models
    deps: Any = attrs.field(repr=False)

    def billed_earlier(self, job: str) -> Iterator[Billed]:
        """Yields that job's earlier requests, with those of all the jobs under it."""
        for entry in self.earlier.get(job, ()):
            if isinstance(entry, Billed):
                yield entry
            elif isinstance(entry, ToolCall):
                yield from self.billed_earlier(entry.call_id)
