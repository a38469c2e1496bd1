"""Copies an agent's seed files into a workspace, each once, and never over the agent's work."""

import contextlib
import json
import logging
import os
from pathlib import Path

import attrs
import trio

from mastrad.core.problems import Location, Problems
from mastrad.workspace.providers import MAX_FILE, Filesystem

log = logging.getLogger(__name__)

# Kept among the files, so that it is lost exactly when they are.
LEDGER = ".mastra-seeds"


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


async def copy_seeds(seeds: Seeds, files: Filesystem) -> None:
    planted: set[str] = set()
    # The agent can reach the ledger. Without it, the worst is that a deleted seed comes back.
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        planted = set(map(str, json.loads(await files.read(LEDGER, MAX_FILE))))
    if not (new := seeds.paths - planted):
        return
    for path in sorted(new):
        source = trio.Path(seeds.folder, path)
        try:
            if await source.is_file() and await _is_free(path, files):
                executable = bool((await source.stat()).st_mode & 0o100)
                await files.write(path, await source.read_bytes(), executable)
            planted.add(path)
        except OSError as error:  # which must not lock out the command that would mend it
            log.warning(
                "seed %s was not copied, and is tried at the next start: %s", source, error.strerror
            )
    with contextlib.suppress(OSError):
        await files.write(LEDGER, json.dumps(sorted(planted)).encode())


async def _is_free(path: str, files: Filesystem) -> bool:
    try:
        await files.stat(path)
    except FileNotFoundError:
        return True
    except (NotADirectoryError, PermissionError):  # the agent has put a file or a link in the way
        pass
    return False
