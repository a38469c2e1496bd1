"""What the methods that start or resume a run have in common."""

from collections.abc import Sequence
from typing import Protocol

from mastrad.core.convert import JsonObject
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.core.messages import Message
from mastrad.core.options import RunOptions
from mastrad.core.results import RunResult
from mastrad.runs.manager import Following, Runs
from mastrad.store.runs import NewRun, Request


class FollowParams(Protocol):
    @property
    def stream(self) -> bool: ...
    @property
    def detach(self) -> bool: ...


class StartParams(FollowParams, Protocol):
    @property
    def run_id(self) -> str | None: ...
    @property
    def resource(self) -> str | None: ...
    @property
    def context(self) -> JsonObject | None: ...


def following(params: FollowParams, sink: Sink) -> Following:
    return Following(sink if params.stream else None, params.detach)


async def start_run(
    runs: Runs,
    root: str,
    input: Sequence[Message],
    params: StartParams,
    sink: Sink,
    thread: str | None = None,
    options: RunOptions | None = None,
    temporary_workspace: bool = False,
) -> RunResult:
    run_id, stored = params.run_id, runs.directory.is_stored(root)
    request = Request(params.context or JsonObject({}), options, temporary_workspace, stored)
    new = NewRun(run_id or new_run_id(), root, params.resource, thread, params.detach, request)
    how = following(params, sink)
    return await runs.wait_through_sleeps(
        await runs.start(new, input, how.sink, fresh=not run_id), how
    )
