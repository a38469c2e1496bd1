"""The project's files that go into a workspace: seeds, and read-only bundles such as skills."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import attrs

from mastrad.core.problems import Location, Problems
from mastrad.workspace.providers import MAX_FILE


@attrs.frozen
class Seeds:
    folder: Path
    paths: frozenset[str]


def find_seeds(folder: Path, problems: Problems) -> Seeds | None:
    paths = set()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink():
                fix = "Put a copy of its target here."
                problems.warn(Location(path), "this seed is a symlink, and is skipped", fix=fix)
            elif path.is_file() and path.stat().st_size > MAX_FILE:
                fix = "Shrink it, or keep it in a filesystem's `base_path`."
                problems.error(Location(path), f"this seed is over {MAX_FILE >> 20} MiB", fix=fix)
            elif path.is_file():
                paths.add(path.relative_to(folder).as_posix())
    return Seeds(folder, frozenset(paths)) if paths else None


@attrs.frozen
class File:
    path: str
    """Absolute, with links resolved."""
    size: int
    mode: int
    modified_at: int


@attrs.frozen
class Bundle:
    """A folder that commands may read but not change. Two are equal unless a file has changed."""

    files: Mapping[str, File | bytes]
    """By relative path. Nothing else can be read through the bundle."""

    def read(self, path: str) -> bytes:
        if isinstance(file := self.files[path], bytes):
            return file
        source = Path(file.path)
        if source.resolve() != source or not source.is_file():
            raise FileNotFoundError(f"{path} has gone since the project was loaded")
        with source.open("rb") as opened:
            return opened.read(MAX_FILE)

    def contents(self) -> Iterator[tuple[str, bytes, int]]:
        """Yields each file's path, data and read-only mode. A file with `#!` is made executable."""
        for path, file in self.files.items():
            data = self.read(path)
            executable = data.startswith(b"#!") or (isinstance(file, File) and file.mode & 0o100)
            yield path, data, 0o555 if executable else 0o444


@attrs.frozen
class Bundles:
    owner: str
    """Agents that share a sandbox may each have a bundle of the same name."""
    by_name: Mapping[str, Bundle]


@attrs.frozen
class ReadOnlyMount:
    """A folder on this machine that a sandbox's commands can read, at `mount_point`."""

    path: Path
    mount_point: str


def folder_for(name: str) -> str:
    """Returns `name` if it is safe in a path and in a command, and else a unique substitute."""
    safe = re.sub(r"^-|[^a-z0-9_-]", "_", name.lower())[:64]
    return name if safe == name else f"{safe}.{hashlib.sha256(name.encode()).hexdigest()[:8]}"
