"""Runs one step's tool calls, side by side. Each gets one result, or is left open to resume.

A call goes on from the last thing that the journal knows of it, so none runs twice.
"""

import functools
import logging
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import trio

from mastrad.agent.spec import Subagent
from mastrad.core.context import USER_THREAD, RunContext
from mastrad.core.convert import Invalid, converter, parse_json
from mastrad.core.errors import outline, suggest
from mastrad.core.events import ApprovalAnswered, ApprovalRequested, ToolCall, ToolOutput, ToolStart
from mastrad.core.ids import approval_id, idempotency_key
from mastrad.core.messages import Call, Part, ToolResult
from mastrad.core.results import Approval
from mastrad.job.delegation import delegate
from mastrad.job.job import Job
from mastrad.job.progress import never_began, unknown_effect
from mastrad.processors.screening import screen_result
from mastrad.tools.definition import Tool
from mastrad.tools.invoke import UserCodeError, invoke, plain
from mastrad.tools.threads import Slot

log = logging.getLogger(__name__)

MAX_CALLS = 256

Toolbox = Mapping[str, Tool | Subagent]


@attrs.frozen
class _Ready:
    call: Call
    tool: Tool | Subagent
    args: Any
    checked: Any
    """A function's keywords, or a sub-agent's prompt."""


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
            _await_approval(job, known)
            return None
        case ApprovalAnswered(approve=False):
            reason = f" Their reason: {known.reason}" if known.reason else ""
            text = f"The user declined this call, so it did not run.{reason}"
            return ToolResult(call.id, call.tool, text, is_error=True)
        case ToolStart() if not (isinstance(tool, Tool) and tool.options.idempotent):
            return unknown_effect(call, "was interrupted")

    args: Any = call.arguments
    try:
        args = parse_json(args if args.strip() else "{}")
        if position >= MAX_CALLS:
            fault = f"One step may make {MAX_CALLS} calls. Make this one again later."
        elif not tool or job.options.tool_choice == "none":
            fault = f"There is no tool {call.tool!r}. {suggest(call.tool, tools)}"
        elif isinstance(tool, Subagent):
            return _Ready(call, tool, args, tool.runnable.prompt(args))
        else:
            return _Ready(call, tool, args, _keywords(tool.arguments.build(args)))
    except Invalid as invalid:
        fault = f"The tool did not run, since its arguments are invalid: {invalid} Call it again."
    finally:
        if not known:
            job.record(ToolCall(call.id, call.tool, args))
    return ToolResult(call.id, call.tool, fault, is_error=True)


async def _run(job: Job, work: _Ready) -> None:
    call, tool, result = work.call, work.tool, None
    try:
        if isinstance(tool, Subagent):
            result = await delegate(job, call, tool.key, tool.runnable, work.checked)
        elif await _needs_approval(job, call, tool, work.checked):
            id = approval_id(job.run.id, call.id)
            job.record(request := ApprovalRequested(id, call.id, call.tool, work.args))
            _await_approval(job, request)
        else:
            async with job.threads.slot_for(tool.function) as slot:
                job.record(ToolStart(call.id))
                await job.run.journal.commit()  # after a crash, we know that it may have run
                result = await _call_function(job, call, tool, work.checked, slot)
        if result and job.hooks:
            result = await screen_result(job, result)
    except BaseException:
        started = isinstance(job.progress.calls[call.id], ToolStart)
        can_go_on = isinstance(tool, Subagent) or tool.options.idempotent or not started
        if not (can_go_on and job.is_interrupted):
            began = started or isinstance(tool, Subagent)
            job.record(unknown_effect(call, "was interrupted") if began else never_began(call))
        raise
    if result:
        job.record(result)


async def _needs_approval(job: Job, call: Call, tool: Tool, keywords: dict[str, Any]) -> bool:
    rule = tool.options.require_approval
    if not rule or not isinstance(job.progress.calls[call.id], ToolCall):  # or it has been answered
        return False
    try:
        return rule is True or bool(await invoke(functools.partial(rule, keywords), job.threads))
    except UserCodeError as error:
        log.warning("a `require_approval` function raised %s, so it is required", outline(error))
        return True


def _await_approval(job: Job, request: ApprovalRequested) -> None:
    job.approvals.append(Approval(request.approval_id, job.path, request.tool, request.args))


async def _call_function(
    job: Job, call: Call, tool: Tool, keywords: dict[str, Any], slot: Slot
) -> ToolResult:
    context = _context(job, call) if tool.context_parameters else None
    function = functools.partial(
        tool.function, **keywords, **dict.fromkeys(tool.context_parameters, context)
    )
    abandoned = True
    try:
        with trio.move_on_after(tool.options.timeout):
            value = await invoke(function, slot, tool.options.backend)
            abandoned = False
            attached: list[Part] = []
            result = plain(value, attached)
            return ToolResult(call.id, call.tool, result, attachments=tuple(attached))
        return unknown_effect(call, f"timed out after {tool.options.timeout:g} s")
    except UserCodeError as error:
        log.info(
            "tool %r of %s failed in run %s: %s", call.tool, job.path, job.run.id, outline(error)
        )
        return ToolResult(call.id, call.tool, plain(error.message), is_error=True)
    finally:
        if context:
            context.cancelled = abandoned


def _context(job: Job, call: Call) -> RunContext:
    context, loop, thread = job.context(), trio.lowlevel.current_trio_token(), threading.get_ident()

    def emit(text: str) -> None:
        # The output may hold what a hook will remove from the result.
        if context.cancelled or job.finished.is_set() or job.hooks_of("process_tool_result"):
            return
        if threading.get_ident() == thread:
            output = ToolOutput(call.id, call.tool, str(text))
            job.run.events.publish(job.path, output.type, converter.unstructure(output))
        elif threading.current_thread().name == USER_THREAD:
            trio.from_thread.run(emit_and_wait, text, trio_token=loop)
        else:  # the asyncio loop, which every run shares, must not wait for this one's reader
            trio.from_thread.run_sync(emit, text, trio_token=loop)

    async def emit_and_wait(text: str) -> None:
        emit(text)
        await job.run.events.wait_writable()

    context.emit, context.idempotency_key = emit, idempotency_key(job.run.id, call.id)
    return context


def _keywords(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, dict):
        return arguments
    return {name: getattr(arguments, name) for name in arguments.__struct_fields__}
