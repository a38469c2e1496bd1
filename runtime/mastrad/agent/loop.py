"""The agent loop: ask the model, run the tools that it calls, and ask again."""

from mastrad.agent.calls import run_calls
from mastrad.agent.job import Job
from mastrad.agent.output import accept_answer
from mastrad.agent.plan import make_plan
from mastrad.agent.step import ask_model
from mastrad.core.events import StepFinish
from mastrad.core.messages import Reply
from mastrad.core.results import FinishReason, RunResult


async def run_agent(job: Job) -> RunResult:
    job.begin(job.input)
    plan = await make_plan(job)

    reply = job.progress.standing  # where a job that resumes had got to
    while job.progress.tripwire is None:
        reply = reply or await ask_model(job, plan)
        await run_calls(job, plan.tools, reply.calls)
        if (job.approvals or job.waiting) and job.progress.tripwire is None:
            return job.outcome("suspended")
        if job.progress.in_step:
            job.record(StepFinish(job.progress.steps, reply.model, reply.usage))
        if reason := _reason_to_stop(job, reply):
            return job.outcome("completed", reason)
        reply = None
    return job.outcome("completed", "tripwire")


def _reason_to_stop(job: Job, reply: Reply) -> FinishReason | None:
    if job.progress.tripwire is not None:
        return "tripwire"
    if not reply.calls and job.progress.standing:  # else a processor has asked for another answer
        if reply.finish in ("length", "refusal"):
            return reply.finish
        if accept_answer(job, reply.text):
            return "stop"
    if job.over_budget:
        return "budget"
    return "max_steps" if job.progress.steps >= (job.options.max_steps or 0) else None
