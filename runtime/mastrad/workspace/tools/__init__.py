"""The model's tools. Their docstrings are paid for on every step, so they are short."""

import functools
import math
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from mastrad.core.context import RunContext
from mastrad.core.errors import MastradError
from mastrad.core.problems import Location, Problems
from mastrad.tools.definition import Tool, ToolOptions, make_tool
from mastrad.workspace.definition import ToolRules
from mastrad.workspace.tools import commands, files, search

_READING = (files.read_file, search.list_files, files.file_stat, search.grep)
_WRITING = (files.write_file, files.edit_file, files.mkdir, files.delete)
_SHELL = (commands.execute_command, commands.get_process_output, commands.kill_process)


@functools.lru_cache(256)
def toolbox(
    rules: ToolRules, has_shell: bool, read_only: bool, lacks_isolation: bool
) -> Mapping[str, Tool]:
    tools = {}
    for function in (*_READING, *(() if read_only else _WRITING), *(_SHELL if has_shell else ())):
        if rules.flag(name := function.__name__, "enabled"):
            unsafe = lacks_isolation and function is commands.execute_command
            options = ToolOptions(
                require_approval=unsafe or rules.flag(name, "require_approval"),
                timeout=math.inf if function in _SHELL else ToolOptions().timeout,
                idempotent=function in _READING,
            )
            tools[name] = attrs.evolve(_tool(function), options=options)
    return tools


@functools.cache
def _tool(function: Callable[..., Awaitable[str]]) -> Tool:
    @functools.wraps(function)
    async def with_notice(ctx: RunContext, **arguments: Any) -> str:
        try:
            result = await function(ctx, **arguments)
        except MastradError as error:
            message = ctx.workspace.take_notice() + error.message
            raise MastradError(error.code, message) from None
        return f"{ctx.workspace.take_notice()}{result}"

    return make_tool(function.__name__, with_notice, Location(Path(__file__)), Problems())
