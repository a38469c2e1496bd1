"""Follows imports from a project's definitions to the modules of its own that they need."""

import ast
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mastrad.core.errors import install_fix
from mastrad.core.problems import Location, Problems
from mastrad.project.discovery.folders import is_own
from mastrad.project.discovery.imports import Import, imports_in

SUFFIXES = (*importlib.machinery.EXTENSION_SUFFIXES, ".py")

_ALWAYS_THERE = {*sys.stdlib_module_names, "__main__", "mastrad"}
_INSTALLED = {"site-packages", "dist-packages"}


class Modules:
    def __init__(self, root: Path, problems: Problems) -> None:
        self.found: set[Path] = set()
        self._root, self._problems = root, problems
        self._search = [root, *filter(self._is_own, map(Path, sys.path))]

    def add_loaded(self) -> None:
        """What discovery has imported, which covers imports that no reading could follow."""
        files = (
            getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]
        )
        self.add(sorted(Path(f) for f in files if isinstance(f, str) and f.endswith(SUFFIXES)))

    def add(self, files: Iterable[Path]) -> None:
        waiting = list(files)
        while waiting:
            file = waiting.pop()
            if file not in self.found and self._is_own(file):
                self.found.add(file)
                for wanted in self._read(file):
                    waiting += self.resolve(wanted, file)

    def resolve(self, wanted: Import, file: Path) -> list[Path]:
        """The project's files that an import in `file` runs. Warns if it would fail."""
        location = Location(file, wanted.line or None)
        if wanted.module is None:
            fix = "If it can name a module outside the agents' folders, import that by name too."
            self._problems.warn(location, "the build cannot follow this import", fix=fix)
            return []
        name = wanted.module.lstrip(".")
        dots, parts = len(wanted.module) - len(name), name.split(".") if name else []
        if not dots and (not parts or parts[0] in _ALWAYS_THERE):
            return []
        bases = file.parents[dots - 1 : dots] if dots else self._search
        homes = [base for base in bases if _exists(base.joinpath(*parts))]
        if not homes and not wanted.optional:
            self._warn_unless_installed(wanted.module, location)
        paths = [parts, *([*parts, name] for name in wanted.names)]
        return [found for home in homes for path in paths for found in _files_along(home, path)]

    def _warn_unless_installed(self, module: str, location: Location) -> None:
        package = module.partition(".")[0]
        if not package or _module_file(self._root / package):
            fix = "Check the name, and the number of dots."
            self._problems.warn(location, f"the project has no module {module!r}", fix=fix)
        elif package in sys.modules and not getattr(sys.modules[package], "__spec__", None):
            return  # some code made it, and it has no file
        elif not (spec := importlib.util.find_spec(package)):
            self._problems.warn(location, f"no module named {package!r}", fix=install_fix(package))
        elif spec.has_location and _INSTALLED.isdisjoint(Path(str(spec.origin)).parts):
            fix = "Move it into the project, or install it where the build is to run."
            self._problems.warn(
                location, f"{package!r} is outside the project, so left out", fix=fix
            )

    def _read(self, file: Path) -> list[Import]:
        if file.suffix.lower() != ".py":
            return []
        try:
            return list(imports_in(ast.parse(file.read_bytes(), file)))
        except (SyntaxError, ValueError) as error:
            location = Location(file, getattr(error, "lineno", None))
            self._problems.error(
                location, f"SyntaxError: {error.args[0]}", fix="Correct the syntax."
            )
            return []

    def _is_own(self, path: Path) -> bool:
        return is_own(self._root, path)


def _module_file(stem: Path) -> Path | None:
    files = (Path(f"{base}{suffix}") for base in (stem / "__init__", stem) for suffix in SUFFIXES)
    return next(filter(Path.is_file, files), None)


def _exists(stem: Path) -> bool:
    return stem.is_dir() or bool(_module_file(stem))


def _files_along(base: Path, parts: Sequence[str]) -> Iterator[Path]:
    """A module's file, and those of the packages that hold it."""
    stems = [base.joinpath(*parts[: n + 1]) for n in range(len(parts))] or [base / "__init__"]
    return filter(None, map(_module_file, stems))
