"""Checks an agent's skills, and offers them to its model: a list in the prompt, and two tools."""

import functools
import os
import posixpath
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import attrs
import trio

from mastrad.core.context import RunContext
from mastrad.core.convert import Invalid, parse
from mastrad.core.errors import MastradError, suggest
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.core.text import normalize
from mastrad.job.job import Job
from mastrad.skills.definition import (
    LEFT_OUT,
    LOAD,
    MANIFEST,
    READ,
    Skill,
    Skillset,
    SkillSpec,
    skills_by_name,
)
from mastrad.tools.definition import Tool, ToolOptions, make_tool
from mastrad.workspace.bundles import Bundle, Bundles, File
from mastrad.workspace.output import Positive
from mastrad.workspace.providers import MAX_FILE
from mastrad.workspace.text import page

MAX_NAME = 256
MAX_DESCRIPTION = 1024
_STANDARD_NAME = re.compile(r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*")
_RELATIVE = re.compile(r"(?!\.)[^/\0]{1,200}(/(?!\.)[^/\0]{1,200})*")
_PREFACE = (
    f"You have the skills below. When a task fits one, call `{LOAD}` with its name before you "
    "start, and follow what it says."
)
MAX_FILES = 10_000
MAX_BYTES = 64 * 2**20
MAX_LISTED = 100  # files of one skill


@attrs.frozen
class _Plain:
    """The fields of a skill that are plain data."""

    name: str
    description: str
    instructions: str
    references: dict[str, str]


def check_skills(
    skills: object, address: str, tools: Collection[str], location: Location, problems: Problems
) -> Skillset | None:
    """Returns `None` if there are none. `address` and `tools` are the agent's.

    What the Agent Skills specification forbids, but works, only warns.
    """
    if (named := skills_by_name(skills)) is None:
        message = "`skills` is not a list of skills with different names"
        problems.error(
            location, message, fix="Write it as [Skill(name, description, instructions)]."
        )
    if not named:
        return None
    for name in {LOAD, READ}.intersection(tools):
        message = f"tool {name!r} collides with the one through which the model reaches skills"
        problems.error(location, message, fix="Rename the tool.")
    specs = {}
    for skill in named.values():
        with problems.collect():
            spec = _check(skill, problems)
            specs[spec.name] = spec
    lines = (f"- {spec.name}: {spec.description}" for spec in specs.values())
    bundles = {name: spec.bundle for name, spec in specs.items() if spec.bundle}
    return Skillset(
        specs, "\n".join([_PREFACE, *lines]), Bundles(address.removeprefix("agent:"), bundles)
    )


def _check(skill: Skill, problems: Problems) -> SkillSpec:
    location = skill.location
    try:
        plain = parse(_Plain, {key: getattr(skill, key) for key in _Plain.__annotations__})
    except Invalid as invalid:
        raise ConfigError(location, invalid.message.rstrip("."), fix="Correct the value.") from None
    name, description = (" ".join(text.split()) for text in (plain.name, plain.description))
    if not 0 < len(name) <= MAX_NAME:
        message = f"a skill's name has 1 to {MAX_NAME} characters"
        raise ConfigError(location, message, fix="Rename it.")
    if not description:
        fix = "Add `description`, in front matter between two lines of `---` if this is Markdown."
        raise ConfigError(location, f"skill {name!r} has no description", fix=fix)

    if not _STANDARD_NAME.fullmatch(name):
        fix = "Use up to 64 lower-case letters and digits, with single hyphens between words."
        problems.warn(location, f"other programs may refuse {name!r} as a skill's name", fix=fix)
    if len(description) > MAX_DESCRIPTION:
        message = f"the description of skill {name!r} is over {MAX_DESCRIPTION:,} characters"
        problems.warn(
            location, message, fix="Move details to the body: every request carries this."
        )
    if not plain.instructions.strip():
        problems.warn(location, f"skill {name!r} has no instructions", fix="Write them.")

    files = _in_folder(skill, problems) | _references(plain, location)
    has_files = any(path.lower() != MANIFEST for path in files)
    return SkillSpec(name, description, plain.instructions, Bundle(files) if has_files else None)


def _in_folder(skill: Skill, problems: Problems) -> dict[str, File | bytes]:
    if skill.folder is None:
        return {}
    given = isinstance(skill.folder, str | Path)
    if not given or not (folder := skill.location.file.parent / skill.folder).is_dir():
        raise ConfigError(
            skill.location, f"{skill.folder} is not a folder", fix="Correct `folder`."
        )
    return dict(_find_files(folder, problems))


def _references(skill: _Plain, location: Location) -> dict[str, File | bytes]:
    for name in skill.references:
        if not _RELATIVE.fullmatch(name):
            fix = 'Use a plain file name, such as "forms.md".'
            raise ConfigError(location, f"{name[:100]!r} cannot name a reference", fix=fix)
    return {f"references/{name}": text.encode() for name, text in skill.references.items()}


def _find_files(folder: Path, problems: Problems) -> dict[str, File]:
    files, size, waiting = {}, 0, [("", os.path.realpath(folder))]
    try:
        while waiting:
            prefix, parent = waiting.pop()
            for entry in [e for e in os.scandir(parent) if not LEFT_OUT.fullmatch(e.name)]:
                if entry.is_symlink():
                    fix = "Put a copy of its target here."
                    problems.warn(Location(Path(entry)), "skipped, since it is a symlink", fix=fix)
                elif entry.is_dir():
                    waiting.append((f"{prefix}{entry.name}/", entry.path))
                elif entry.is_file():
                    file = files[prefix + entry.name] = _file(entry)
                    size += file.size
            if len(files) > MAX_FILES or size > MAX_BYTES:
                message = f"the folder holds over {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                raise ConfigError(
                    Location(folder), message, fix="Move what is not needed out of it."
                )
    except OSError as error:
        location, message = Location(Path(error.filename)), f"cannot read it: {error.strerror}"
        raise ConfigError(location, message, fix="Check its permissions.") from None
    return dict(sorted(files.items()))


