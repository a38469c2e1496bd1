"""What a model is given of its skills: a list in the prompt, and two tools for the rest."""

import functools
import posixpath
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import trio

from mastrad.core.context import RunContext
from mastrad.core.errors import MastradError, suggest
from mastrad.core.problems import Location, Problems
from mastrad.job.job import Job
from mastrad.skills.definition import LOAD, MANIFEST, READ, Skillset, SkillSpec
from mastrad.tools.definition import Tool, ToolOptions, make_tool
from mastrad.workspace.output import Positive, page

MAX_LISTED = 100  # files of one skill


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
    if not skill.bundle or path not in files:
        message = f"skill {skill.name!r} has no file {path[:200]!r}. {suggest(path, files)[:2000]}"
        raise MastradError("file_not_found", message)
    if end_line and end_line < start_line:
        raise MastradError("invalid_params", "end_line is before start_line.")
    data = await trio.to_thread.run_sync(skill.bundle.read, path)
    count = end_line - start_line + 1 if end_line else 0
    return page(data.decode("utf-8-sig", "replace"), start_line, count, parameter="start_line")


def _find(skills: Skillset, name: str) -> SkillSpec:
    if name not in skills.by_name:
        message = f"there is no skill {name[:100]!r}. {suggest(name, skills.by_name)[:2000]}"
        raise MastradError("skill_not_found", message)
    return skills.by_name[name]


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
