"""The model's workspace tools. Their docstrings are sent with every request, so they are short."""

import contextlib
import datetime
import fnmatch
import functools
import math
import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, cast

import attrs
import msgspec
import regex
import trio

from mastrad.core.context import RunContext
from mastrad.core.errors import MastradError
from mastrad.core.problems import Location, Problems
from mastrad.core.scrubber import output_scrubber
from mastrad.tools.definition import Tool, ToolOptions, make_tool
from mastrad.workspace.actor import Process
from mastrad.workspace.definition import ToolRules
from mastrad.workspace.handle import MAX_TIMEOUT, WorkspaceHandle
from mastrad.workspace.live import RequestError
from mastrad.workspace.output import MAX_RESULT, Positive, clip, lines_of, page, status_line
from mastrad.workspace.providers import DEFAULT_TIMEOUT, MAX_FILE, Entry

Count = Annotated[int, msgspec.Meta(ge=0)]

MAX_LINE = 500
MAX_DEPTH = 64
MAX_RULES = 500
MAX_REPEATS = 100_000
SEARCH_TIMEOUT = 30.0
LINE_TIMEOUT = 1.0  # `re` has no timeout, and a model's pattern can backtrack for ever
MAX_STREAMED = 2**18  # characters of one command that watchers are sent
MAX_WAIT = 60.0

_COLOURS = regex.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ADVICE = ". For all of it, send the output to a file and read that"
_UNREADABLE = ("file_not_found", "file_error", "path_refused")


def _workspace(ctx: RunContext) -> WorkspaceHandle:
    return cast(WorkspaceHandle, ctx.workspace)


async def read_file(
    ctx: RunContext,
    path: str,
    offset: Positive = 1,
    limit: Count = 0,
    show_line_numbers: bool = True,
    encoding: str = "utf-8",
) -> str:
    """Read a text file. `offset` and `limit` count lines; limit 0 reads all."""
    data = await _workspace(ctx).read(path, mark_read=True)
    try:
        text = data.decode(encoding, errors="replace")
    except LookupError:
        message = f"{encoding!r} is not a text encoding. Try utf-8, utf-16 or latin-1."
        raise RequestError("invalid_params", message) from None
    text = output_scrubber().mask(text)  # a command may have written its output here
    return page(text, offset, limit, parameter="offset", numbered=show_line_numbers)


async def write_file(ctx: RunContext, path: str, content: str, overwrite: bool = True) -> str:
    """Write a file, making its folders."""
    data = content.encode()

    def replace(old: bytes | None) -> bytes:
        if old is not None and not overwrite:
            raise RequestError("file_error", f"{path} exists. Pass overwrite=true to replace it.")
        return data

    await _workspace(ctx).rewrite(path, replace, must_have_read=_must_read(ctx, "write_file"))
    return f"Wrote {len(data)} bytes to {path}."


async def edit_file(
    ctx: RunContext, path: str, old_string: str, new_string: str, replace_all: bool = False
) -> str:
    """Replace exact text in a file. It must occur once, unless `replace_all`."""

    def edit(data: bytes | None) -> bytes:
        if data is None:
            raise FileNotFoundError("no such file")
        old, new = old_string.encode(), new_string.encode()
        if old not in data:  # the file may have Windows' line ends
            old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
        if not old or not (count := data.count(old)):
            raise RequestError("file_error", f"old_string is not in {path}. Copy it exactly.")
        if count > 1 and not replace_all:
            fix = "Add the text around it, or pass replace_all=true."
            raise RequestError("file_error", f"old_string occurs {count} times in {path}. {fix}")
        if count * len(new) > MAX_FILE:
            raise RequestError("file_error", f"{path} would grow past {MAX_FILE >> 20} MiB.")
        return data.replace(old, new)

    await _workspace(ctx).rewrite(path, edit, must_have_read=_must_read(ctx, "edit_file"))
    return f"Edited {path}."


async def file_stat(ctx: RunContext, path: str) -> str:
    """A path's type, size and time of change."""
    entry = await _workspace(ctx).stat(path)
    text = f"{entry.type}, {entry.size} bytes"
    if entry.modified_at is None:
        return text
    when = datetime.datetime.fromtimestamp(entry.modified_at, datetime.UTC)
    return f"{text}, modified {when:%Y-%m-%d %H:%M:%S} UTC"


async def mkdir(ctx: RunContext, path: str, recursive: bool = True) -> str:
    """Make a folder."""
    if not recursive:
        await _workspace(ctx).stat(posixpath.dirname(path.rstrip("/")))
    await _workspace(ctx).mkdir(path)
    return f"Made {path}."


