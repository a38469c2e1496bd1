"""Whether a call must wait for a person's word, and what the model hears if the word is no."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from mastrad.agent.job import Job
from mastrad.core.events import ApprovalAnswered, ApprovalRequested
from mastrad.core.messages import Call, ToolResult
from mastrad.core.results import Approval
from mastrad.tools.invoke import UserCodeError, invoke

log = logging.getLogger(__name__)


async def needs_approval(
    job: Job, rule: bool | Callable[[dict[str, Any]], Any], arguments: dict[str, Any]
) -> bool:
    if not callable(rule):
        return rule
    try:
        return bool(await invoke(functools.partial(rule, arguments), job.threads))
    except UserCodeError as error:
        log.warning("a `require_approval` function failed, so approval is required: %s", error)
        return True


def ask(job: Job, call: Call, args: Any) -> None:
    job.record(asking := ApprovalRequested(f"{call.id}-{job.run.id}", call.id, call.tool, args))
    await_answer(job, asking)


def await_answer(job: Job, asking: ApprovalRequested) -> None:
    job.approvals.append(Approval(asking.approval_id, job.path, asking.tool, asking.args))


def run_of(approval_id: str) -> str:
    """An approval's id names its run, so that the journal is all that is needed to find it."""
    return approval_id.partition("-")[2]


def declined(call: Call, answer: ApprovalAnswered) -> ToolResult:
    reason = f" Their reason: {answer.reason}" if answer.reason else ""
    text = f"The user declined this call, so it did not run.{reason}"
    return ToolResult(call.id, call.tool, text, is_error=True)
