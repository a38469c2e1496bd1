"""The agent loop: ask the model, run the tools that it calls, and ask again."""

import re
from collections.abc import Sequence

import attrs

from mastrad import memory
from mastrad.agent.calls import run_calls
from mastrad.agent.plan import Plan, Services, make_plan
from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import Invalid, parse_json
from mastrad.core.errors import MastradError
from mastrad.core.events import ReasoningDelta, Retry, StepFinish, StepStart
from mastrad.core.messages import AnyMessage, Message, Reply
from mastrad.core.results import RunResult
from mastrad.job.job import Job
from mastrad.job.progress import project
from mastrad.models import retry
from mastrad.models.base import Emit
from mastrad.processors.screening import Screen, Tripped, screen_input, screen_request

MAX_CORRECTIONS = 2

_FENCE = re.compile(r"\A\s*```[A-Za-z]*|```\s*\Z")


async def run_agent(services: Services, agent: AgentSpec, job: Job) -> RunResult:
    if job.parent and job.hooks and not await screen_input(job):  # a root's worker has done this
        return job.outcome("completed", "tripwire")
    job.begin(job.input)
    plan, progress = await make_plan(services, agent, job), job.progress

    reply = progress.pending_reply  # where a job that resumes had got to
    while progress.tripwire is None:
        reply = reply or await _ask_model(job, plan)
        await run_calls(job, plan.tools, reply.calls)
        if (job.approvals or job.waiting) and progress.tripwire is None:
            return job.outcome("suspended")
        if progress.in_step:
            job.record(StepFinish(progress.steps, reply.model, reply.usage))
        if progress.tripwire is None and (result := _result_if_done(job, reply)):
            return result
        reply = None
    return job.outcome("completed", "tripwire")


async def _ask_model(job: Job, plan: Plan) -> Reply:
    await job.run.pace(job.run.owner)
    draft = job.draft
    draft.model = plan.models[0].name
    if job.progress.in_step:
        job.record(Retry(draft.model, 0, "The run was interrupted."))
    else:
        job.record(StepStart(job.progress.steps + 1, draft.model))
    try:
        if not job.hooks:
            job.record(reply := await _generate(job, plan, job.stream))
            return reply
        screen = Screen(job)
        try:
            return await screen.record(await _generate(job, plan, screen.stream))
        except Tripped as tripped:
            return screen.trip(tripped.trip)
    finally:
        if draft.deltas:  # what the user has seen stays in the history
            reasoning = draft.text(ReasoningDelta)
            job.record(Reply(draft.model, draft.text(), reasoning, finish="interrupted"))


async def _generate(job: Job, plan: Plan, emit: Emit) -> Reply:
    async def send(messages: Sequence[AnyMessage] | None, emit: Emit) -> Reply:
        request = plan.request(job)
        if messages is not None:
            request = attrs.evolve(request, messages=project(messages))
        if job.hooks:
            request = await screen_request(job, request)
        return await retry.generate(plan.models, request, emit, plan.max_retries)

    if plan.history:
        return await memory.ask(job, plan.history, send, emit, plan.models[0].name)
    return await send(None, emit)


def _result_if_done(job: Job, reply: Reply) -> RunResult | None:
    # With no pending reply, a processor has asked for another answer.
    if not reply.calls and job.progress.pending_reply:
        if reply.finish in ("length", "refusal"):
            return job.outcome("completed", reply.finish)
        if result := _accept_answer(job, reply.text):
            return result
    if job.over_budget:
        return job.outcome("completed", "budget")
    if job.progress.steps >= (job.options.max_steps or 0):
        return job.outcome("completed", "max_steps")
    return None


def _accept_answer(job: Job, text: str) -> RunResult | None:
    """Checks a structured answer. Returns `None` if the model has been asked to try again."""
    if not (schema := job.options.output_schema):
        return job.outcome("completed", "stop")
    try:
        schema.build(value := parse_json(_FENCE.sub("", text)))
    except Invalid as invalid:
        if (corrections := job.progress.corrections) >= MAX_CORRECTIONS:
            message = f"after {corrections + 1} tries the answer still misses the schema: {invalid}"
            raise MastradError("invalid_output", message) from None
        job.record(Message(f"That answer is not valid: {invalid} Answer again, with JSON alone."))
        return None
    return attrs.evolve(job.outcome("completed", "stop"), object=value)
