"""The params, and the checks on them, that several methods share."""

from collections.abc import Sequence
from typing import Any

import attrs
import trio

from mastrad.core.convert import Invalid, JsonObject
from mastrad.core.errors import MastradError
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.core.messages import Message
from mastrad.core.options import short_name
from mastrad.core.results import RunResult
from mastrad.runs.manager import Following, Runs
from mastrad.store.runs import NewRun, Request

REFUSAL_DELAY = 0.02  # or a flood of refused requests would fill the event loop
PAGE_SIZE = attrs.validators.and_(attrs.validators.ge(1), attrs.validators.le(1000))
POSITION = attrs.validators.and_(attrs.validators.ge(0), attrs.validators.lt(2**63))  # in SQLite


@attrs.frozen(kw_only=True)
class FollowParams:
    stream: bool = False
    detach: bool = False

    def following(self, sink: Sink) -> Following:
        return Following(sink if self.stream else None, self.detach)


@attrs.frozen(kw_only=True)
class StartParams(FollowParams):
    run_id: str | None = attrs.field(default=None, validator=short_name)
    resource: str | None = attrs.field(default=None, validator=short_name)
    context: JsonObject | None = None
    operator_workspace: bool = False

    async def start(
        self, runs: Runs, root: str, input: Sequence[Message], sink: Sink, **more: Any
    ) -> RunResult:
        """Starts a run and follows it. `more` may hold its `thread`, and fields of `Request`."""
        if self.operator_workspace and (self.resource or more.get("temporary_workspace")):
            other = "resource" if self.resource else "temporary_workspace"
            fault = f"a run with `{other}` has files of its own"
            raise Invalid([(("operator_workspace",), fault, "Give only one of the two.")])
        more["operator_workspace"] = self.operator_workspace
        thread, stored = more.pop("thread", None), runs.directory.is_stored(root)
        request = Request(self.context or JsonObject({}), stored_agent=stored, **more)
        new = NewRun(self.run_id or new_run_id(), root, self.resource, thread, self.detach, request)
        how = self.following(sink)
        try:
            result = await runs.start(new, input, how.sink, fresh=not self.run_id)
        except MastradError as error:
            if error.code == "overloaded":
                await trio.sleep(REFUSAL_DELAY)
            raise
        return await runs.wait_through_sleeps(result, how)
