"""Delegates a task as a child job, which goes to its actor's mailbox as a client's run does."""

from mastrad.core.messages import Call, Message, ToolResult
from mastrad.core.options import RunOptions
from mastrad.job.job import Job
from mastrad.job.run import WORKFLOW, Runnable

MAX_DEPTH = 8
MAX_JOBS = 1024  # under way at once, below any one agent


def tool_name(key: str) -> str:
    """Names the tool that runs a sub-agent, given its key, or a workflow, given its id."""
    return key.replace(":", "-", 1) if key.startswith(WORKFLOW) else f"agent-{key}"


async def delegate(
    job: Job, call: Call, key: str, to: Runnable, prompt: str, options: RunOptions | None = None
) -> ToolResult | None:
    """Runs a child job to its result. Returns `None` if the child is suspended."""
    if call.id not in job.run.earlier and (refusal := _refusal(job, to)):
        return ToolResult(call.id, call.tool, f"{refusal} Do the task yourself.", is_error=True)

    options = to.options.overridden_by(options)
    child = Job(job.run, to, f"{job.path}/{key}", [Message(prompt)], options, job, call.id)
    job.run.bus.send(to.address, child)
    for above in job.lineage():
        above.descendants += 1
    try:
        await child.finished.wait()
    except BaseException:
        await child.stop("interrupted" if job.is_interrupted else "cancelled")
        raise
    finally:
        for above in job.lineage():
            above.descendants -= 1

    result = child.result
    if result.status == "suspended":
        job.approvals += result.approvals
        job.waiting += result.waiting
        return None
    if result.problem:
        said = f"\nIts text so far: {result.text}" if result.text else ""
        return ToolResult(call.id, call.tool, f"The agent {result.problem}{said}", is_error=True)
    return ToolResult(call.id, call.tool, result.text if result.object is None else result.object)


def _refusal(job: Job, to: Runnable) -> str | None:
    above = [ancestor.spec.definition for ancestor in job.lineage()]
    if to.definition in above:
        return f"That would be a cycle: {to.id!r} is already at work on this ({job.path})."
    if job.over_budget:
        return "The run's budget of tokens is spent."
    if len(above) > MAX_DEPTH:
        return f"Delegation may go {MAX_DEPTH} levels deep, and this is the last."
    # A workflow's own code decides how wide it goes.
    if any(j.descendants >= MAX_JOBS and not j.spec.id.startswith(WORKFLOW) for j in job.lineage()):
        return f"{MAX_JOBS} delegations are under way in this run, which is the most."
    return None
