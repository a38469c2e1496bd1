"""Writes a checked project to a folder that runs on another machine."""

import ast
import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import attrs

from mastrad.agent.spec import AgentSpec
from mastrad.core import __version__
from mastrad.core.errors import MastradError, install_fix
from mastrad.core.home import SETTINGS, STATE, Home
from mastrad.core.problems import Location, Problems
from mastrad.core.secrets import in_variable
from mastrad.definitions import Definitions
from mastrad.project.discovery.folders import CLUTTER, INSTALLED, Folder, is_own
from mastrad.project.discovery.modules import Import, imports_in
from mastrad.project.settings import ENV, env_values, load_settings
from mastrad.skills.definition import LEFT_OUT

_SUFFIXES = (*importlib.machinery.EXTENSION_SUFFIXES, ".py")

_BUILT_IN = {*sys.stdlib_module_names, "__main__", "mastrad"}

SHORTEST_KEY = 16  # a shorter value, such as a password of "postgres", turns up by chance

_PACKAGING = ("pyproject.toml", "requirements.txt", "uv.lock", "poetry.lock")
_INCLUDE = re.compile(r"^\s*(?:-[rc]|--requirement|--constraint)[\s=]*(\S+)", re.MULTILINE)
_EXCLUDED = re.compile(r".*\.env|\.env\..*|\.envrc|\.git|\.mastra|__pycache__", re.IGNORECASE)
_CLUTTER = re.compile(rf"{CLUTTER}|tests|node_modules|.*\.pyc", re.IGNORECASE)

MANIFEST = "manifest.json"


class ImportWalker:
    """Follows imports from a project's definitions to the modules of its own that they need."""

    def __init__(self, root: Path, problems: Problems) -> None:
        self.found: set[Path] = set()
        self._root, self._problems = root, problems
        self._search = [root, *(path for path in map(Path, sys.path) if is_own(root, path))]

    def add_loaded(self) -> None:
        """Adds what discovery has imported: the definitions, and modules with computed names."""
        loaded = (getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()])
        self.add(sorted(Path(str(f)) for f in loaded if str(f).lower().endswith(_SUFFIXES)))

    def add(self, files: Iterable[Path]) -> None:
        waiting = list(files)
        while waiting:
            file = waiting.pop()
            if file not in self.found and is_own(self._root, file):
                self.found.add(file)
                for statement in self._read(file):
                    waiting += self.resolve(statement, file)

    def resolve(self, statement: Import, file: Path) -> list[Path]:
        """Returns the project's files that an import in `file` runs. Warns if it would fail."""
        location = Location(file, statement.line or None)
        if statement.module is None:
            fix = "If it can name a module outside the agents' folders, import that by name too."
            self._problems.warn(location, "the build cannot follow this import", fix=fix)
            return []
        name = statement.module.lstrip(".")
        dots, parts = len(statement.module) - len(name), name.split(".") if name else []
        if not dots and (not parts or parts[0] in _BUILT_IN):
            return []
        bases = file.parents[dots - 1 : dots] if dots else self._search
        stems = {base: base.joinpath(*parts) for base in bases}
        roots = [base for base, stem in stems.items() if stem.is_dir() or _module_file(stem)]
        if not roots and not statement.optional:
            self._warn_unless_installed(statement.module, location)
        paths = [parts, *([*parts, name] for name in statement.names)]
        return [found for root in roots for path in paths for found in _files_along(root, path)]

    def _warn_unless_installed(self, module: str, location: Location) -> None:
        package = module.partition(".")[0]
        if not package or _module_file(self._root / package):
            fix = "Check the name, and the number of dots."
            self._problems.warn(location, f"the project has no module {module!r}", fix=fix)
        elif package in sys.modules and not getattr(sys.modules[package], "__spec__", None):
            return  # some code made it, and it has no file
        elif not (spec := importlib.util.find_spec(package)):
            self._problems.warn(location, f"no module named {package!r}", fix=install_fix(package))
        elif spec.has_location and INSTALLED.isdisjoint(Path(str(spec.origin)).parts):
            fix = "Move it into the project, or install it where the build is to run."
            message = f"{package!r} is outside the project, so left out"
            self._problems.warn(location, message, fix=fix)

    def _read(self, file: Path) -> list[Import]:
        if file.suffix.lower() != ".py":
            return []
        try:
            return list(imports_in(ast.parse(file.read_bytes(), file)))
        except (SyntaxError, ValueError) as error:
            location = Location(file, getattr(error, "lineno", None))
            message = f"SyntaxError: {error.args[0]}"
            self._problems.error(location, message, fix="Correct the syntax.")
            return []


def _module_file(stem: Path) -> Path | None:
    files = (Path(f"{base}{suffix}") for base in (stem / "__init__", stem) for suffix in _SUFFIXES)
    return next(filter(Path.is_file, files), None)


