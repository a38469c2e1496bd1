"""Finds the files in a skill's folder."""

import os
from pathlib import Path

from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.skills.definition import LEFT_OUT
from mastrad.workspace.bundles import File
from mastrad.workspace.providers import MAX_FILE

MAX_FILES = 10_000
MAX_BYTES = 64 * 2**20


def find_files(folder: Path, problems: Problems) -> dict[str, File]:
    files, size, waiting = {}, 0, [("", os.path.realpath(folder))]
    try:
        while waiting:
            prefix, parent = waiting.pop()
            for entry in [e for e in os.scandir(parent) if not LEFT_OUT.fullmatch(e.name)]:
                if entry.is_symlink():
                    fix = "Put a copy of its target here."
                    problems.warn(Location(Path(entry)), "skipped, since it is a symlink", fix=fix)
                elif entry.is_dir():
                    waiting.append((f"{prefix}{entry.name}/", entry.path))
                elif entry.is_file():
                    file = files[prefix + entry.name] = _file(entry)
                    size += file.size
            if len(files) > MAX_FILES or size > MAX_BYTES:
                message = f"the folder holds over {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB"
                raise ConfigError(
                    Location(folder), message, fix="Move what is not needed out of it."
                )
    except OSError as error:
        location, message = Location(Path(error.filename)), f"cannot read it: {error.strerror}"
        raise ConfigError(location, message, fix="Check its permissions.") from None
    return dict(sorted(files.items()))


def _file(entry: os.DirEntry[str]) -> File:
    if (stat := entry.stat()).st_size > MAX_FILE:
        message = f"the file is over {MAX_FILE >> 20} MiB"
        raise ConfigError(Location(Path(entry)), message, fix="Shrink it, or split it.")
    return File(entry.path, stat.st_size, stat.st_mode, stat.st_mtime_ns)
