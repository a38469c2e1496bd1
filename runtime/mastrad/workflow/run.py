"""Runs a workflow's function, from the top, until it returns or must wait."""

import functools
import traceback
from pathlib import Path

import attrs

from mastrad.core.convert import parse_json
from mastrad.core.errors import MastradError
from mastrad.core.problems import Location
from mastrad.core.results import RunResult
from mastrad.core.secrets import redact
from mastrad.job.job import Job
from mastrad.tools.invoke import UserCodeError, invoke
from mastrad.workflow.context import WorkflowContext
from mastrad.workflow.definition import WorkflowSpec
from mastrad.workflow.steps import Steps
from mastrad.workflow.values import as_data


async def run_workflow(workflow: WorkflowSpec, job: Job) -> RunResult:
    job.begin(job.input)
    steps, value = Steps(job), None
    input = workflow.arguments.build(parse_json(job.progress.messages[0].text)).input

    with steps.branch("") as branch:
        try:
            call = functools.partial(workflow.definition, WorkflowContext(job, steps), input)
            value = await invoke(call, job.threads)
        except UserCodeError as error:
            if not (branch.halted or steps.fault):
                raise _explain(job, workflow.location.file, error) from None
    if not branch.halted:
        steps.check_end(branch)
    if steps.fault:
        raise steps.fault
    if branch.halted:
        return job.outcome("suspended")

    try:
        workflow.output.build(output := as_data(value))
    except MastradError as error:
        raise MastradError("invalid_output", f"the workflow's output: {error}") from None
    text = output if isinstance(output, str) else ""
    return attrs.evolve(job.outcome("completed", "stop"), object=output, text=text)


def _explain(job: Job, file: Path, error: UserCodeError) -> MastradError:
    cause = error.__cause__
    frames = traceback.extract_tb(cause.__traceback__) if cause else []
    lines = [frame.lineno for frame in frames if Path(frame.filename) == file]
    message = f"{Location(file, lines[-1] if lines else None)}: {error.message}"
    code = cause.code if isinstance(cause, MastradError) else error.code
    return MastradError(code, redact(message, job.run.context))