def _files_along(base: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Yields a module's file, and those of the packages that hold it."""
    stems = [base.joinpath(*parts[: n + 1]) for n in range(len(parts))] or [base / "__init__"]
    return filter(None, map(_module_file, stems))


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
    return not _CLUTTER.fullmatch(path.name) and not path.name.endswith(_SUFFIXES)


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
        secret.text: name
        for name, value in variables.items()
        for secret in in_variable(name, value)
        if secret.certain and len(secret.text) >= SHORTEST_KEY and secret.text[0] != "/"
    }
    for file in sorted(files) if keys else ():
        text = file.read_text("latin-1")
        for key, name in keys.items():
            if key in text:
                fix = "Read it from the environment. If it is no secret, rename the variable."
                problems.error(Location(file), f"the file holds the value of {name}", fix=fix)


@attrs.frozen(kw_only=True)
class Manifest:
    """What a build holds, and so what a rebuild may replace."""

    generator: str = "mastrad"
    version: str = __version__
    agents: list[dict[str, Any]] = attrs.Factory(list)
    files: dict[str, str] = attrs.Factory(dict)
    """Each file's SHA-256."""
    folders: list[str] = attrs.Factory(list)

    @classmethod
    def of(cls, definitions: Definitions, contents: Contents) -> Self:
        root = contents.home.root
        files = {file.relative_to(root): file for file in sorted(contents.files)}
        folders = {folder.relative_to(root) for folder in contents.folders}
        folders.update(above for path in (*files, *folders) for above in path.parents[:-1])
        return cls(
            agents=[_entry(each) for each in sorted(definitions.all_agents, key=lambda a: a.path)],
            files={str(name): digest(file) for name, file in files.items()},
            folders=[str(folder) for folder in sorted(folders)],
        )

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Reads the files and folders of any version's build. Returns `None` if there is none."""
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
        except FileNotFoundError, ValueError:
            return None
        match data:
            case {"generator": "mastrad", "files": dict(files), "folders": list(folders)}:
                return cls(files=files, folders=[str(folder) for folder in folders])
        return None

    def text(self) -> str:
        return json.dumps(attrs.asdict(self), indent=2) + "\n"


def _entry(agent: AgentSpec) -> dict[str, Any]:
    tools = None if callable(agent.tools) else sorted(agent.tools)
    return {"path": agent.path, "id": agent.id, "tools": tools, "subagents": sorted(agent.children)}


def digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write(contents: Contents, new: Manifest, out: Path) -> None:
    """Writes the build to the resolved path `out`. Every refusal comes before the first write.

    It replaces or deletes only what an earlier build wrote, and no one has changed.
    """
    _check_destination(contents, out)
    is_new = not out.exists() or {path.name for path in out.iterdir()} <= {STATE, ENV}
    if not (old := Manifest() if is_new else Manifest.read(out)):
        raise _refusal(f"{out} is not empty, and is not a build. Choose a new or empty folder.")
    _check_files(old, new, out)

    out.mkdir(parents=True, exist_ok=True)
    if not old.files:  # marks the folder as ours, should this build be cut short
        _replace(out, MANIFEST, lambda draft: draft.write_text(old.text()))
    for name in old.files.keys() - new.files.keys():
        (out / name).unlink(missing_ok=True)
    for name in sorted(set(old.folders) - set(new.folders), reverse=True):
        with contextlib.suppress(OSError):  # it holds something that is not ours
            (out / name).rmdir()
    for name in new.folders:
        (out / name).mkdir(exist_ok=True)
    for name in new.files:
        _replace(out, name, functools.partial(shutil.copy, contents.home.root / name))
    _replace(out, MANIFEST, lambda draft: draft.write_text(new.text()))


def _check_destination(contents: Contents, out: Path) -> None:
    home = contents.home
    if home.root.is_relative_to(out) or out == home.state:
        raise _refusal(f"{out} holds the project or its state. Choose another folder.")
    discovered = (home.root / name for name in ("agents", "workflows", "schedules"))
    for folder in *discovered, *sorted(contents.folders):
        if out.is_relative_to(folder):
            raise _refusal(f"{folder} is part of what is built. Choose a folder outside it.")


def _check_files(old: Manifest, new: Manifest, out: Path) -> None:
    for name in sorted({*old.files, *old.folders, *new.files, *new.folders}):
        path = out / name
        if Path(os.path.realpath(path)) != path or out not in path.parents:
            raise _refusal(f"{path} is a link, or leads out of the build. Choose another folder.")
        if path.is_file():
            ours = digest(path) in (old.files.get(name), new.files.get(name))
        else:
            ours = not path.exists() or name not in new.files or name in old.folders
        if not ours:
            raise _refusal(f"{path} is not as a build left it, and would be lost. Move it away.")


def _replace(out: Path, name: str, fill: Callable[[Path], object]) -> None:
    """Writes a file atomically, so that a daemon serving the folder never reads half of it."""
    draft = out / ".mastrad-draft"
    draft.unlink(missing_ok=True)
    fill(draft)
    draft.replace(out / name)


def _refusal(message: str) -> MastradError:
    return MastradError("invalid_output_folder", message)
