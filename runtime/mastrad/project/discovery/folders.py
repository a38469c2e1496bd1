"""Lists the files and folders that discovery reads. Fixed names match in any letter case."""

import os
import re
import sys
from pathlib import Path

from mastrad.core.problems import Location, Problems

CLUTTER = r"[.#].*|test_.*\.py|.*_test\.py|conftest\.py|.*(~|\.bak|\.orig|\.swp|\.tmp)"
_IGNORED = re.compile(f"_.*|{CLUTTER}", re.IGNORECASE)

INSTALLED = {"site-packages", "dist-packages", ".."}
# An interpreter, or mastrad itself, may be installed inside a project's folder.
_PREFIXES = Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2]


def is_own(root: Path, path: Path) -> bool:
    """Returns True if `path` is the project's, and not some installed package's."""
    if not path.is_relative_to(root) or not INSTALLED.isdisjoint(path.relative_to(root).parts):
        return False
    return not any(root in prefix.parents and path.is_relative_to(prefix) for prefix in _PREFIXES)


class Folder:
    def __init__(self, path: Path, problems: Problems) -> None:
        self.path, self._problems = path, problems
        try:
            with os.scandir(path) as entries:
                found = [entry for entry in entries if not _IGNORED.fullmatch(entry.name)]
        except OSError as error:
            message = f"cannot read the folder: {error.strerror}"
            problems.error(Location(path), message, fix="Check its permissions.")
            found = []
        self._entries = sorted(found, key=lambda entry: entry.name)

    @property
    def is_agent(self) -> bool:
        return any(map(self.file, ("config.py", "instructions.py", "instructions.md")))

    def file(self, name: str) -> Path | None:
        entry = self._named(name)
        return Path(entry) if entry and entry.is_file() else None

    def folder(self, name: str) -> Folder | None:
        entry = self._named(name)
        return Folder(Path(entry), self._problems) if entry and entry.is_dir() else None

    def files(self, suffix: str) -> list[Path]:
        matches = (entry for entry in self._entries if entry.name.lower().endswith(suffix))
        return [Path(entry) for entry in matches if self._is_not_symlink(entry) and entry.is_file()]

    def folder_paths(self) -> list[Path]:
        return [
            Path(entry) for entry in self._entries if self._is_not_symlink(entry) and entry.is_dir()
        ]

    def folders(self) -> list[Folder]:
        return [Folder(path, self._problems) for path in self.folder_paths()]

    def _named(self, name: str) -> os.DirEntry[str] | None:
        matches = [e for e in self._entries if e.name.lower() == name and self._is_not_symlink(e)]
        for duplicate in matches[1:]:
            message = f"this differs from {matches[0].name} only in letter case"
            self._problems.error(Location(Path(duplicate)), message, fix="Keep one of the two.")
        return matches[0] if matches else None

    def _is_not_symlink(self, entry: os.DirEntry[str]) -> bool:
        if entry.is_symlink():
            fix = "Put the real thing here, or import what you need from a module."
            self._problems.warn(Location(Path(entry)), "skipped, since it is a symlink", fix=fix)
        return not entry.is_symlink()
