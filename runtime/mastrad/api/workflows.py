"""The `workflows.*` methods."""

from typing import Any

import attrs
import msgspec

from mastrad.agent.spec import WORKFLOW
from mastrad.api.starting import start_run, to_the_end
from mastrad.api.table import NoParams, method
from mastrad.api.validators import short_name
from mastrad.core.convert import JsonObject, check_json
from mastrad.core.events import Sink
from mastrad.core.messages import Message
from mastrad.core.results import RunResult
from mastrad.runs import waking
from mastrad.runtime import Runtime


def _is_json(_: object, __: object, value: object) -> None:
    check_json(value)


@attrs.frozen
class RunParams:
    workflow: str
    input: Any = attrs.field(default=None, validator=_is_json)
    run_id: str | None = attrs.field(default=None, validator=short_name)
    resource: str | None = attrs.field(default=None, validator=short_name)
    context: JsonObject | None = None
    stream: bool = False
    detach: bool = False


@attrs.frozen
class ResumeParams:
    run_id: str
    value: Any = attrs.field(default=None, validator=_is_json)
    step: str | None = None
    stream: bool = False
    detach: bool = False


@method("workflows.list")
async def list_workflows(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """Every workflow, with the JSON Schemas of its input and its output."""
    return [
        {
            "id": workflow.name,
            "description": workflow.description,
            "input_schema": _input_schema(workflow.body.arguments.schema),
            "output_schema": workflow.body.output.schema,
        }
        for workflow in runtime.project.definitions.workflows.values()
        if workflow.body
    ]


@method("workflows.run")
async def run_workflow(runtime: Runtime, params: RunParams, sink: Sink) -> RunResult:
    """Runs a workflow. Its output is the result's `object`. A `run_id` never runs twice."""
    workflow = runtime.agent(WORKFLOW + params.workflow)
    assert workflow.body
    workflow.body.arguments.build(given := {} if params.input is None else {"input": params.input})
    return await start_run(
        runtime, workflow, [Message(msgspec.json.encode(given).decode())], params, sink
    )


@method("workflows.resume")
async def resume_workflow(runtime: Runtime, params: ResumeParams, sink: Sink) -> RunResult:
    """Gives a suspended run its value, and goes on. `step` says which, if several wait."""
    heard = sink if params.stream else None
    result = await waking.give(
        runtime, params.run_id, params.step, params.value, heard, detach=params.detach
    )
    return await to_the_end(runtime, result, params, sink)


def _input_schema(arguments: dict[str, Any]) -> dict[str, Any]:
    shared = {key: value for key, value in arguments.items() if key == "$defs"}
    return {**arguments["properties"]["input"], **shared}
