"""Lists the files and folders that discovery reads, and finds those that have changed."""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from mastrad.core.home import SETTINGS
from mastrad.core.problems import Location, Problems
from mastrad.project.settings import ENV
from mastrad.skills.definition import LEFT_OUT

CLUTTER = r"[.#].*|test_.*\.py|.*_test\.py|conftest\.py|.*(~|\.bak|\.orig|\.swp|\.tmp)"
_IGNORED = re.compile(f"_.*|{CLUTTER}", re.IGNORECASE)

INSTALLED = {"site-packages", "dist-packages", ".."}
# An interpreter, or mastrad itself, may be installed inside a project's folder.
_PREFIXES = Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2]

_DEFINITIONS = (SETTINGS, ENV, "instructions.md")
_UNWATCHED = re.compile(r"\..*|__pycache__|node_modules")
_TREES = ("agents", "workflows", "schedules")
_AGENT = r"agents/[^/]+/(subagents/[^/]+/)*"
_IN_SEEDS = re.compile(rf"{_AGENT}workspace/", re.IGNORECASE)
_IN_SKILLS = re.compile(rf"{_AGENT}skills/", re.IGNORECASE)
_IN_SCHEDULES = re.compile(rf"({_AGENT})?schedules/", re.IGNORECASE)
_FOLDER, _SEED = (0,), (1,)  # of these, only that they exist matters


def is_own(root: Path, path: Path) -> bool:
    """Returns True if `path` is the project's, and not some installed package's."""
    if not path.is_relative_to(root) or not INSTALLED.isdisjoint(path.relative_to(root).parts):
        return False
    return not any(root in prefix.parents and path.is_relative_to(prefix) for prefix in _PREFIXES)


class Folder:
    """A folder's entries. Fixed names match in any letter case."""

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
        return [Path(e) for e in self._entries if self._is_not_symlink(e) and e.is_dir()]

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


class Snapshot:
    """Covers `_TREES`, and the folders that imports have looked in: never a venv, or the state."""

    def __init__(self, root: Path) -> None:
        self.folders: set[Path] = set()
        self._root = root
        self._searched = {root}
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._contents: dict[Path, bytes] = {}
        self.altered(self.scan_all())

    def add_folder(self, folder: Path) -> None:
        """Records a folder as it is now, just before an import reads from it."""
        if folder not in self._searched:
            self._searched.add(folder)
            if folder not in self.folders:
                self.folders = self.folders | {folder}
                self._stamps |= {p: stamp for p in _list(folder) if (stamp := self._stamp(p))}
                self.altered(self._stamps.keys() & _list(folder))

    def scan_all(self) -> set[Path]:
        trees = [path for path in _list(self._root) if path.name.lower() in _TREES]
        folders = {*self._searched, *(folder for path in trees for folder in _walk(path))}
        self.folders = set(filter(Path.is_dir, folders))
        return self.scan({*self._stamps, *(path for f in self.folders for path in _list(f))})

    def scan_under(self, tops: Collection[Path]) -> set[Path]:
        prefixes = tuple(f"{top}/" for top in tops)
        return self.scan([path for path in list(self._stamps) if f"{path}/".startswith(prefixes)])

    def scan(self, paths: Collection[Path]) -> set[Path]:
        """Returns those that were saved, made or removed since they were last scanned."""
        changed = set()
        for path in paths:
            if (stamp := self._stamp(path)) != self._stamps.pop(path, None):
                changed.add(path)
            if stamp:
                self._stamps[path] = stamp
        return changed

    def altered(self, saved: Collection[Path]) -> set[Path]:
        """Returns those of `saved` whose bytes differ from what the last call found."""
        before = {path: self._contents.pop(path, None) for path in saved}
        self._contents |= {path: data for path in saved if (data := self._read(path)) is not None}
        return {p for p, old in before.items() if old is None or old != self._contents.get(p)}

    def may_be_incomplete(self, path: Path) -> bool:
        """Returns True if a file is missing, empty or cut short, as in the middle of a save."""
        if not (stamp := self._stamps.get(path)):
            return True
        if stamp in (_FOLDER, _SEED):
            return False
        old, new = self._contents.get(path, b""), self._read(path)
        if new is not None and new != old and old.startswith(new):
            return True
        # A buffered writer pauses after whole blocks. A new, empty `__init__.py` is complete.
        return stamp[1] % 4096 == 0 and (new is None or new != old)

    def has_folder(self, name: str) -> bool:
        return any(s == _FOLDER and p.name.lower() == name for p, s in list(self._stamps.items()))

    def has_new_folders(self, changed: Collection[Path]) -> bool:
        """Returns True if one of these is a folder that has come or gone."""
        return any(path in self.folders or self._stamps.get(path) == _FOLDER for path in changed)

    def _is_in(self, where: re.Pattern[str], path: Path) -> bool:
        return bool(where.match(str(path), len(str(self._root).rstrip("/")) + 1))

    def _is_definition(self, path: Path) -> bool:
        name = path.name.lower()
        if name in _DEFINITIONS or name.endswith(".py"):
            return True
        return name.endswith(".md") and self._is_in(_IN_SCHEDULES, path)

    def _read(self, path: Path) -> bytes | None:
        """Skips a skill's files: they may be large, and the loader sees if they are new."""
        if self._is_definition(path) and not self._is_in(_IN_SKILLS, path):
            with contextlib.suppress(OSError):
                return path.read_bytes()
        return None

    def _stamp(self, path: Path) -> tuple[int, ...] | None:
        try:
            found = path.stat()
        except OSError:
            return None
        if stat.S_ISDIR(found.st_mode):
            return None if _UNWATCHED.fullmatch(path.name) else _FOLDER
        in_skill = self._is_in(_IN_SKILLS, path) and not LEFT_OUT.fullmatch(path.name)
        if in_skill or self._is_definition(path):
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
        return _SEED if self._is_in(_IN_SEEDS, path) else None


def _list(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _walk(top: Path) -> Iterator[Path]:
    for folder, inner, _ in os.walk(top):
        yield Path(folder)
        inner[:] = [name for name in inner if not _UNWATCHED.fullmatch(name)]
