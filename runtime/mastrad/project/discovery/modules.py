"""Finds a project's own modules, compiles them from source, and unloads those that change.

Cached bytecode is never read, since it misses an edit that keeps a file's size within one second.
"""

import ast
import contextlib
import importlib.util
import itertools
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

import attrs

from mastrad.core.problems import ConfigError
from mastrad.project.discovery.folders import is_own

_CATCHES = re.compile(r"\b(ImportError|ModuleNotFoundError)\b")
_MAY_NOT_RUN = re.compile(r"\b(TYPE_CHECKING|__name__|sys\.(platform|version_info)|os\.name)\b")

_projects = itertools.count()
_by_root: dict[Path, Modules] = {}


@attrs.frozen
class Import:
    module: str | None
    """With its leading dots. `None` if it is computed."""
    line: int
    optional: bool
    """Whether the code is written to do without it."""
    names: tuple[str, ...] = ()
    """What is taken from the module, which may be more modules."""


def imports_in(node: ast.AST, optional: bool = False) -> Iterator[Import]:
    """Yields the imports in Python source, wherever in it they stand. It runs nothing."""
    match node:
        case ast.Import():
            yield from (Import(alias.name, node.lineno, optional) for alias in node.names)
        case ast.ImportFrom():
            names = tuple(alias.name for alias in node.names)
            yield Import("." * node.level + (node.module or ""), node.lineno, optional, names)
        case ast.Call(
            ast.Name("__import__" | "import_module") | ast.Attribute(attr="import_module"), args
        ):
            match args:
                case [ast.Constant(str(module)), *_]:
                    yield Import(module, node.lineno, optional)
                case _:
                    yield Import(None, node.lineno, optional)
    optional = optional or _is_guard(node)
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child, optional)


def _is_guard(node: ast.AST) -> bool:
    match node:
        case ast.If():
            return bool(_MAY_NOT_RUN.search(ast.unparse(node.test)))
        case ast.Try():
            return any(_CATCHES.search(ast.unparse(h.type)) for h in node.handlers if h.type)
        case ast.With():
            return any(_CATCHES.search(ast.unparse(item)) for item in node.items)
    return False


class ImportTimeout(ConfigError):
    thread: threading.Thread


@attrs.frozen
class _Record:
    path: Path
    imports: frozenset[str]


