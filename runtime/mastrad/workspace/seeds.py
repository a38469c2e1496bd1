"""Copies an agent's seed files into a workspace, once each."""

import contextlib
import json
import logging
from pathlib import Path

import trio

from mastrad.workspace.bundles import Seeds
from mastrad.workspace.providers import Filesystem

log = logging.getLogger(__name__)

SEED_RECORD = ".mastra-seeds"  # kept among the files, so that it is lost exactly when they are
MAX_OTHERS = 2**19  # bytes of the record that name former seeds, or other agents'

type Turn = contextlib.AbstractAsyncContextManager[None]


async def copy_seeds(seeds: Seeds, files: Filesystem, turn: Turn) -> None:
    """Copies each seed once, and never over an existing file. Each takes a `turn` of its own."""
    copied: set[str] = set()
    # The agent can change the record. Without it, the worst is that a deleted seed comes back.
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        async with turn:
            record = await files.read(SEED_RECORD, len(json.dumps([*seeds.paths])) + MAX_OTHERS)
        copied = set(json.loads(record))
    if not (new := seeds.paths - copied):
        return
    for path in new:
        try:
            async with turn:
                await _copy(seeds.folder / path, path, files)
            copied.add(path)
        except OSError as error:  # not raised, or no command could run to fix the cause
            message = "seed %s was not copied, and is tried at the next start: %s"
            log.warning(message, seeds.folder / path, error.strerror)
    with contextlib.suppress(OSError):
        async with turn:
            await files.write(SEED_RECORD, json.dumps([*copied]).encode())


async def _copy(source: Path, path: str, files: Filesystem) -> None:
    if source.is_file() and await _is_free(path, files):
        data = await trio.to_thread.run_sync(source.read_bytes, limiter=trio.CapacityLimiter(1))
        await files.write(path, data, bool(source.stat().st_mode & 0o100))


async def _is_free(path: str, files: Filesystem) -> bool:
    try:
        await files.stat(path)
    except FileNotFoundError:
        return True
    except NotADirectoryError, PermissionError:  # the agent has put a file or a link in the way
        pass
    return False
