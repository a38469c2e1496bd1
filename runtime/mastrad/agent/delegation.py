"""Hands a task to a sub-agent: the same letter, to the same kind of mailbox, as a client's run."""

from mastrad.agent.job import Job
from mastrad.agent.spec import Subagent
from mastrad.core.messages import Call, Message, ToolResult
from mastrad.core.options import RunOptions

MAX_DEPTH = 8


async def delegate(
    job: Job, call: Call, to: Subagent, prompt: str, options: RunOptions | None = None
) -> ToolResult | None:
    """`None` if the child is suspended."""
    path = f"{job.path}/{to.key}"
    if call.id not in job.run.past and (refusal := _refusal(job, to)):
        return ToolResult(call.id, call.tool, f"{refusal} Do the task yourself.", is_error=True)

    options = to.agent.options.overridden_by(options)
    child = Job(job.run, to.agent, path, [Message(prompt)], options, job, call.id)
    job.run.host.bus.send(to.agent.address, child)
    try:
        await child.finished.wait()
    except BaseException:
        await child.stop("interrupted" if job.is_interrupted else "cancelled")
        raise

    result = child.result
    if result.status == "suspended":
        job.approvals += result.approvals
        job.waiting += result.waiting
        return None
    if result.trouble:
        said = f"\nIts last words: {result.text}" if result.text else ""
        return ToolResult(call.id, call.tool, f"The agent {result.trouble}{said}", is_error=True)
    return ToolResult(call.id, call.tool, result.text if result.object is None else result.object)


def _refusal(job: Job, to: Subagent) -> str | None:
    above = [ancestor.agent.definition for ancestor in job.lineage()]
    if to.agent.definition in above:
        return f"That would be a cycle: {to.agent.id!r} is already at work on this ({job.path})."
    if job.over_budget:
        return "The run's budget of tokens is spent."
    if len(above) > MAX_DEPTH:
        return f"Delegation may go {MAX_DEPTH} levels deep, and this is the last."
    return None
