"""Walks a workspace's folders, and matches paths against globs and ignore rules."""

import fnmatch
import functools
import itertools
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence

import attrs
import regex

from mastrad.core.errors import MastradError
from mastrad.workspace.handle import WorkspaceHandle
from mastrad.workspace.providers import Entry

MAX_DEPTH = 64
MAX_RULES = 500
MAX_GLOB = 255  # characters. It bounds one step of compiling or of matching
UNREADABLE = ("file_not_found", "file_error", "path_refused")

type Found = tuple[str, Entry]


@attrs.frozen
class Globs:
    """Globs that are alike, as one regular expression."""

    match: Callable[[str], object]
    whole_path: bool
    """As in git, a glob with no slash applies to the last name alone."""
    folders_only: bool = False
    negated: bool = False

    def matches(self, path: str, entry: Entry) -> bool:
        applies = not self.folders_only or entry.type == "directory"
        return applies and bool(self.match(path if self.whole_path else entry.name))


def check_glob(glob: str) -> str:
    if len(glob) > MAX_GLOB:
        raise MastradError("invalid_params", f"a glob has up to {MAX_GLOB} characters. Shorten it.")
    return glob


def compile_glob(glob: str) -> Globs:
    return Globs(_compile(*_spellings(glob)), "/" in glob)


async def ignore_rules(workspace: WorkspaceHandle, gitignore: bool, exclude: str) -> list[Globs]:
    """Compiles the rules at the workspace's root, and `exclude`. The first that matches counts."""
    data = b""
    try:
        data = await workspace.read(".gitignore") if gitignore else b""
    except MastradError as error:
        if error.code not in UNREADABLE:
            raise
    lines = data[: MAX_RULES * MAX_GLOB].decode(errors="replace").split("\n", MAX_RULES)[:MAX_RULES]
    rules = [line.rstrip() for line in lines if not line.startswith("#")]
    rules = [rule for rule in (*rules, exclude) if 0 < len(rule) <= MAX_GLOB]
    return await workspace.share.collect(_compile_rules(reversed(rules)))


async def walk(
    workspace: WorkspaceHandle,
    path: str,
    depth: int,
    hidden: bool,
    ignored: Sequence[Globs],
    wanted: Callable[[str, Entry], bool],
    on_skip: Callable[[MastradError], None],
) -> AsyncIterator[Found]:
    """Walks breadth first, so that a cut listing still shows the top. Follows no link."""

    def select(folder: str, level: int, entries: Iterable[Entry]) -> Iterator[Found | None]:
        prefix, descend = "" if folder == "." else f"{folder}/", level < min(depth, MAX_DEPTH)
        for entry in entries:
            yield None
            if entry.name[0] == "." and not hidden:
                continue
            name, enter = prefix + entry.name, descend and entry.type == "directory"
            if not ((is_wanted := wanted(name, entry)) or enter):
                continue
            for rule in ignored:
                if rule.matches(name, entry):
                    is_ignored = not rule.negated
                    break
                yield None
            else:
                is_ignored = False
            if enter and not is_ignored:
                folders.append((name, level + 1))
            if is_wanted and not is_ignored:
                yield name, entry

    folders = [(await workspace.relative(path), 1)]
    for folder, level in folders:
        try:
            entries = await workspace.list(folder)
        except MastradError as error:
            if level == 1 or error.code not in UNREADABLE:
                raise
            on_skip(error)
            continue
        for some in itertools.batched(entries, 500, strict=False):
            for found in await workspace.share.collect(select(folder, level, some)):
                yield found


def _compile_rules(rules: Iterable[str]) -> Iterator[Globs]:
    # Order matters only between a rule that ignores and one that does not.
    for negated, alike in itertools.groupby(rules, lambda rule: rule.startswith("!")):
        batches: dict[tuple[bool, bool], list[list[str]]] = {}
        for rule in alike:
            glob = rule.removeprefix("!").removesuffix("/")
            of_kind = batches.setdefault(("/" in glob, rule.endswith("/")), [[]])
            for spelling in _spellings(glob):
                if sum(map(len, of_kind[-1])) + len(spelling) > MAX_GLOB:
                    of_kind.append([])
                of_kind[-1].append(spelling)
        for kind, of_kind in batches.items():
            for batch in of_kind:
                yield Globs(_compile(*batch), *kind, negated)


def _spellings(glob: str) -> set[str]:
    return {glob.lstrip("/"), glob.replace("**/", "").lstrip("/")}


@functools.lru_cache(512)
def _compile(*globs: str) -> Callable[[str], object]:
    # `fnmatch` writes patterns that never backtrack much. `re` would expand each wide range.
    source = "|".join(fnmatch.translate(glob).removesuffix(r"\z") for glob in globs)
    return regex.compile(source, cache_pattern=False).fullmatch
