"""Calls a tool's function, with its context and under its deadline."""

import functools
import logging
import threading
from typing import Any

import trio

from mastrad.agent.history import unknown_effect
from mastrad.agent.job import Job
from mastrad.core.context import USER_THREAD, RunContext
from mastrad.core.events import ToolOutput
from mastrad.core.messages import Call, Part, ToolResult
from mastrad.core.secrets import redact
from mastrad.tools.definition import Tool
from mastrad.tools.invoke import UserCodeError, invoke, plain

log = logging.getLogger(__name__)


async def call_function(job: Job, call: Call, tool: Tool, keywords: dict[str, Any]) -> ToolResult:
    context = _context(job, call) if tool.context_parameters else None
    function = functools.partial(
        tool.function, **keywords, **dict.fromkeys(tool.context_parameters, context)
    )
    abandoned = True
    try:
        with trio.move_on_after(tool.options.timeout):
            value = await invoke(function, job.threads, tool.options.backend)
            abandoned = False
            attached: list[Part] = []
            result = plain(value, attached)
            return ToolResult(call.id, call.tool, result, attachments=tuple(attached))
        return unknown_effect(call, f"timed out after {tool.options.timeout:g} s")
    except UserCodeError as error:
        message = redact(error.message, job.run.context)
        log.info("tool %r of %s failed: %s", call.tool, job.path, message)
        return ToolResult(call.id, call.tool, plain(message), is_error=True)
    finally:
        if context:
            context.cancelled = abandoned


def _context(job: Job, call: Call) -> RunContext:
    context, loop, thread = job.context(), trio.lowlevel.current_trio_token(), threading.get_ident()

    def emit(text: str) -> None:
        if context.cancelled or job.finished.is_set():
            return
        if threading.get_ident() == thread:
            job.emit(ToolOutput(call.id, call.tool, str(text)))
        elif threading.current_thread().name == USER_THREAD:
            trio.from_thread.run(emit_and_wait, text, trio_token=loop)
        else:  # the asyncio loop, which every run shares, must not wait for this one's reader
            trio.from_thread.run_sync(emit, text, trio_token=loop)

    async def emit_and_wait(text: str) -> None:
        emit(text)
        await job.run.wait_writable()

    context.emit = emit
    return context