async def delete(ctx: RunContext, path: str, recursive: bool = False) -> str:
    """Delete a file or folder."""
    must_read = _must_read(ctx, "delete")
    await _workspace(ctx).delete(path, recursive=recursive, must_have_read=must_read)
    return f"Deleted {path}."


def _must_read(ctx: RunContext, tool: str) -> bool:
    return _workspace(ctx).spec.tools.flag(tool, "require_read_before_write")


async def list_files(
    ctx: RunContext,
    path: str = ".",
    max_depth: Positive = 2,
    show_hidden: bool = False,
    dirs_only: bool = False,
    pattern: str = "*",
    exclude: str = "",
    extension: str = "",
    respect_gitignore: bool = True,
) -> str:
    """List files. `pattern` and `exclude` are globs."""
    workspace, found, room = _workspace(ctx), [], MAX_RESULT
    ignored = [*(await _gitignore(workspace) if respect_gitignore else ()), exclude]
    async for name, entry in _walk(workspace, path, max_depth, show_hidden, ignored):
        is_folder = entry.type == "directory"
        is_named = _glob_matches(name, pattern) and name.endswith(extension)
        if is_named and (is_folder or not dirs_only):
            found.append(name + "/" * is_folder)
            if (room := room - len(name) - 2) < 0:
                found.append("[There are more. Narrow `path`, `pattern` or `max_depth`.]")
                break
    return "\n".join(found) or "(no files)"


async def grep(
    ctx: RunContext,
    pattern: str,
    path: str = ".",
    context_lines: Count = 0,
    max_count: Positive = 200,
    case_sensitive: bool = True,
    include_hidden: bool = False,
) -> str:
    """Search files for a regular expression."""
    # Compiling unrolls counted repeats, and nested ones multiply.
    if math.prod(max(1, int(n)) for n in regex.findall(r"\{(\d{1,9})", pattern)) > MAX_REPEATS:
        raise MastradError("invalid_params", "the pattern's counted repeats are too large.")
    try:
        compiled = regex.compile(pattern, 0 if case_sensitive else regex.IGNORECASE)
    except regex.error as error:
        raise MastradError("invalid_params", f"not a regular expression: {error}") from None
    # Plain words rule most files out at once, with no thread and no splitting into lines.
    is_plain = case_sensitive and regex.fullmatch(r"[\w ,:=/@-]+", pattern, regex.ASCII)
    literal = pattern.encode() if is_plain else b""
    found, room = list[str](), MAX_RESULT

    def search(name: str, data: bytes) -> bool:
        nonlocal room, max_count
        lines = lines_of(output_scrubber().mask(data.decode(errors="replace")))
        for is_match, line in _matches(compiled, name, lines, context_lines):
            room, max_count = room - len(line) - 1, max_count - is_match
            if room < 0 or max_count < 0:
                return False
            found.append(line)
        return True

    workspace = _workspace(ctx)
    with trio.move_on_after(SEARCH_TIMEOUT), contextlib.suppress(TimeoutError):
        async for name in _files(workspace, path, include_hidden):
            try:
                data = await workspace.read(name)
            except MastradError as error:
                if error.code not in _UNREADABLE:
                    raise
                found.append(f"[Skipped {error}]")
                continue
            if b"\0" in data or literal not in data:
                continue
            if not await trio.to_thread.run_sync(search, name, data):
                return "\n".join([*found, "[There are more. Narrow `pattern` or `path`.]"])
        return "\n".join(found) or "(no matches)"
    return "\n".join([*found, "[The search took too long. Simplify `pattern`, or narrow `path`.]"])


