"""The model's workspace tools. Their docstrings are sent with every request, so they are short."""

import contextlib
import datetime
import functools
import math
import posixpath
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import trio

from mastrad.core.context import RunContext
from mastrad.core.errors import MastradError
from mastrad.core.problems import Location, Problems
from mastrad.tools.definition import Tool, ToolOptions, make_tool
from mastrad.workspace import text
from mastrad.workspace.actor import Process
from mastrad.workspace.definition import ToolRules
from mastrad.workspace.handle import MAX_TIMEOUT
from mastrad.workspace.live import RequestError
from mastrad.workspace.output import MAX_RESULT, Positive, clip, status_line
from mastrad.workspace.providers import DEFAULT_TIMEOUT, MAX_FILE
from mastrad.workspace.search_tools import Count, grep, list_files, workspace_of

MAX_STREAMED = 2**18  # characters of one command that watchers are sent
MAX_WAIT = 60.0

_ADVICE = ". For all of it, send the output to a file and read that"


async def read_file(
    ctx: RunContext,
    path: str,
    offset: Positive = 1,
    limit: Count = 0,
    show_line_numbers: bool = True,
    encoding: str = "utf-8",
) -> str:
    """Read a text file. `offset` and `limit` count lines; limit 0 reads all."""
    workspace = workspace_of(ctx)
    pieces = text.decode(await workspace.read(path, mark_read=True), encoding)
    lines = text.page(pieces, offset, limit, parameter="offset", numbered=show_line_numbers)
    return "\n".join(await workspace.share.collect(lines))


async def write_file(ctx: RunContext, path: str, content: str, overwrite: bool = True) -> str:
    """Write a file, making its folders."""
    data = content.encode()

    async def replace(old: bytes | None) -> bytes:
        if old is not None and not overwrite:
            raise RequestError("file_error", f"{path} exists. Pass overwrite=true to replace it.")
        return data

    await workspace_of(ctx).rewrite(path, replace, must_have_read=_must_read(ctx, "write_file"))
    return f"Wrote {len(data)} bytes to {path}."


async def edit_file(
    ctx: RunContext, path: str, old_string: str, new_string: str, replace_all: bool = False
) -> str:
    """Replace exact text in a file. It must occur once, unless `replace_all`."""

    async def edit(data: bytes | None) -> bytes:
        if data is None:
            raise FileNotFoundError("no such file")
        old, new, count = old_string.encode(), new_string.encode(), 0
        for end in (b"\n", b"\r\n") if old else ():  # the file may have Windows' line ends
            old, new = old.replace(b"\n", end), new.replace(b"\n", end)
            pieces = await workspace_of(ctx).share.collect(text.replace(data, old, new, MAX_FILE))
            if count := sum(matches for matches, _ in pieces):
                break
        if not count:
            raise RequestError("file_error", f"old_string is not in {path}. Copy it exactly.")
        if count > 1 and not replace_all:
            fix = "Add the text around it, or pass replace_all=true."
            raise RequestError("file_error", f"old_string occurs {count} times in {path}. {fix}")
        if count * len(new) > MAX_FILE:
            raise RequestError("file_error", f"{path} would grow past {MAX_FILE >> 20} MiB.")
        return b"".join(piece for _, piece in pieces)

    await workspace_of(ctx).rewrite(path, edit, must_have_read=_must_read(ctx, "edit_file"))
    return f"Edited {path}."


async def file_stat(ctx: RunContext, path: str) -> str:
    """A path's type, size and time of change."""
    entry = await workspace_of(ctx).stat(path)
    about = f"{entry.type}, {entry.size} bytes"
    if entry.modified_at is None:
        return about
    when = datetime.datetime.fromtimestamp(entry.modified_at, datetime.UTC)
    return f"{about}, modified {when:%Y-%m-%d %H:%M:%S} UTC"


async def mkdir(ctx: RunContext, path: str, recursive: bool = True) -> str:
    """Make a folder."""
    if not recursive:
        await workspace_of(ctx).stat(posixpath.dirname(path.rstrip("/")))
    await workspace_of(ctx).mkdir(path)
    return f"Made {path}."


async def delete(ctx: RunContext, path: str, recursive: bool = False) -> str:
    """Delete a file or folder."""
    must_read = _must_read(ctx, "delete")
    await workspace_of(ctx).delete(path, recursive=recursive, must_have_read=must_read)
    return f"Deleted {path}."


