"""Tells which of a project's definition files have changed since the last look."""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from pathlib import Path

from mastrad.core.home import SETTINGS
from mastrad.project.env import ENV
from mastrad.skills.definition import LEFT_OUT

_DEFINITIONS = (SETTINGS, ENV, "instructions.md")
_UNWATCHED = re.compile(r"\..*|__pycache__|node_modules")
_TREES = ("agents", "workflows", "schedules")
_AGENT = r"agents/[^/]+/(subagents/[^/]+/)*"
_IN_SEEDS = re.compile(rf"{_AGENT}workspace/", re.IGNORECASE)
_IN_SKILLS = re.compile(rf"{_AGENT}skills/", re.IGNORECASE)
_IN_SCHEDULES = re.compile(rf"({_AGENT})?schedules/", re.IGNORECASE)
_FOLDER, _SEED = (0,), (1,)  # of these, only that they exist matters


class Snapshot:
    """Covers `_TREES`, and the folders that imports have looked in: never a venv, or the state."""

    def __init__(self, root: Path) -> None:
        self.folders: set[Path] = set()
        self._root = root
        self._searched = {root}
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._digests: dict[Path, bytes] = {}
        self.altered(self.look_everywhere())

    def adopt(self, folder: Path) -> None:
        """Takes in a folder as it is now, just before an import reads from it."""
        if folder not in self._searched:
            self._searched.add(folder)
            if folder not in self.folders:
                self.folders = self.folders | {folder}
                self._stamps |= {p: stamp for p in _list(folder) if (stamp := self._stamp(p))}
                self.altered(self._stamps.keys() & _list(folder))

    def look_everywhere(self) -> set[Path]:
        trees = [path for path in _list(self._root) if path.name.lower() in _TREES]
        folders = {*self._searched, *(folder for path in trees for folder in _walk(path))}
        self.folders = set(filter(Path.is_dir, folders))
        return self.look_at({*self._stamps, *(path for f in self.folders for path in _list(f))})

    def look_at(self, paths: Collection[Path]) -> set[Path]:
        changed = set()
        for path in paths:
            if (stamp := self._stamp(path)) != self._stamps.pop(path, None):
                changed.add(path)
            if stamp:
                self._stamps[path] = stamp
        return changed

    def altered(self, saved: Collection[Path]) -> set[Path]:
        """Those of `saved` that hold other bytes than the last time that this was asked."""
        altered = set()
        for path in saved:
            before, digest = self._digests.pop(path, None), self._digest(path)
            if digest:
                self._digests[path] = digest
            if not digest or digest != before:
                altered.add(path)
        return altered

    def has_new_folders(self, changed: Collection[Path]) -> bool:
        """True if one of these is a folder that has come or gone."""
        return any(path in self.folders or self._stamps.get(path) == _FOLDER for path in changed)

    def _is_in(self, where: re.Pattern[str], path: Path) -> bool:
        return bool(where.match(str(path), len(str(self._root).rstrip("/")) + 1))

    def _is_definition(self, path: Path) -> bool:
        name = path.name.lower()
        if name in _DEFINITIONS or name.endswith(".py"):
            return True
        return name.endswith(".md") and self._is_in(_IN_SCHEDULES, path)

    def _digest(self, path: Path) -> bytes | None:
        """A skill's files have none: they may be large, and the loader sees if they are new."""
        try:
            if self._is_definition(path) and not self._is_in(_IN_SKILLS, path):
                return hashlib.sha256(path.read_bytes()).digest()
        except OSError:
            pass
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
