"""Reads the `schedules/` folders: the project's, and each agent's."""

import re
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import attrs

from mastrad.core.convert import Invalid
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.definitions import Definitions
from mastrad.project.discovery.folders import Folder
from mastrad.project.discovery.front_matter import read_front_matter
from mastrad.project.discovery.importer import Importer, export_name
from mastrad.schedules.checks import check_schedule, check_target
from mastrad.schedules.definition import Schedule, ScheduleSpec

_ByFile = dict[Path, ScheduleSpec]


@attrs.define
class ScheduleFiles:
    _importer: Importer
    _found: dict[Path, tuple[_ByFile, Problems]] = attrs.Factory(dict)
    """By folder. A file that is broken has its last good version."""

    def read(self, root: Path, agents: Mapping[Path, str], touched: Set[Path] | None) -> None:
        """Reads the `touched` folders, or all. `agents` has the id of each folder's agent."""
        self._found = {
            path: self._read_folder(path, owner)
            if touched is None or path in touched or path not in self._found
            else self._found[path]
            for path, owner in {**agents, root: None}.items()
        }

    def link(
        self, definitions: Definitions, agents: Mapping[Path, str], problems: Problems
    ) -> dict[str, ScheduleSpec]:
        """Returns those that `definitions` can serve, by id. A broken agent has its old id."""
        linked: dict[str, ScheduleSpec] = {}
        for path, (schedules, found) in self._found.items():
            problems.include(found)
            for schedule in schedules.values():
                if owner := agents.get(path):
                    schedule = schedule.owned_by(owner)
                with problems.collect():
                    if first := linked.get(schedule.id):
                        fault = f"the id {first.id!r} is taken by the schedule in {first.location}"
                        raise ConfigError(schedule.location, fault, fix="Rename one of the files.")
                    check_target(schedule, definitions)
                    linked[schedule.id] = schedule
        return linked

    def _read_folder(self, path: Path, owner: str | None) -> tuple[_ByFile, Problems]:
        folder = Folder(path, problems := Problems())
        old, _ = self._found.get(path, ({}, None))
        schedules = {}
        for key, file in _files(folder.folder("schedules"), problems):
            if file in old:
                schedules[file] = old[file]
            try:
                with problems.collect():
                    read = self._read_python if file.suffix.lower() == ".py" else _read_markdown
                    schedules[file] = check_schedule(key, read(file), owner, Location(file))
            except Invalid as invalid:
                _report(invalid, file, problems)
        if owner:
            _refuse_in_subagents(folder, problems)
        return schedules, problems

    def _read_python(self, file: Path) -> dict[str, Any]:
        value = self._importer.export(file, name := export_name(file))
        if not isinstance(value, Schedule):
            fix = f"Write: {name} = Schedule(cron=..., prompt=...)."
            raise ConfigError(Location(file), f"`{name}` is a {type(value).__name__}", fix=fix)
        return attrs.asdict(value, recurse=False, filter=lambda field, _: field.name != "location")


def _read_markdown(file: Path) -> dict[str, Any]:
    fields, body = read_front_matter(file)
    if not fields:
        fix = "Begin it with a line such as `cron: 0 9 * * *`, between two lines of `---`."
        raise ConfigError(Location(file), "the file has no front matter", fix=fix)
    if body and "prompt" in fields:
        raise ConfigError(Location(file), "there are two prompts", fix="Remove `prompt`.")
    return {"prompt": body or None, **fields}


def _files(
    folder: Folder | None, problems: Problems, prefix: str = ""
) -> Iterator[tuple[str, Path]]:
    """Yields each file with its key: its path under `schedules/`, less its suffix."""
    for file in folder.files("") if folder else ():
        if file.suffix.lower() not in (".md", ".py"):
            fix = "Name it <key>.md or <key>.py. If it is no schedule, start its name with `_`."
            problems.warn(Location(file), "this file is not read", fix=fix)
        elif file.name.lower() != "readme.md":
            yield prefix + file.stem, file
    for inner in folder.folders() if folder else ():
        yield from _files(inner, problems, f"{prefix}{inner.path.name}/")


def _refuse_in_subagents(parent: Folder, problems: Problems) -> None:
    for child in below.folders() if (below := parent.folder("subagents")) else ():
        for _, file in _files(child.folder("schedules"), problems):
            fix = "Move it to the schedules/ folder of a top-level agent."
            problems.error(Location(file), "a sub-agent cannot have a schedule", fix=fix)
        _refuse_in_subagents(child, problems)


def _report(invalid: Invalid, file: Path, problems: Problems) -> None:
    lines = file.read_text("latin-1").split("\n")

    def locate(keys: tuple[str, ...]) -> Location:
        named = re.compile(rf"\b{re.escape(keys[0])}\s*[:=]") if keys else None
        found = (number for number, line in enumerate(lines, 1) if named and named.search(line))
        return Location(file, next(found, None))

    invalid.report(locate, problems)
