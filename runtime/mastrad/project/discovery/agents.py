"""Reads an agent's folder, and merges `config.py` with the files beside it by precedence."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from mastrad.agent.definition import Agent, tools_by_key
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.project.discovery.folders import Folder
from mastrad.project.discovery.importer import Importer, export_name
from mastrad.project.text import read_text
from mastrad.skills.definition import MANIFEST, Skill, skills_by_name


@attrs.frozen
class Source:
    value: Any
    file: Path


@attrs.frozen
class Siblings:
    instructions_py: Source | None = None
    instructions_md: Source | None = None
    tools: Mapping[str, Source] = attrs.Factory(dict)
    skills: Mapping[str, Source] = attrs.Factory(dict)
    memory: Source | None = None
    workspace: Source | None = None
    seeds: Path | None = None
    input_processors: Sequence[Source] = ()
    output_processors: Sequence[Source] = ()
    subagents: Mapping[str, Source] = attrs.Factory(dict)
    scorers: Mapping[str, Source] = attrs.Factory(dict)


def merge(config: Agent, files: Siblings, problems: Problems) -> Agent:
    """Returns the whole agent, and warns of each source that another one hides. It does no I/O."""

    def own(value: object) -> Source | None:
        return None if value is None else Source(value, config.location.file)

    def first(what: str, *ranked: Source | None) -> Any:
        present = [source for source in ranked if source]
        for hidden in present[1:]:
            message = f"{Location(present[0].file)} hides {what} in this file"
            problems.warn(Location(hidden.file), message, fix="Keep one of the two.")
        return present[0].value if present else None

    def union(what: str, given: object, found: Mapping[str, Source]) -> Any:
        if callable(given):
            return first(f"the {what}", own(given), *found.values())
        if (keyed := tools_by_key(given)) is None:
            return given  # of the wrong kind, which the check that follows will say
        return {
            key: first(f"the {what} {key!r}", own(keyed.get(key)), found.get(key))
            for key in {**keyed, **found}
        }

    def joined(given: Any, found: Sequence[Source]) -> Any:
        values = [each.value for each in found]
        return [*given, *values] if isinstance(given, list | tuple) else given

    def skills(given: Any) -> Any:
        if callable(given):
            return union("skill", given, files.skills)
        named = skills_by_name(given)
        return given if named is None else list(union("skill", named, files.skills).values())

    prompt, prompt_files = own(config.instructions), (files.instructions_py, files.instructions_md)
    ranked = (prompt, *prompt_files) if callable(config.instructions) else (*prompt_files, prompt)
    return attrs.evolve(
        config,
        instructions=first("the instructions", *ranked),
        tools=union("tool", config.tools, files.tools),
        skills=skills(config.skills),
        memory=first("the memory", own(config.memory), files.memory),
        workspace=first("the workspace", own(config.workspace), files.workspace),
        input_processors=joined(config.input_processors, files.input_processors),
        output_processors=joined(config.output_processors, files.output_processors),
        seeds=config.seeds or files.seeds,
        agents=union("sub-agent", config.agents, files.subagents),
        scorers=union("scorer", config.scorers, files.scorers),
    )


@attrs.frozen
class AgentReader:
    _importer: Importer
    _problems: Problems
    sources: dict[Path, object] = attrs.Factory(dict)
    """The module or the text of each file that was read."""

    def read(self, folder: Folder) -> Agent | None:
        """Returns `None` if the folder is not an agent's."""
        if not folder.is_agent:
            return None
        processors = folder.folder("processors")
        siblings = Siblings(
            instructions_py=self._source(folder.file("instructions.py"), self._export),
            instructions_md=self._source(folder.file("instructions.md"), read_text),
            tools=self._values(folder.folder("tools")),
            skills=self._skills(skills) if (skills := folder.folder("skills")) else {},
            memory=self._value(folder.file("memory.py")),
            workspace=self._value(folder.file("workspace.py")),
            seeds=seeds.path if (seeds := folder.folder("workspace")) else None,
            input_processors=self._processors(processors, "input"),
            output_processors=self._processors(processors, "output"),
            scorers=self._values(folder.folder("scorers")),
            subagents=self._subagents(folder.folder("subagents")),
        )

        source = self._source(folder.file("config.py"), self._config)
        if source and source.value is _unreadable:
            # The other files are still checked, with no guess at what the broken config lacks.
            at = Location(source.file)
            placeholder = Agent(_unreadable, description="?", instructions="?", location=at)
            return merge(placeholder, siblings, Problems())
        default = Agent(location=Location(folder.path / "config.py"))
        return merge(source.value if source else default, siblings, self._problems)

    def _values(self, folder: Folder | None) -> dict[str, Source]:
        found = [self._value(path) for path in (folder.files(".py") if folder else ())]
        return {each.file.stem: each for each in found if each}

    def _skills(self, folder: Folder) -> dict[str, Source]:
        skills: dict[str, Source] = {}
        for source in self._skill_sources(folder):
            if (first := skills.setdefault(str(name := source.value.name), source)) is not source:
                message = f"{Location(first.file)} hides the skill {name!r} in this file"
                self._problems.warn(Location(source.file), message, fix="Rename one of the two.")
        return skills

    def _skill_sources(self, folder: Folder) -> Iterator[Source]:
        problems, documents = self._problems, dict[Path, Path | None]()
        for inner in folder.folders():
            if manifest := inner.file(MANIFEST):
                documents[manifest] = inner.path
            else:
                fix = "Add one, or start the folder's name with `_` if it is no skill."
                problems.warn(Location(inner.path), "skipped, since it has no SKILL.md", fix=fix)
        documents |= {path: None for path in folder.files(".md") if path.stem.lower() != "readme"}
        for path, skill_folder in documents.items():
            with problems.collect():
                yield Source(_read_skill(path, skill_folder, problems), path)

        for source in filter(None, map(self._value, folder.files(".py"))):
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

    def _processors(self, folder: Folder | None, side: str) -> list[Source]:
        if not folder:
            return []
        for path in (*folder.files(".py"), *folder.folder_paths()):
            if path.name.lower() not in ("input", "output"):  # a guard must not be skipped quietly
                fix = "Move it into input/ or output/. If it is a helper, start its name with `_`."
                self._problems.error(Location(path), "no processor is read from here", fix=fix)
        found = self._values(folder.folder(side))
        return [found[key] for key in sorted(found, key=_by_number)]

    def _value(self, path: Path | None) -> Source | None:
        source = self._source(path, self._export)
        return source if source and source.value is not _unreadable else None

    def _subagents(self, folder: Folder | None) -> dict[str, Source]:
        found = {each.path.name: self.read(each) for each in (folder.folders() if folder else ())}
        return {key: Source(child, child.location.file) for key, child in found.items() if child}

    def _source(self, path: Path | None, read: Callable[[Path], object]) -> Source | None:
        if not path:
            return None
        value: object = _unreadable
        with self._problems.collect():
            value = read(path)
        self.sources.setdefault(path, value)
        return Source(value, path)

    def _export(self, path: Path, name: str | None = None) -> object:
        value = self._importer.export(path, name or export_name(path))
        self.sources[path] = self._importer.load(path)
        return value

    def _config(self, path: Path) -> Agent:
        config = self._export(path, "config")
        if not isinstance(config, Agent):
            message = f"`config` is a {type(config).__name__}"
            fix = "Write: config = agent_config(model=...)."
            raise ConfigError(Location(path), message, fix=fix)
        is_here = config.location.file == path
        return config if is_here else attrs.evolve(config, location=Location(path))


def _by_number(name: str) -> str:
    """Pads a leading number, so that 2 sorts before 10."""
    return re.sub(r"^\d+", lambda digits: digits[0].zfill(20), name)


def _unreadable(context: object) -> str:
    """Replaces a value whose file is broken, so that one mistake makes one error."""
    raise AssertionError("an agent with errors is never run")


def _read_skill(path: Path, folder: Path | None, problems: Problems) -> Skill:
    from mastrad.project.discovery.front_matter import read_front_matter  # YAML is slow to import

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
