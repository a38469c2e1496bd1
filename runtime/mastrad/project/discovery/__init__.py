"""Turns a project's folders into definitions, and reads again only what a change affects.

The unit is a folder under `agents/` or a file under `workflows/`. For each, the loader knows what
is on disk, which may be broken, and the last version that was put into service.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from mastrad.agent.spec import AgentSpec
from mastrad.core.home import SETTINGS, Home
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.definitions import AgentTree, Definitions
from mastrad.project.discovery.agents import AgentReader
from mastrad.project.discovery.folders import Folder, Snapshot
from mastrad.project.discovery.importer import Importer, export_name
from mastrad.project.discovery.modules import Modules
from mastrad.project.link import check_tree, link_agents
from mastrad.project.project import Project, Registry, make_base
from mastrad.project.settings import ENV, load_env, load_settings
from mastrad.workflow.definition import check_workflow, is_meant_as_workflow

if TYPE_CHECKING:
    from mastrad.project.discovery.schedules import ScheduleFiles


def discover(home: Home, problems: Problems) -> Project:
    """Reads the project. It is fit to run only if `problems` holds no error."""
    return Loader(home).as_written(problems)


@attrs.frozen
class _Unit:
    tree: AgentTree | None
    sources: Mapping[Path, object]
    """Each file that was read, with its module or text: if these are equal, nothing changed."""
    problems: Problems


class Loader:
    def __init__(self, home: Home, *, guarded: bool = False) -> None:
        """Reads the project. `guarded` gives the first imports the timeout that later ones have."""
        self.snapshot = Snapshot(home.root)  # first, so that no edit during the load is missed
        self.modules = Modules(home.root, self.snapshot.add_folder)
        self._importer = Importer(self.modules)
        self._schedules: ScheduleFiles | None = None
        self._units: dict[Path, _Unit] = {}
        self._serving: dict[Path, AgentTree] = {}
        # Problems that only a new process can clear, in mastra.toml, and in the top-level folders.
        self.fatal, self._in_settings, self._in_folders = Problems(), Problems(), Problems()

        load_env(home, self.fatal)
        settings = load_settings(home, self._in_settings)
        if guarded and settings:
            self._importer.timeout = settings.daemon.import_timeout
        self._base = make_base(home, settings, self._read_registry(home), self._in_settings)
        self._settings_ok = not self._in_settings.errors
        self._read_units(None)

    def needs_new_process(self, changed: Collection[Path]) -> bool:
        """Returns True if `.env`, `mastra.py` or a provider changed, which a process reads once."""
        root, affected = self._base.home.root, self.modules.affected_by(changed)
        named = any(p.parent == root and p.name.lower() in (ENV, "mastra.py") for p in changed)
        return named or not affected.keys().isdisjoint(self._startup_modules())

    def refresh(self, changed: Collection[Path], *, everything: bool = False) -> set[Path]:
        """Reads again what these files affect. Returns the files and folders that it read."""
        if everything:
            changed = {*changed, *self.modules.files_except(self._startup_modules())}
        new_settings = self._base.home.root / SETTINGS in changed and self._reload_settings()
        self._importer.timeout = self._base.settings.daemon.import_timeout
        before = self._units
        with self.modules.reloading(changed) as unloaded:
            changed = {*changed, *unloaded}
            self._read_units(None if new_settings or everything else changed, new_settings)
        read = {path for path, unit in self._units.items() if unit is not before.get(path)}
        return changed | read

    def as_written(self, problems: Problems) -> Project:
        """Returns the project as it is on disk, and adds its errors and warnings to `problems`."""
        parts = self.fatal, self._in_settings, self._in_folders
        problems.include(*parts, *(unit.problems for unit in self._units.values()))
        for path, error in self.modules.unparsable.items():
            problems.add(self._importer.explain(error, path).problem)
        trees = self._trees()
        definitions = link_agents([*self._base.coded, *trees.values()], problems)
        if not definitions.actors and not problems.errors:
            fix = "Add agents/<name>/config.py and instructions.md, or run `mastrad init`."
            problems.warn(Location(self._base.home.root / "agents"), "there are no agents", fix=fix)
        return self._project(definitions, trees, problems)

    def last_good(self) -> Project | None:
        """Returns the project with each broken folder as it last worked, if that can be served."""
        if self.fatal.errors or not self._settings_ok:
            return None
        serving = {}
        for path, unit in self._units.items():
            if tree := self._serving.get(path) if unit.problems.errors else unit.tree:
                serving[path] = tree
        definitions = link_agents([*self._base.coded, *serving.values()], problems := Problems())
        if problems.errors:
            return None
        self._serving = serving
        return self._project(definitions, serving, Problems())

    def _project(
        self, definitions: Definitions, trees: Mapping[Path, AgentTree], problems: Problems
    ) -> Project:
        linked = self._schedules.link(definitions, _ids(trees), problems) if self._schedules else {}
        return Project(self._base, definitions, linked)

    def _trees(self) -> dict[Path, AgentTree]:
        return {path: unit.tree for path, unit in self._units.items() if unit.tree}

    def _startup_modules(self) -> list[str]:
        return ["mastra", *self._base.settings.modules]

    def _read_registry(self, home: Home) -> Registry:
        with self.fatal.collect():
            if path := Folder(home.root, self.fatal).file("mastra.py"):
                value = self._importer.export(path, "mastra")
                if isinstance(value, Registry):
                    return value
                message = f"`mastra` is a {type(value).__name__}"
                raise ConfigError(Location(path), message, fix="Write: mastra = Mastra(...).")
        return Registry()

    def _reload_settings(self) -> bool:
        """Reads the settings again. Returns True if they are valid, and have changed."""
        old, problems = self._base, Problems()
        self._in_settings = problems
        if not (path := old.home.root / SETTINGS).exists():
            problems.error(Location(path), "the file has gone", fix="Put it back.")
            return False
        base = make_base(old.home, load_settings(old.home, problems), old.registry, problems)
        if problems.errors or (self._settings_ok and base.settings == old.settings):
            return False
        self._base, self._settings_ok = base, True
        return True

    def _read_units(self, changed: Collection[Path] | None, new_settings: bool = False) -> None:
        self._in_folders = Problems()
        root = Folder(self._base.home.root, self._in_folders)
        agents, workflows = root.folder("agents"), root.folder("workflows")
        touched = {folder for path in changed or () for folder in (path, *path.parents)}
        units = {}
        readers = dict.fromkeys(agents.folder_paths() if agents else (), self._read_agent)
        readers |= dict.fromkeys(workflows.files(".py") if workflows else (), self._read_workflow)
        for path, read in readers.items():
            unit = self._units.get(path)
            if not unit or changed is None or path in touched:
                unit = read(path, None if new_settings else unit)
            units[path] = unit
        self._units = units
        if not self._schedules and self.snapshot.has_folder("schedules"):
            from mastrad.project.discovery.schedules import ScheduleFiles

            self._schedules = ScheduleFiles(self._importer)
        if self._schedules:
            agent_ids = _ids(self._trees())
            self._schedules.read(root.path, agent_ids, None if changed is None else touched)

    def _read_workflow(self, path: Path, old: _Unit | None) -> _Unit:
        with (problems := Problems()).collect():
            sources = {path: self._importer.load(path)}
            if old and old.sources == sources:
                return old
            exports = self._importer.exports(path, export_name(path))
            for found in filter(is_meant_as_workflow, exports):
                return _Unit((check_workflow(path.stem, found, Location(path)),), sources, problems)
        return _Unit(None, {}, problems)

    def _read_agent(self, path: Path, old: _Unit | None) -> _Unit:
        reader = AgentReader(self._importer, problems := Problems())
        if not (agent := reader.read(Folder(path, problems))):
            return _Unit(None, {}, problems)
        tree = check_tree(path.name, agent, self._base.catalogs, problems)
        sources = reader.sources | {path: [(agent.workspace, agent.skills) for agent in tree]}
        if old and old.tree and old.sources == sources and not problems.errors:
            return _Unit(old.tree, sources, problems)
        return _Unit(tree, sources, problems)


def _ids(trees: Mapping[Path, AgentTree]) -> dict[Path, str]:
    """Returns the id of the agent in each folder."""
    return {path: tree[0].id for path, tree in trees.items() if isinstance(tree[0], AgentSpec)}
