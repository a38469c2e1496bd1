"""Checks an agent's skills. What the Agent Skills specification forbids, but works, only warns."""

import os
import re
from collections.abc import Collection
from pathlib import Path

import attrs

from mastrad.core.convert import Invalid, parse
from mastrad.core.problems import ConfigError, Location, Problems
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
from mastrad.workspace.bundles import Bundle, Bundles, File
from mastrad.workspace.providers import MAX_FILE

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
    """Returns `None` if there are none. `address` and `tools` are the agent's."""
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
