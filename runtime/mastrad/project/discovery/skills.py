"""Reads an agent's `skills/` folder."""

from collections.abc import Callable, Iterator
from pathlib import Path

from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.project.discovery.folders import Folder
from mastrad.project.discovery.front_matter import read_front_matter
from mastrad.project.discovery.merge import Source
from mastrad.skills.definition import MANIFEST, Skill


def read_skills(
    folder: Folder, export: Callable[[Path], Source | None], problems: Problems
) -> dict[str, Source]:
    """Returns the skills by name. `export` gives a module's value, or reports why it cannot."""
    skills: dict[str, Source] = {}
    for source in _sources(folder, export, problems):
        if (first := skills.setdefault(str(source.value.name), source)) is not source:
            message = f"{Location(first.file)} hides the skill {source.value.name!r} in this file"
            problems.warn(Location(source.file), message, fix="Rename one of the two.")
    return skills


def _sources(
    folder: Folder, export: Callable[[Path], Source | None], problems: Problems
) -> Iterator[Source]:
    documents: list[tuple[Path, Path | None]] = []
    for inner in folder.folders():
        if manifest := inner.file(MANIFEST):
            documents.append((manifest, inner.path))
        else:
            fix = "Add one, or start the folder's name with `_` if it is no skill."
            problems.warn(Location(inner.path), "skipped, since it has no SKILL.md", fix=fix)
    documents += [(path, None) for path in folder.files(".md") if path.stem.lower() != "readme"]
    for path, skill_folder in documents:
        with problems.collect():
            yield Source(_read_markdown(path, skill_folder, problems), path)

    for source in filter(None, map(export, folder.files(".py"))):
        if isinstance(source.value, Skill):
            yield source
        else:
            message = f"the skill is a {type(source.value).__name__}"
            fix = "Write it as Skill(name, description, instructions)."
            problems.error(Location(source.file), message, fix=fix)
    for path in folder.files(""):
        if path.suffix.lower() not in (".md", ".py") and path.stem.lower() != "license":
            fix = "End its name with .md, or move it into a skill's folder."
            message = "skipped, since it is neither Markdown nor Python"
            problems.warn(Location(path), message, fix=fix)


def _read_markdown(path: Path, folder: Path | None, problems: Problems) -> Skill:
    written, body = read_front_matter(path, needed=("name", "description"))
    fields, location = {key.lower(): value for key, value in written.items()}, Location(path, 1)

    def text(key: str) -> str:
        if isinstance(value := fields.get(key), list | dict):
            fix = "Write it on one line, in quotes."
            raise ConfigError(location, f"the {key} reads as a {type(value).__name__}", fix=fix)
        return "" if value is None else str(value).strip()

    for key in written:
        if " " in key:
            fix = "If it goes on from the line above, indent it."
            problems.warn(location, f"the line that starts with {key!r} is ignored", fix=fix)
    default = folder.name if folder else path.stem
    name = text("name") or default
    if folder and name != default:
        message = f"skill {name!r} is in a folder named {default!r}"
        fix = "Give both the same name: other programs insist on it."
        problems.warn(location, message, fix=fix)
    return Skill(name, text("description"), body, folder=folder, location=location)
