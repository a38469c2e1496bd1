"""The `workflows.*` methods."""

from typing import Any

import attrs

from mastrad.api.params import FollowParams, StartParams
from mastrad.api.table import NoParams, method
from mastrad.core.convert import check_json
from mastrad.core.events import Sink
from mastrad.core.results import RunResult
from mastrad.job.run import WORKFLOW
from mastrad.runs.signals import NO_VALUE, answer_step
from mastrad.runtime import Runtime


def _is_json(_: object, __: object, value: object) -> None:
    if value is not NO_VALUE:
        check_json(value)


@attrs.frozen
class RunParams(StartParams):
    workflow: str
    input: Any = None


@attrs.frozen
class ResumeParams(FollowParams):
    run_id: str
    value: Any = attrs.field(default=NO_VALUE, validator=_is_json)
    repeat: bool = False
    step: str | None = None


@method("workflows.list")
async def list_workflows(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """Every workflow, with the JSON Schemas of its input and its output."""
    return [
        {
            "id": workflow.name,
            "description": workflow.description,
            "input_schema": _input_schema(workflow.arguments.schema),
            "output_schema": workflow.output.schema,
        }
        for workflow in runtime.project.definitions.workflows.values()
    ]


@method("workflows.run")
async def run_workflow(runtime: Runtime, params: RunParams, sink: Sink) -> RunResult:
    """Runs a workflow. Its output is the result's `object`. A `run_id` never runs twice."""
    workflow = await runtime.directory.find(WORKFLOW + params.workflow)
    return await params.start(runtime.runs, workflow.id, workflow.messages(params.input), sink)


@method("workflows.resume")
async def resume_workflow(runtime: Runtime, params: ResumeParams, sink: Sink) -> RunResult:
    """Gives a waiting step its `value`, or lets an interrupted one `repeat`. `step` says which."""
    runs, how = runtime.runs, params.following(sink)
    result = await answer_step(runs, params.run_id, params.step, params.value, params.repeat, how)
    return await runs.wait_through_sleeps(result, how)


def _input_schema(arguments: dict[str, Any]) -> dict[str, Any]:
    shared = {key: value for key, value in arguments.items() if key == "$defs"}
    return {**arguments["properties"]["input"], **shared}
