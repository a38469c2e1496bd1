"""Keeps a project's definitions in step with its files, reading again only what a change reaches.

The unit is a folder under `agents/` or a file under `workflows/`. For each, the loader knows what
is on disk, which may be broken, and the last version that was put into service.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import attrs

from mastrad.agent.spec import AgentTree
from mastrad.core.home import SETTINGS, Home
from mastrad.core.problems import ConfigError, Location, Problem, Problems
from mastrad.project.discovery.agents import AgentReader
from mastrad.project.discovery.folders import Folder
from mastrad.project.discovery.importer import Importer, export_name
from mastrad.project.discovery.modules import Modules
from mastrad.project.discovery.schedules import ScheduleFiles
from mastrad.project.discovery.snapshot import Snapshot
from mastrad.project.env import ENV, load_env
from mastrad.project.link import check_tree, link_agents
from mastrad.project.project import Project, Registry, make_base
from mastrad.project.settings import load_settings
from mastrad.workflow.definition import check_workflow, is_meant_as_workflow


@attrs.frozen
class _Unit:
    tree: AgentTree | None
    sources: Mapping[Path, object]
    """Each file that was read, with its module or text: if these are equal, nothing changed."""
    problems: Problems


class Loader:
    def __init__(self, home: Home, *, guarded: bool = False) -> None:
        """`guarded` puts a deadline on the first imports too, as on those of every refresh."""
        self.snapshot = Snapshot(home.root)  # first, so that no edit during the load is missed
        self.importer = Importer(Modules(home.root, self.snapshot.adopt))
        self._schedules = ScheduleFiles(self.importer)
        self._units: dict[Path, _Unit] = {}
        self._serving: dict[Path, AgentTree] = {}
        self._fixed, self._changing, self._listing = Problems(), Problems(), Problems()

        load_env(home, self._fixed)
        settings = load_settings(home, self._changing)
        if guarded and settings:
            self.importer.deadline = settings.daemon.import_timeout
        self._base = make_base(home, settings, self._read_registry(home), self._changing)
        self._sound = not self._changing.errors
        self._read_units(None)

    def needs_new_process(self, changed: Collection[Path]) -> bool:
        """The environment, the lifespan and the providers are settled once for each process."""
        root, reached = self._base.home.root, self.importer.modules.reached_by(changed)
        named = any(p.parent == root and p.name.lower() in (ENV, "mastra.py") for p in changed)
        return named or not reached.keys().isdisjoint(self._lasting_modules())

    def refresh(self, changed: Collection[Path], *, everything: bool = False) -> None:
        modules = self.importer.modules
        if everything:
            kept = modules.imported_by(self._lasting_modules())
            changed = {*changed, *(path for path in modules.files() if path not in kept)}
        rebased = self._base.home.root / SETTINGS in changed and self._rebase()
        self.importer.deadline = self._base.settings.daemon.import_timeout
        with modules.forgetting(changed) as forgotten:
            self._read_units(None if rebased or everything else {*changed, *forgotten}, rebased)

    def as_written(self, problems: Problems) -> Project:
        """The project as it is on disk, with all that is wrong with it."""
        parts = self._fixed, self._changing, self._listing
        problems.include(*parts, *(unit.problems for unit in self._units.values()))
        for path, error in self.importer.modules.unparsable.items():
            problems.add(self.importer.explain(error, path).problem)
        trees = self._families()
        definitions = link_agents([*self._base.coded, *trees.values()], problems)
        if not definitions.actors and not problems.errors:
            fix = "Add agents/<name>/config.py and instructions.md, or run `mastrad init`."
            problems.warn(Location(self._base.home.root / "agents"), "there are no agents", fix=fix)
        return Project(
            self._base, definitions, self._schedules.link(definitions, _ids(trees), problems)
        )

    def add_fatal(self, problem: Problem) -> None:
        """Notes an error that only a new process can be rid of."""
        self._fixed.add(problem)

    def last_good(self) -> Project | None:
        """The project with each broken folder as it last worked. `None` if that will not do."""
        if self._fixed.errors or not self._sound:
            return None
        serving = {}
        for path, unit in self._units.items():
            if tree := self._serving.get(path) if unit.problems.errors else unit.tree:
                serving[path] = tree
        definitions = link_agents([*self._base.coded, *serving.values()], problems := Problems())
        if problems.errors:
            return None
        self._serving = serving
        return Project(
            self._base, definitions, self._schedules.link(definitions, _ids(serving), Problems())
        )

    def _families(self) -> dict[Path, AgentTree]:
        return {path: unit.tree for path, unit in self._units.items() if unit.tree}

    def _lasting_modules(self) -> list[str]:
        return ["mastra", *self._base.settings.modules]

    def _read_registry(self, home: Home) -> Registry:
        with self._fixed.collect():
            if path := Folder(home.root, self._fixed).file("mastra.py"):
                value = self.importer.export(path, "mastra")
                if isinstance(value, Registry):
                    return value
                message = f"`mastra` is a {type(value).__name__}"
                raise ConfigError(Location(path), message, fix="Write: mastra = Mastra(...).")
        return Registry()

    def _rebase(self) -> bool:
        """Reads the settings again. True if they are good, and new."""
        old, problems = self._base, Problems()
        if not (path := old.home.root / SETTINGS).exists():
            problems.error(Location(path), "the file has gone", fix="Put it back.")
            self._changing = problems
            return False
        base = make_base(old.home, load_settings(old.home, problems), old.registry, problems)
        self._changing = problems
        if problems.errors or (self._sound and base.settings == old.settings):
            return False
        self._base, self._sound = base, True
        return True

    def _read_units(self, changed: Collection[Path] | None, rebased: bool = False) -> None:
        self._listing = Problems()
        root = Folder(self._base.home.root, self._listing)
        agents, workflows = root.folder("agents"), root.folder("workflows")
        touched = {folder for path in changed or () for folder in (path, *path.parents)}
        units = {}
        readers = dict.fromkeys(agents.folder_paths() if agents else (), self._read_agent)
        readers |= dict.fromkeys(workflows.files(".py") if workflows else (), self._read_workflow)
        for path, read in readers.items():
            unit = self._units.get(path)
            if not unit or changed is None or path in touched:
                unit = read(path, None if rebased else unit)
            units[path] = unit
        self._units = units
        self._schedules.read(
            root.path, _ids(self._families()), None if changed is None else touched
        )

    def _read_workflow(self, path: Path, old: _Unit | None) -> _Unit:
        with (problems := Problems()).collect():
            sources = {path: self.importer.load(path)}
            if old and old.sources == sources:
                return old
            for found in filter(
                is_meant_as_workflow, self.importer.exports(path, export_name(path))
            ):
                workflow = check_workflow(
                    path.stem, found, self._base.catalogs.models, Location(path)
                )
                return _Unit((workflow,), sources, problems)
        return _Unit(None, {}, problems)

    def _read_agent(self, path: Path, old: _Unit | None) -> _Unit:
        reader = AgentReader(self.importer, problems := Problems())
        if not (agent := reader.read(Folder(path, problems))):
            return _Unit(None, {}, problems)
        tree = check_tree(path.name, agent, self._base.catalogs, problems)
        sources = reader.sources | {path: [(agent.workspace, agent.skills) for agent in tree]}
        if old and old.tree and old.sources == sources and not problems.errors:
            tree = old.tree
        return _Unit(tree, sources, problems)


def _ids(trees: Mapping[Path, AgentTree]) -> dict[Path, str]:
    """The id of the agent in each folder."""
    return {path: tree[0].id for path, tree in trees.items() if not tree[0].body}
