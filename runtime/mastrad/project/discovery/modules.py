"""A project's own modules: found here, compiled from source, and forgotten when they change.

Cached bytecode is never read, since it misses an edit that keeps a file's size within one second.
"""

import ast
import contextlib
import importlib.machinery
import importlib.util
import itertools
import sys
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import CodeType, ModuleType

import attrs

from mastrad.project.discovery.folders import is_own
from mastrad.project.discovery.imports import imports_in

_projects = itertools.count()
_by_root: dict[Path, "Modules"] = {}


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
        self.hung: dict[Path, Exception] = {}
        """So that a module that hangs is waited for once, not by each file that imports it."""
        self.unparsable: dict[Path, SyntaxError] = {}
        """Modules that only functions import, whose errors no import has met yet."""
        self._old: dict[str, ModuleType] = {}
        self._stale: dict[str, ModuleType] = {}
        if str(root) not in sys.path:
            sys.path.append(str(root))  # last, so that a user's `email.py` cannot break the daemon
        _by_root[root] = self
        if _own_folders not in sys.path_hooks:
            sys.path_hooks.insert(0, _own_folders)
        self.search(root)

    def name_of(self, path: Path) -> str:
        if path.parent == self.root:
            return path.stem
        return f"{self._package(path.parent)}.{_escape(path.stem)}"

    def create(self, name: str, path: Path) -> ModuleType:
        spec = importlib.util.spec_from_file_location(name, path, loader=_Source(self, name, path))
        assert spec
        return importlib.util.module_from_spec(spec)

    def files(self) -> list[Path]:
        return [record.path for record in list(self._records.values())]

    def imported_by(self, names: list[str]) -> set[Path]:
        """These modules' files, and those of all that they import, however indirectly."""
        seen, unseen = set(), list(names)
        while unseen:
            if (name := unseen.pop()) in self._records and name not in seen:
                seen.add(name)
                unseen += self._records[name].imports
        return {self._records[name].path for name in seen}

    def reached_by(self, changed: Collection[Path]) -> dict[str, Path]:
        """The modules in these files, and all that import them, however indirectly."""
        records = dict(self._records)
        reached: dict[str, Path] = {}
        names = {
            name for path in changed if path.suffix in (".py", "") for name in self._names(path)
        }
        names |= {name for name, record in records.items() if record.path in changed}
        while names:
            found = {name: records.pop(name).path for name in names if name in records}
            reached |= found
            packages = tuple(f"{name}." for name in found)  # a new package needs new members
            names = {
                name
                for name, record in records.items()
                if not names.isdisjoint(record.imports) or name.startswith(packages)
            }
        return reached

    @contextlib.contextmanager
    def forgetting(self, changed: Collection[Path]) -> Iterator[Collection[Path]]:
        """Inside, what these files reach is imported afresh. Yields the files of those modules.

        One that is broken is put back afterwards, for old code that imports it in a function.
        """
        reached = self.reached_by(changed)
        stale = {name for name, module in self._stale.items() if sys.modules.get(name) is module}
        inside = tuple(f"{name}." for name in reached)  # folders with no __init__.py have no record
        names = {*reached, *stale, *(name for name in list(sys.modules) if name.startswith(inside))}
        self._old = {name: module for name in names if (module := forget(name))}
        before = dict(self._records)
        self.hung.clear()
        yield reached.values()

        self.unparsable = {path: e for path, e in self.unparsable.items() if path not in changed}
        self._stale = {}
        for name, module in self._old.items():
            if name in sys.modules or name not in before:
                continue
            failed = name not in reached or self._records[name] is not before[name]
            if failed or not self._parses(reached[name]):
                self._stale[name] = module
        sys.modules.update(self._stale)

    def put_back(self) -> None:
        """Undoes the last `forgetting`, until the next."""
        self._stale = dict(self._old)
        sys.modules.update(self._stale)

    def search(self, folder: Path) -> "_Finder":
        self._on_search(folder)
        finder = sys.path_importer_cache[str(folder)] = _Finder(self, folder)
        return finder

    def compile(self, name: str, path: Path, source: bytes) -> CodeType:
        if path in self.hung:
            raise self.hung[path]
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
        """The names under which a file is imported, or would be if it existed."""
        parts = (*path.parent.relative_to(self.root).parts, path.stem)
        parts = parts[:-1] if parts[-1] == "__init__" else parts
        return ".".join(parts), ".".join([self.prefix, *map(_escape, parts)])

    def _package(self, folder: Path) -> str:
        inside = folder != self.root
        name = f"{self._package(folder.parent)}.{_escape(folder.name)}" if inside else self.prefix
        if name not in sys.modules:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [str(folder)]
            sys.modules[name] = importlib.util.module_from_spec(spec)
            self.search(folder)
        return name


def _own_folders(entry: str) -> "_Finder":
    """A path hook, for a project's packages, and for folders that it puts on `sys.path`."""
    folder = Path(entry).resolve()
    for root in folder.parents:
        if root in _by_root and is_own(root, folder) and folder.is_dir():
            return _by_root[root].search(folder)
    raise ImportError


def forget(name: str) -> ModuleType | None:
    """Takes a module out of new code's reach, and leaves it whole for code that holds it."""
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


class _Source(importlib.machinery.SourceFileLoader):
    def __init__(self, modules: Modules, name: str, path: Path | str) -> None:
        super().__init__(name, str(path))
        self._modules = modules

    def get_code(self, fullname: str) -> CodeType:
        return self._modules.compile(fullname, Path(self.path), self.get_data(self.path))


class _Finder(importlib.machinery.FileFinder):
    def __init__(self, modules: Modules, folder: Path) -> None:
        extensions = importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES
        sources = lambda name, path: _Source(modules, name, path), [".py"]
        super().__init__(str(folder), sources, extensions)  # type: ignore[arg-type]

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        self.invalidate_caches()
        return super().find_spec(fullname, target)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Each name that the code may import, inside functions too, with the packages above it."""
    for found in imports_in(tree):
        with contextlib.suppress(ImportError):  # too many dots, which the import itself will report
            module = importlib.util.resolve_name(found.module or "", package)
            yield from itertools.accumulate(module.split("."), lambda a, b: f"{a}.{b}")
            yield from (f"{module}.{name}" for name in found.names)


def _escape(name: str) -> str:
    return name.replace(".", "·")
