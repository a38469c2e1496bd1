"""The model's tools that search a workspace. Their docstrings are sent with every request."""

import collections
import contextlib
import math
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Annotated, cast

import attrs
import msgspec
import regex
import trio

from mastrad.core.context import RunContext
from mastrad.core.errors import MastradError
from mastrad.workspace import text
from mastrad.workspace.handle import WorkspaceHandle
from mastrad.workspace.output import MAX_RESULT, Positive
from mastrad.workspace.providers import Entry
from mastrad.workspace.walk import (
    MAX_DEPTH,
    UNREADABLE,
    check_glob,
    compile_glob,
    ignore_rules,
    walk,
)

Count = Annotated[int, msgspec.Meta(ge=0)]

SMALL_FILE = 2**19  # bytes
MAX_LINE = 500
MAX_PATTERN = 2000
MAX_UNROLLED = 20_000
SEARCH_TIMEOUT = 30.0
LINE_TIMEOUT = 1.0  # `re` has no timeout, and a model's pattern can backtrack for ever

_TOO_LONG = "[The search took too long. Simplify `pattern`, or narrow `path`.]"


def workspace_of(ctx: RunContext) -> WorkspaceHandle:
    return cast(WorkspaceHandle, ctx.workspace)


@attrs.define
class _Results:
    lines: list[str] = attrs.Factory(list)
    _room: int = MAX_RESULT

    def add(self, line: str) -> bool:
        """Returns False, and drops the line, once there is no room."""
        self._room -= len(line) + 1
        if self._room >= 0:
            self.lines.append(line)
        return self._room >= 0

    def skip(self, error: MastradError) -> None:
        if self._room > MAX_RESULT // 2:  # the rest is for what is found
            self.add(f"[Skipped {error}]")

    def text(self, *ending: str) -> str:
        return "\n".join([*self.lines, *ending])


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
    workspace, results = workspace_of(ctx), _Results()
    [glob] = await workspace.share.collect(map(compile_glob, [check_glob(pattern)]))

    def wanted(name: str, entry: Entry) -> bool:
        is_of_type = entry.type == "directory" or not dirs_only
        return is_of_type and name.endswith(extension) and glob.matches(name, entry)

    with trio.move_on_after(SEARCH_TIMEOUT):
        ignored = await ignore_rules(workspace, respect_gitignore, check_glob(exclude))
        found = walk(workspace, path, max_depth, show_hidden, ignored, wanted, results.skip)
        async for name, entry in found:
            if not results.add(name + "/" * (entry.type == "directory")):
                return results.text("[There are more. Narrow `path`, `pattern` or `max_depth`.]")
        return results.text() or "(no files)"
    return results.text(_TOO_LONG)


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
    workspace, results = workspace_of(ctx), _Results()
    compiled = await workspace.share.in_thread(_compile, pattern, case_sensitive)
    # Plain words rule most small files out at once, with no thread and no splitting into lines.
    is_plain = case_sensitive and regex.fullmatch(r"[\w ,:=/@-]+", pattern, regex.ASCII)
    literal = pattern.encode() if is_plain else b""

    def search(name: str, data: bytes) -> bool:
        nonlocal max_count
        lines = text.split_lines(text.decode(data))
        for is_match, line in _matches(compiled, name, lines, context_lines):
            max_count -= is_match
            if max_count < 0 or not results.add(line):
                return False
        return True

    with trio.move_on_after(SEARCH_TIMEOUT), contextlib.suppress(TimeoutError):
        async for name in _files(workspace, path, include_hidden, results.skip):
            try:
                data = await workspace.read(name)
            except MastradError as error:
                if error.code not in UNREADABLE:
                    raise
                results.skip(error)
                continue
            if b"\0" in data or (len(data) < SMALL_FILE and literal not in data):
                continue
            if not await workspace.share.in_thread(search, name, data):
                return results.text("[There are more. Narrow `pattern` or `path`.]")
        return results.text() or "(no matches)"
    return results.text(_TOO_LONG)


def _compile(pattern: str, case_sensitive: bool) -> regex.Pattern[str]:
    if len(pattern) > MAX_PATTERN:
        message = f"a pattern has up to {MAX_PATTERN} characters. Search in parts."
        raise MastradError("invalid_params", message)
    if _unrolled_size(pattern) > MAX_UNROLLED:
        message = "the pattern's counted repeats are too large. Use `+` or `*`, and no `(?x)`."
        raise MastradError("invalid_params", message)
    try:
        flags = 0 if case_sensitive else regex.IGNORECASE
        return regex.compile(pattern, flags, cache_pattern=False)
    except (regex.error, RecursionError) as error:
        raise MastradError("invalid_params", f"not a regular expression: {error}") from None


def _unrolled_size(pattern: str) -> float:
    """Bounds a pattern's size once compiling has unrolled its repeats, which holds the GIL."""
    if "{" in pattern and regex.search(r"\(\?[\w-]*x", pattern):
        return math.inf  # spaces and comments could hide a count
    counts = [(group, int(n)) for group, n in regex.findall(r"(\)?)\{(\d+)", pattern)]
    size = len(pattern) + sum(n for group, n in counts if not group)
    return size * math.prod(n or 1 for group, n in counts if group)


def _matches(
    compiled: regex.Pattern[str], name: str, lines: Iterable[str], context: int
) -> Iterator[tuple[bool, str]]:
    before = collections.deque[tuple[int, str]](maxlen=min(context, MAX_RESULT))
    after = 0
    for n, line in enumerate(lines, 1):
        trio.from_thread.check_cancelled()
        if match := compiled.search(line, timeout=LINE_TIMEOUT, concurrent=True):
            yield from ((False, f"{name}-{m}-{earlier[:MAX_LINE]}") for m, earlier in before)
            before.clear()
            start = max(0, match.start() - MAX_LINE // 2) if len(line) > MAX_LINE else 0
            yield True, f"{name}:{n}:{line[start : start + MAX_LINE]}"
            after = n + context
        elif n <= after:
            yield False, f"{name}-{n}-{line[:MAX_LINE]}"
        else:
            before.append((n, line))


async def _files(
    workspace: WorkspaceHandle, path: str, hidden: bool, on_skip: Callable[[MastradError], None]
) -> AsyncIterator[str]:
    def is_file(name: str, entry: Entry) -> bool:
        return entry.type == "file"

    if (await workspace.stat(path)).type != "directory":
        yield path
        return
    ignored = await ignore_rules(workspace, True, "")
    async for name, _ in walk(workspace, path, MAX_DEPTH, hidden, ignored, is_file, on_skip):
        yield name
