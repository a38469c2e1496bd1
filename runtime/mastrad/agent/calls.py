"""Runs one step's tool calls, side by side. Each gets one result, or is left open to resume.

A call goes on from the last thing that the journal knows of it, so none runs twice.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import trio

from mastrad.agent import approval
from mastrad.agent.delegation import delegate
from mastrad.agent.functions import call_function
from mastrad.agent.history import unknown_effect
from mastrad.agent.job import Job
from mastrad.agent.plan import Toolbox
from mastrad.agent.spec import Subagent
from mastrad.core.convert import Invalid, parse_json
from mastrad.core.errors import suggest
from mastrad.core.events import ApprovalAnswered, ApprovalRequested, ToolCall, ToolStart
from mastrad.core.messages import Call, ToolResult
from mastrad.processors.inbound import screen_result
from mastrad.tools.definition import Tool

MAX_CALLS = 256


@attrs.frozen
class _Ready:
    call: Call
    tool: Tool | Subagent
    args: Any
    keywords: dict[str, Any]


async def run_calls(job: Job, tools: Toolbox, calls: Sequence[Call]) -> None:
    ready = []
    for position, call in enumerate(calls):
        match _admit(job, tools, call, position):
            case _Ready() as work:
                ready.append(work)
            case ToolResult() as result:
                job.record(result)
    if len(ready) == 1:
        await _run(job, ready[0])
    elif ready:
        async with trio.open_nursery() as nursery:
            for work in ready:
                nursery.start_soon(_run, job, work)


def _admit(job: Job, tools: Toolbox, call: Call, position: int) -> _Ready | ToolResult | None:
    tool = tools.get(call.tool)
    match known := job.progress.calls.get(call.id):
        case ToolResult():
            return None
        case ApprovalRequested():
            approval.await_answer(job, known)
            return None
        case ApprovalAnswered(approve=False):
            return approval.declined(call, known)
        case ToolStart() if not (isinstance(tool, Tool) and tool.options.idempotent):
            return unknown_effect(call, "was interrupted")

    args: Any = call.arguments
    try:
        args = parse_json(args if args.strip() else "{}")
        if position >= MAX_CALLS:
            fault = f"One step may make {MAX_CALLS} calls. Make this one again later."
        elif not tool or job.options.tool_choice == "none":
            fault = f"There is no tool {call.tool!r}. {suggest(call.tool, tools)}"
        else:
            return _Ready(call, tool, args, _keywords(tool.arguments.build(args)))
    except Invalid as invalid:
        fault = f"The tool did not run, since its arguments are invalid: {invalid} Call it again."
    finally:
        if not known:
            job.record(ToolCall(call.id, call.tool, args))
    return ToolResult(call.id, call.tool, fault, is_error=True)


async def _run(job: Job, work: _Ready) -> None:
    call, tool = work.call, work.tool
    try:
        if isinstance(tool, Subagent):
            task = (call.arguments.strip() or "{}") if tool.agent.body else work.keywords["prompt"]
            result = await delegate(job, call, tool, task)
        else:
            result = await _run_function(job, work, tool)
        if result and job.hooks:
            result = await screen_result(job, result)
    except BaseException:
        started = isinstance(job.progress.calls[call.id], ToolStart)
        can_go_on = isinstance(tool, Subagent) or tool.options.idempotent or not started
        if not (can_go_on and job.is_interrupted):
            job.record(unknown_effect(call, "was interrupted"))
        raise
    if result:
        job.record(result)


async def _run_function(job: Job, work: _Ready, tool: Tool) -> ToolResult | None:
    unasked = isinstance(job.progress.calls[work.call.id], ToolCall)
    if unasked and await approval.needs_approval(job, tool.options.require_approval, work.keywords):
        approval.ask(job, work.call, work.args)
        return None
    job.record(ToolStart(work.call.id))
    await job.run.host.journal.commit()  # after a crash, we know that it may have run
    return await call_function(job, work.call, tool, work.keywords)


def _keywords(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, dict):
        return arguments
    return {name: getattr(arguments, name) for name in arguments.__struct_fields__}
