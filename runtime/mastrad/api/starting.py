"""What the methods that start or take up a run have in common."""

from collections.abc import Sequence
from typing import Protocol

from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import JsonObject
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.core.messages import Message
from mastrad.core.options import RunOptions
from mastrad.core.results import RunResult
from mastrad.runs.waking import through_sleeps
from mastrad.runtime import Runtime
from mastrad.store.rows import NewRun, Request


class Following(Protocol):
    @property
    def stream(self) -> bool: ...
    @property
    def detach(self) -> bool: ...


class Starting(Following, Protocol):
    @property
    def run_id(self) -> str | None: ...
    @property
    def resource(self) -> str | None: ...
    @property
    def context(self) -> JsonObject | None: ...


async def start_run(
    runtime: Runtime,
    root: AgentSpec,
    input: Sequence[Message],
    params: Starting,
    sink: Sink,
    thread: str | None = None,
    options: RunOptions | None = None,
    temporary_workspace: bool = False,
) -> RunResult:
    run_id = params.run_id
    request = Request(params.context or JsonObject({}), options, temporary_workspace)
    new = NewRun(run_id or new_run_id(), root.id, params.resource, thread, params.detach, request)
    result = await runtime.runs.run(
        new, runtime.project.definitions, input, sink if params.stream else None, fresh=not run_id
    )
    return await to_the_end(runtime, result, params, sink)


async def to_the_end(
    runtime: Runtime, result: RunResult, params: Following, sink: Sink
) -> RunResult:
    if params.detach:
        return result
    return await through_sleeps(runtime, result, sink if params.stream else None)
