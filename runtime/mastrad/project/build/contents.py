"""Decides which of a project's files and folders a build holds."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import attrs

from mastrad.core.home import SETTINGS, Home
from mastrad.core.problems import Location, Problems
from mastrad.core.secrets import redact
from mastrad.project.build.modules import SUFFIXES, ImportWalker
from mastrad.project.discovery.folders import CLUTTER, Folder
from mastrad.project.discovery.imports import Import
from mastrad.project.env import env_values
from mastrad.project.settings import load_settings
from mastrad.skills.definition import LEFT_OUT

SHORTEST_KEY = 16  # a shorter value, such as a password of "postgres", turns up by chance

_PACKAGING = ("pyproject.toml", "requirements.txt", "uv.lock", "poetry.lock")
_INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_EXCLUDED = re.compile(r".*\.env|\.env\..*|\.envrc|\.git|\.mastra|__pycache__", re.IGNORECASE)
_CLUTTER = re.compile(rf"{CLUTTER}|tests|node_modules|.*\.pyc", re.IGNORECASE)


@attrs.frozen
class Contents:
    home: Home
    _problems: Problems
    files: set[Path] = attrs.Factory(set)
    folders: set[Path] = attrs.Factory(set)
    """Those that were copied from, empty ones included."""

    def add_tree(self, folder: Path, keep: Callable[[Path], bool]) -> None:
        self.folders.add(folder)
        for path in sorted(folder.iterdir()):
            if _EXCLUDED.fullmatch(path.name) or path == self.home.state or not keep(path):
                continue
            if path.is_symlink():
                fix = "Put the real thing here, if it is needed."
                self._problems.warn(Location(path), "left out, since it is a symlink", fix=fix)
            elif path.is_dir() and not (path / "pyvenv.cfg").exists():
                self.add_tree(path, keep)
            elif path.is_file():
                self.files.add(path)


def gather(home: Home, problems: Problems) -> Contents:
    """Lists what to copy. Discovery must have imported the definitions, in this process."""
    contents, modules = Contents(home, problems), ImportWalker(home.root, problems)
    root = Folder(home.root, Problems())  # discovery has reported what is wrong with its folders
    agents = list(_agent_folders(root.folder("agents")))

    modules.add_loaded()
    settings = load_settings(home, Problems())
    for server in settings.mcp.values() if settings else ():
        words = (word for word in (server.command or "", *server.args) if word.endswith(".py"))
        scripts = (Path(os.path.normpath(home.root / (server.cwd or "") / word)) for word in words)
        modules.add(filter(Path.is_file, scripts))
    for module in settings.modules if settings else ():
        modules.add(modules.resolve(Import(module, 0, optional=False), home.root / SETTINGS))

    for agent in agents:
        if seeds := agent.folder("workspace"):
            contents.add_tree(seeds.path, lambda path: True)
        if skills := agent.folder("skills"):
            contents.add_tree(skills.path, lambda path: not LEFT_OUT.fullmatch(path.name))
        contents.add_tree(agent.path, lambda path: not _CLUTTER.fullmatch(path.name))
    for schedules in filter(None, (owner.folder("schedules") for owner in (root, *agents))):
        # A folder there is part of a key, even if it is named `tests`.
        contents.add_tree(schedules.path, lambda path: not re.fullmatch(CLUTTER, path.name, re.I))
    above_agents = {home.root, *(agent.path.parent for agent in agents)}
    for package in sorted({file.parent for file in modules.found} - above_agents):
        contents.add_tree(package, _is_data)
    contents.files.update(modules.found, _requirement_files(home.root), [home.root / SETTINGS])
    _report_secrets(contents.files, os.environ, problems)
    _report_secrets(contents.files, env_values(home), problems)
    return contents


def _agent_folders(parent: Folder | None) -> Iterator[Folder]:
    for folder in parent.folders() if parent else ():
        if folder.is_agent:
            yield folder
            yield from _agent_folders(folder.folder("subagents"))


def _is_data(path: Path) -> bool:
    return not _CLUTTER.fullmatch(path.name) and not path.name.endswith(SUFFIXES)


def _requirement_files(root: Path) -> set[Path]:
    """Returns the lists of requirements, and the lists that they include."""
    found, waiting = set(), [root / name for name in _PACKAGING]
    while waiting:
        file = Path(os.path.normpath(waiting.pop()))
        if file.is_file() and file.is_relative_to(root) and file not in found:
            found.add(file)
            names = _INCLUDE.findall(file.read_text(errors="replace"))
            waiting += [file.parent / name for name in names if not _EXCLUDED.fullmatch(name)]
    return found


def _report_secrets(files: set[Path], variables: Mapping[str, str], problems: Problems) -> None:
    keys = {
        name: value
        for name, value in variables.items()
        if len(value) >= SHORTEST_KEY and value[0] != "/" and redact(value, {name: value}) != value
    }
    for file in sorted(files) if keys else ():
        text = file.read_text("latin-1")
        for name, value in keys.items():
            if redact(text, {name: value}) != text:
                fix = "Read it from the environment. If it is no secret, rename the variable."
                problems.error(Location(file), f"the file holds the value of {name}", fix=fix)