def _matches(
    compiled: regex.Pattern[str], name: str, lines: list[str], context: int
) -> Iterator[tuple[bool, str]]:
    unseen, after = 0, -1
    for n, line in enumerate(lines):
        trio.from_thread.check_cancelled()
        if match := compiled.search(line, timeout=LINE_TIMEOUT, concurrent=True):
            for before in range(max(unseen, n - context), n):
                yield False, f"{name}-{before + 1}-{lines[before][:MAX_LINE]}"
            start = max(0, match.start() - MAX_LINE // 2) if len(line) > MAX_LINE else 0
            yield True, f"{name}:{n + 1}:{line[start : start + MAX_LINE]}"
            unseen, after = n + 1, n + context
        elif n <= after:
            yield False, f"{name}-{n + 1}-{line[:MAX_LINE]}"
            unseen = n + 1


async def _files(workspace: WorkspaceHandle, path: str, hidden: bool) -> AsyncIterator[str]:
    if (await workspace.stat(path)).type != "directory":
        yield path
        return
    async for name, entry in _walk(workspace, path, MAX_DEPTH, hidden, await _gitignore(workspace)):
        if entry.type == "file":
            yield name


async def _walk(
    workspace: WorkspaceHandle, path: str, depth: int, hidden: bool, ignored: list[str]
) -> AsyncIterator[tuple[str, Entry]]:
    """Walks breadth first, so that a cut listing still shows the top. Follows no link."""
    folders = [(await workspace.relative(path), 1)]
    for folder, level in folders:
        try:
            entries = await workspace.list(folder)
        except MastradError as error:
            if level == 1 or error.code not in _UNREADABLE:
                raise
            continue
        for entry in entries:
            name = posixpath.normpath(posixpath.join(folder, entry.name))
            if (hidden or entry.name[0] != ".") and not _is_ignored(name, entry, ignored):
                yield name, entry
                if entry.type == "directory" and level < min(depth, MAX_DEPTH):
                    folders.append((name, level + 1))


async def _gitignore(workspace: WorkspaceHandle) -> list[str]:
    """Reads the rules at the workspace's root."""
    try:
        lines = lines_of((await workspace.read(".gitignore")).decode(errors="replace"))
    except MastradError as error:
        if error.code not in _UNREADABLE:
            raise
        return []
    return [line.rstrip()[:MAX_LINE] for line in lines[:MAX_RULES] if not line.startswith("#")]


def _is_ignored(name: str, entry: Entry, rules: list[str]) -> bool:
    for rule in reversed(rules):
        applies = entry.type == "directory" or not rule.endswith("/")
        if applies and _glob_matches(name, rule.removeprefix("!").removesuffix("/")):
            return not rule.startswith("!")
    return False


def _glob_matches(name: str, glob: str) -> bool:
    """Matches as git does: a glob with no slash applies to the last name alone."""
    if "/" not in glob:
        return fnmatch.fnmatchcase(posixpath.basename(name), glob)
    return any(fnmatch.fnmatchcase(name, g.lstrip("/")) for g in (glob, glob.replace("**/", "")))


async def execute_command(
    ctx: RunContext,
    command: str,
    timeout: float | None = None,
    cwd: str | None = None,
    tail: Count = 200,
    background: bool = False,
) -> str:
    """Run a shell command. `timeout` is in seconds (30). Use `background` instead of `&`."""
    workspace, room = _workspace(ctx), MAX_STREAMED
    # Where nothing isolates it, this tool is only ever called after approval.
    if background:
        pid = await workspace.spawn(command, timeout or MAX_TIMEOUT, cwd, approved=True)
        return f"Started process {pid}."

    def stream(text: str) -> None:
        nonlocal room
        if room > 0:
            ctx.emit(text if len(text) < room else f"{text[:room]}\n[The rest is not streamed.]\n")
            room -= len(text)

    timeout = timeout or DEFAULT_TIMEOUT
    result = await workspace.execute(
        command, timeout=timeout, cwd=cwd, on_output=stream, approved=True
    )
    parts = [_shorten(result.stdout, tail)]
    if result.stderr:
        parts.append(f"stderr:\n{_shorten(result.stderr, tail)}")
    if result.exit_code:
        parts.append(status_line(result, timeout))
    return "\n".join(filter(None, parts)) or "(no output)"


async def get_process_output(
    ctx: RunContext, pid: str | int, tail: Count = 200, wait: bool = False
) -> str:
    """A background process's output. `wait` gives it 60 s to end."""
    process = await _workspace(ctx).process(str(pid))
    with trio.move_on_after(MAX_WAIT if wait else 0):
        await process.done.wait()
    return _report(process, tail)


async def kill_process(ctx: RunContext, pid: str | int) -> str:
    """Kill a background process."""
    process = await _workspace(ctx).process(str(pid))
    process.scope.cancel()
    await process.done.wait()
    return _report(process, 50)


def _report(process: Process, tail: int) -> str:
    state = process.status if process.done.is_set() else "Still running."
    return f"{_shorten(process.output.text(), tail) or '(no output)'}\n{state}"


def _shorten(text: str, tail: int) -> str:
    lines = _COLOURS.sub("", text).removesuffix("\n").split("\n")
    cut = f"[Only the last {tail} lines{_ADVICE}.]\n" if 0 < tail < len(lines) else ""
    return cut + clip("\n".join(lines[-tail:]), MAX_RESULT // 2, _ADVICE)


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
            result = await function(ctx, **arguments)
        except MastradError as error:
            raise MastradError(error.code, ctx.workspace.take_notice() + error.message) from None
        return f"{ctx.workspace.take_notice()}{result}"

    return make_tool(function.__name__, with_notice, Location(Path(__file__)), Problems())
