"""One request to the model, and its reply, on the record."""

from mastrad.agent.job import Job
from mastrad.agent.plan import Plan
from mastrad.core.events import ReasoningDelta, Retry, StepStart, TextDelta
from mastrad.core.messages import Reply
from mastrad.models import retry
from mastrad.models.base import Emit, ModelError, Recovery
from mastrad.processors.calling import Tripped
from mastrad.processors.inbound import screen_request
from mastrad.processors.outbound import Screen


async def ask_model(job: Job, plan: Plan) -> Reply:
    first = job.model = plan.models[0].name
    if job.progress.in_step:
        job.record(Retry(first, 0, "The run was interrupted."))
    else:
        job.record(StepStart(job.progress.steps + 1, first))
    try:
        if job.hooks:
            return await _generate_screened(job, plan)
        job.record(reply := await _generate(job, plan, job.stream))
        return reply
    finally:
        if job.deltas:  # what the user has seen stays in the story
            text, reasoning = job.said(TextDelta), job.said(ReasoningDelta)
            job.record(Reply(job.model, text, reasoning, finish="interrupted"))


async def _generate_screened(job: Job, plan: Plan) -> Reply:
    screen = Screen(job)
    try:
        return await screen.record(await _generate(job, plan, screen.stream))
    except Tripped as tripped:
        return screen.trip(tripped.trip)


async def _generate(job: Job, plan: Plan, emit: Emit) -> Reply:
    if plan.past:
        await plan.past.make_room()
    while True:
        request = await screen_request(job, plan.request(job))
        try:
            return await retry.generate(plan.models, request, emit, job.agent.max_retries)
        except ModelError as error:
            if (
                error.recovery is not Recovery.SHORTEN
                or not plan.past
                or not await plan.past.shorten()
            ):
                raise
            await emit(Retry(plan.models[0].name, 0, error.message))