def _must_read(ctx: RunContext, tool: str) -> bool:
    return workspace_of(ctx).spec.tools.flag(tool, "require_read_before_write")


async def execute_command(
    ctx: RunContext,
    command: str,
    timeout: float | None = None,
    cwd: str | None = None,
    tail: Count = 200,
    background: bool = False,
) -> str:
    """Run a shell command. `timeout` is in seconds (30). Use `background` instead of `&`."""
    workspace, room = workspace_of(ctx), MAX_STREAMED
    # Where nothing isolates it, this tool is only ever called after approval.
    if background:
        pid = await workspace.spawn(command, timeout or MAX_TIMEOUT, cwd, approved=True)
        return f"Started process {pid}."

    def stream(chunk: str) -> None:
        nonlocal room
        if room > 0:
            ctx.emit(
                chunk if len(chunk) < room else f"{chunk[:room]}\n[The rest is not streamed.]\n"
            )
            room -= len(chunk)

    timeout = timeout or DEFAULT_TIMEOUT
    result = await workspace.execute(
        command, timeout=timeout, cwd=cwd, on_output=stream, approved=True
    )
    parts = [await _shorten(ctx, result.stdout, tail)]
    if result.stderr:
        parts.append(f"stderr:\n{await _shorten(ctx, result.stderr, tail)}")
    if result.exit_code:
        parts.append(status_line(result, timeout))
    return "\n".join(filter(None, parts)) or "(no output)"


async def get_process_output(
    ctx: RunContext, pid: str | int, tail: Count = 200, wait: bool = False
) -> str:
    """A background process's output. `wait` gives it 60 s to end."""
    process = workspace_of(ctx).process(str(pid))
    with trio.move_on_after(MAX_WAIT if wait else 0):
        await process.done.wait()
    return await _report(ctx, process, tail)


async def kill_process(ctx: RunContext, pid: str | int) -> str:
    """Kill a background process."""
    process = workspace_of(ctx).process(str(pid))
    process.scope.cancel()
    await process.done.wait()
    return await _report(ctx, process, 50)


async def _report(ctx: RunContext, process: Process, tail: int) -> str:
    state = process.status if process.done.is_set() else "Still running."
    return f"{await _shorten(ctx, process.output.text(), tail) or '(no output)'}\n{state}"


async def _shorten(ctx: RunContext, output: str, tail: int) -> str:
    if "\x1b" in output:
        output = "".join(await workspace_of(ctx).share.collect(text.without_colours(output)))
    output, cut = output.removesuffix("\n"), ""
    if 0 < tail <= min(output.count("\n"), MAX_RESULT):  # more lines than that are clipped anyway
        output = "\n".join(output.rsplit("\n", tail)[1:])
        cut = f"[Only the last {tail} lines{_ADVICE}.]\n"
    return cut + clip(output, MAX_RESULT // 2, _ADVICE)


_NO_LIMIT = contextlib.nullcontext()
_READING = (read_file, list_files, file_stat, grep)
_WRITING = (write_file, edit_file, mkdir, delete)
_SHELL = (execute_command, get_process_output, kill_process)


@functools.lru_cache(256)
def tools_for(
    rules: ToolRules, has_shell: bool, read_only: bool, lacks_isolation: bool
) -> Mapping[str, Tool]:
    tools = {}
    for function in (*_READING, *(() if read_only else _WRITING), *(_SHELL if has_shell else ())):
        if rules.flag(name := function.__name__, "enabled"):
            unsafe = lacks_isolation and function is execute_command
            approval = unsafe or rules.flag(name, "require_approval")
            timeout = math.inf if function in _SHELL else ToolOptions().timeout
            options = ToolOptions(approval, idempotent=function in _READING, timeout=timeout)
            tools[name] = attrs.evolve(_tool(function), options=options)
    return tools


@functools.cache
def _tool(function: Callable[..., Awaitable[str]]) -> Tool:
    @functools.wraps(function)
    async def with_notice(ctx: RunContext, **arguments: Any) -> str:
        try:
            async with ctx.workspace.share.reading if function in _READING else _NO_LIMIT:
                result = await function(ctx, **arguments)
        except MastradError as error:
            raise MastradError(error.code, ctx.workspace.take_notice() + error.message) from None
        return f"{ctx.workspace.take_notice()}{result}"

    return make_tool(function.__name__, with_notice, Location(Path(__file__)), Problems())