class Modules:
    """The root's modules have their plain names. Each folder is a package under a private name, so
    that files can import their neighbours, and two agents can each have a `search.py`."""

    def __init__(self, root: Path, on_search: Callable[[Path], None]) -> None:
        self.root, self.prefix = root, f"_mastrad_project_{next(_projects)}"
        self._on_search = on_search
        self._records: dict[str, _Record] = {}
        self.blocked: dict[str, ImportTimeout] = {}
        """Modules whose import lock is held by a thread that timed out and cannot be stopped."""
        self.timed_out: dict[Path, ImportTimeout] = {}
        """So that a module that hangs is waited for once, not by each file that imports it."""
        self.unparsable: dict[Path, SyntaxError] = {}
        """Modules that only functions import, whose errors no import has met yet."""
        self._unloaded: dict[str, ModuleType] = {}
        self._stale: dict[str, ModuleType] = {}
        """Old versions that are back in `sys.modules` until the next reload."""
        if str(root) not in sys.path:
            sys.path.append(str(root))  # last, so that a user's `email.py` cannot break the daemon
        _by_root[root] = self
        if _path_hook not in sys.path_hooks:
            sys.path_hooks.insert(0, _path_hook)
        self.search(root)

    def name_of(self, path: Path) -> str:
        if path.parent == self.root:
            return path.stem
        return f"{self._package(path.parent)}.{_escape(path.stem)}"

    def create(self, name: str, path: Path) -> ModuleType:
        loader = _SourceLoader(self, name, path)
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec
        return importlib.util.module_from_spec(spec)

    def files_except(self, names: list[str]) -> set[Path]:
        """Returns the modules' files, but for these and all that they import, at any depth."""
        seen, unseen = set(), list(names)
        while unseen:
            if (name := unseen.pop()) in self._records and name not in seen:
                seen.add(name)
                unseen += self._records[name].imports
        kept = {self._records[name].path for name in seen}
        return {record.path for record in list(self._records.values())} - kept

    def affected_by(self, changed: Collection[Path]) -> dict[str, Path]:
        """Returns the modules in these files, and all that import them, at any depth."""
        records = dict(self._records)
        affected: dict[str, Path] = {}
        sources = (path for path in changed if path.suffix in (".py", ""))
        names = {name for path in sources for name in self._names(path)}
        names |= {name for name, record in records.items() if record.path in changed}
        while names:
            found = {name: records.pop(name).path for name in names if name in records}
            affected |= found
            packages = tuple(f"{name}." for name in found)  # a new package needs new members
            names = {
                name
                for name, record in records.items()
                if not names.isdisjoint(record.imports) or name.startswith(packages)
            }
        return affected

    @contextlib.contextmanager
    def reloading(self, changed: Collection[Path]) -> Iterator[Collection[Path]]:
        """Unloads the modules that these files affect, for the block to import. Yields their files.

        One that is broken is put back afterwards, for old code that imports it in a function.
        """
        affected = self.affected_by(changed)
        stale = {name for name, module in self._stale.items() if sys.modules.get(name) is module}
        inside = tuple(f"{name}." for name in affected)  # a folder with no __init__ has no record
        names = {*affected, *stale, *(n for n in list(sys.modules) if n.startswith(inside))}
        self._unloaded = {name: module for name in names if (module := _unload(name))}
        before = dict(self._records)
        self.timed_out.clear()
        blocked, self.blocked = self.blocked, {}
        for name, error in blocked.items():
            sys.modules.pop(name, None)
            if error.thread.is_alive():
                self.block([name], error)
        yield affected.values()

        self.unparsable = {path: e for path, e in self.unparsable.items() if path not in changed}
        self._stale = {}
        for name, module in self._unloaded.items():
            if sys.modules.get(name) or name not in before:
                continue
            failed = name not in affected or self._records[name] is not before[name]
            if failed or not self._parses(affected[name]):
                self._stale[name] = module
        sys.modules.update(self._stale)

    def block(self, names: list[str], error: ImportTimeout) -> None:
        """Makes imports of these modules fail at once, where they would wait for its thread."""
        self.blocked |= dict.fromkeys(names, error)
        sys.modules.update(dict.fromkeys(names))  # type: ignore[arg-type]

    def roll_back(self) -> None:
        """Puts back all that the last reload unloaded, until the next."""
        self._stale = dict(self._unloaded)
        sys.modules.update(self._stale)

    def search(self, folder: Path) -> _Finder:
        self._on_search(folder)
        finder = sys.path_importer_cache[str(folder)] = _Finder(self, folder)
        return finder

    def compile(self, name: str, path: Path, source: bytes) -> CodeType:
        if path in self.timed_out:
            raise self.timed_out[path]
        self._records[name] = _Record(path, frozenset())
        tree = ast.parse(source, path)
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        self._records[name] = _Record(path, frozenset(_imports(tree, package)))
        return compile(tree, path, "exec", dont_inherit=True)

    def _parses(self, path: Path) -> bool:
        try:
            ast.parse(path.read_bytes(), path)
        except SyntaxError as error:
            self.unparsable[path] = error
        except OSError:
            pass
        return path not in self.unparsable

    def _names(self, path: Path) -> tuple[str, ...]:
        """Returns the names under which a file is imported, or would be if it existed."""
        parts = (*path.parent.relative_to(self.root).parts, path.stem)
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        return ".".join(parts), ".".join([self.prefix, *map(_escape, parts)])

    def _package(self, folder: Path) -> str:
        inside = folder != self.root
        name = f"{self._package(folder.parent)}.{_escape(folder.name)}" if inside else self.prefix
        if name not in sys.modules:
            spec = machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[name] = importlib.util.module_from_spec(spec)
            self.search(folder)
        return name


def _path_hook(entry: str) -> _Finder:
    """Claims a project's packages, and the folders of its own that it puts on `sys.path`."""
    folder = Path(entry).resolve()
    for root in folder.parents:
        if root in _by_root and is_own(root, folder) and folder.is_dir():
            return _by_root[root].search(folder)
    raise ImportError


def _unload(name: str) -> ModuleType | None:
    """Removes a module from `sys.modules`. Its packages are copied, so old code still sees it."""
    module = sys.modules.pop(name, None)
    replacement = None
    while "." in name:
        name, _, child = name.rpartition(".")
        if not (parent := sys.modules.get(name)) or child not in vars(parent):
            break
        copy = sys.modules[name] = ModuleType(name)
        vars(copy).update(vars(parent), **{child: replacement})
        if replacement is None:
            delattr(copy, child)
        replacement = copy
    return module


class _SourceLoader(machinery.SourceFileLoader):
    def __init__(self, modules: Modules, name: str, path: Path | str) -> None:
        super().__init__(name, str(path))
        self._modules = modules

    def get_code(self, fullname: str) -> CodeType:
        return self._modules.compile(fullname, Path(self.path), self.get_data(self.path))


class _Finder(machinery.FileFinder):
    def __init__(self, modules: Modules, folder: Path) -> None:
        extensions = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES
        sources = lambda name, path: _SourceLoader(modules, name, path), [".py"]
        super().__init__(str(folder), sources, extensions)  # type: ignore[arg-type]

    def find_spec(self, name: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        self.invalidate_caches()
        return super().find_spec(name, target)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Yields each name that the code may import, in functions too, and the packages above it."""
    for found in imports_in(tree):
        with contextlib.suppress(ImportError):  # too many dots, which the import itself will report
            module = importlib.util.resolve_name(found.module or "", package)
            yield from itertools.accumulate(module.split("."), lambda a, b: f"{a}.{b}")
            yield from (f"{module}.{name}" for name in found.names)


def _escape(name: str) -> str:
    return name.replace(".", "·")