def _file(entry: os.DirEntry[str]) -> File:
    if (stat := entry.stat()).st_size > MAX_FILE:
        message = f"the file is over {MAX_FILE >> 20} MiB"
        raise ConfigError(Location(Path(entry)), message, fix="Shrink it, or split it.")
    return File(entry.path, stat.st_size, stat.st_mode, stat.st_mtime_ns)


def offer_skills(job: Job, skills: Skillset, system: str) -> tuple[str, dict[str, Tool]]:
    """Returns the system prompt with the skills listed in it, and their tools."""
    active = job.options.active_tools
    if job.workspace:
        job.workspace.bundles = skills.bundles
    if active is None or LOAD in active:
        system = f"{system.rstrip()}\n\n{skills.listing}"
    return system, {
        name: attrs.evolve(tool, function=functools.partial(tool.function, skills=skills))
        for name, tool in _tools().items()
    }


async def _load(ctx: RunContext, name: str, *, skills: Any) -> str:
    """Load a skill's instructions."""
    skill = _find(skills, name)
    parts = [f"Skill: {skill.name}", skill.instructions]
    if skill.bundle:
        paths = [path for path in skill.bundle.files if path.lower() != MANIFEST]
        more = [f"and {len(paths) - MAX_LISTED} more"] * (len(paths) > MAX_LISTED)
        parts.append("\n".join([f"Its files, for `{READ}`:", *paths[:MAX_LISTED], *more]))
        if ctx.workspace and ctx.workspace.spec.sandbox:
            parts.append(await _locate(ctx, skill))
    return "\n\n".join(parts)


async def _read(
    skill_name: str,
    path: str,
    start_line: Positive = 1,
    end_line: Positive | None = None,
    *,
    skills: Any,
) -> str:
    """Read one of a skill's files."""
    skill, path = _find(skills, skill_name), posixpath.normpath(path.replace("\\", "/"))
    files = skill.bundle.files if skill.bundle else {}
    path = _spelling(path, files)
    if not skill.bundle or path not in files:
        message = f"skill {skill.name!r} has no file {path[:200]!r}. {suggest(path, files)[:2000]}"
        raise MastradError("file_not_found", message)
    if end_line and end_line < start_line:
        raise MastradError("invalid_params", "end_line is before start_line.")
    data = await trio.to_thread.run_sync(skill.bundle.read, path)
    count = end_line - start_line + 1 if end_line else 0
    lines = page([data.decode("utf-8-sig", "replace")], start_line, count, parameter="start_line")
    return "\n".join(line for line in lines if line is not None)


def _find(skills: Skillset, name: str) -> SkillSpec:
    if (name := _spelling(name, skills.by_name)) not in skills.by_name:
        message = f"there is no skill {name[:100]!r}. {suggest(name, skills.by_name)[:2000]}"
        raise MastradError("skill_not_found", message)
    return skills.by_name[name]


def _spelling(name: str, known: Collection[str]) -> str:
    """Finds a known name that differs only by full-width or decomposed characters."""
    if name in known:
        return name
    wanted = normalize(name[:4096])
    return next((each for each in known if normalize(each) == wanted), name)


async def _locate(ctx: RunContext, skill: SkillSpec) -> str:
    try:
        return f"Commands find them, read-only, in {await ctx.workspace.locate(skill.name)}"
    except MastradError as error:  # the instructions are of use even so
        return f"Commands cannot reach them now: {error}"


@functools.cache
def _tools() -> dict[str, Tool]:
    def make(name: str, function: Callable[..., Any]) -> Tool:
        unbound = functools.partial(function, skills=None)  # which hides it from the model
        tool = make_tool(name, unbound, Location(Path(__file__)), Problems())
        return attrs.evolve(tool, options=ToolOptions(idempotent=True))

    return {LOAD: make(LOAD, _load), READ: make(READ, _read)}
