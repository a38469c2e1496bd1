"""Reads an agent's folder."""

import re
from collections.abc import Callable
from pathlib import Path

import attrs

from mastrad.agent.definition import Agent
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.project.discovery.folders import Folder
from mastrad.project.discovery.importer import Importer, export_name
from mastrad.project.discovery.merge import Siblings, Source, merge
from mastrad.project.text import read_text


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
            skills=self._skills(folder.folder("skills")),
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
            placeholder = Agent(
                _unreadable, description="?", instructions="?", location=Location(source.file)
            )
            return merge(placeholder, siblings)[0]
        default = Agent(location=Location(folder.path / "config.py"))
        agent, warnings = merge(source.value if source else default, siblings)
        for warning in warnings:
            self._problems.add(warning)
        return agent

    def _values(self, folder: Folder | None) -> dict[str, Source]:
        found = [self._value(path) for path in (folder.files(".py") if folder else ())]
        return {tool.file.stem: tool for tool in found if tool}

    def _skills(self, folder: Folder | None) -> dict[str, Source]:
        if not folder:
            return {}
        from mastrad.project.discovery.skills import read_skills  # YAML is slow to import

        return read_skills(folder, self._value, self._problems)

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
        if config.location.file == path:
            return config
        return attrs.evolve(config, location=Location(path))


def _by_number(name: str) -> str:
    """Pads a leading number, so that 2 sorts before 10."""
    return re.sub(r"^\d+", lambda digits: digits[0].zfill(20), name)


def _unreadable(context: object) -> str:
    """Stands in for a value whose file is broken, so that one mistake makes one error."""
    raise AssertionError("an agent with errors is never run")
