"""A schedule as a user writes it, and as it is once checked."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

import attrs

from mastrad.core.problems import Location, caller
from mastrad.job.run import WORKFLOW

if TYPE_CHECKING:  # a project with no schedule never imports it
    from mastrad.schedules.cron import Cron

Kind = Literal["agent", "workflow"]


@attrs.frozen(kw_only=True)
class Schedule:
    """`prompt` and `input` may be functions of the due time, which return `None` to let it pass."""

    cron: str
    timezone: str = "UTC"
    agent: str | None = None
    prompt: str | Callable[[datetime], str | Awaitable[str | None] | None] | None = None
    workflow: str | None = None
    input: Any = None
    thread: str | None = None
    resource: str | None = None
    location: Location = attrs.field(factory=caller, repr=False)


@attrs.frozen
class ScheduleSpec:
    id: str
    cron: Cron
    kind: Kind
    target: str
    input: Any
    """An agent's prompt or a workflow's input, or a function that gives it."""
    thread: str | None
    resource: str | None
    location: Location

    @property
    def runnable(self) -> str:
        """The id of its agent or workflow."""
        return self.target if self.kind == "agent" else WORKFLOW + self.target

    def owned_by(self, agent: str) -> ScheduleSpec:
        """Puts an agent's id in the id and the target of a schedule in that agent's folder."""
        return attrs.evolve(self, id=agent + self.id.removeprefix(self.target), target=agent)
