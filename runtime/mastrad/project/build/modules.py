"""Follows imports from a project's definitions to the modules of its own that they need."""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mastrad.core.errors import install_fix
from mastrad.core.problems import Location, Problems
from mastrad.project.discovery.folders import INSTALLED, is_own
from mastrad.project.discovery.imports import Import, imports_in

SUFFIXES = (*importlib.machinery.EXTENSION_SUFFIXES, ".py")

_BUILT_IN = {*sys.stdlib_module_names, "__main__", "mastrad"}


class ImportWalker:
    def __init__(self, root: Path, problems: Problems) -> None:
        self.found: set[Path] = set()
        self._root, self._problems = root, problems
        self._search = [root, *(path for path in map(Path, sys.path) if is_own(root, path))]

    def add_loaded(self) -> None:
        """Adds what discovery has imported: the definitions, and modules with computed names."""
        loaded = (getattr(each, "__dict__", {}).get("__file__") for each in [*sys.modules.values()])
        self.add(sorted(Path(str(f)) for f in loaded if str(f).lower().endswith(SUFFIXES)))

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
    files = (Path(f"{base}{suffix}") for base in (stem / "__init__", stem) for suffix in SUFFIXES)
    return next(filter(Path.is_file, files), None)


def _files_along(base: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Yields a module's file, and those of the packages that hold it."""
    stems = [base.joinpath(*parts[: n + 1]) for n in range(len(parts))] or [base / "__init__"]
    return filter(None, map(_module_file, stems))
