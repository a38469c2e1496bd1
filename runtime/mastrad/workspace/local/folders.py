"""Makes and removes a workspace's folders on this machine."""

import contextlib
import itertools
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import trio

from mastrad.workspace.local import tree

log = logging.getLogger(__name__)

THREADS = 2  # for all removals, which take turns
TURN = 500  # entries
PATIENCE = 1.0  # after which a temporary folder's removal goes on in the background

_limiter = trio.lowlevel.RunVar[trio.CapacityLimiter | None]("removals", None)
# A pid does not tell this process's folders from a dead one's: in a container it never changes.
_in_use: set[str] = set()


def make_private(folder: Path) -> Path:
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def temporaries(parent: Path, *, in_use: bool) -> list[str]:
    return [str(each) for each in parent.glob("tmp-*-*") if _is_in_use(each) == in_use]


async def make_temporary(parent: Path) -> str:
    """Makes a sandbox's temporary folder, and removes those that earlier sandboxes left."""
    await remove_temporary(*temporaries(parent, in_use=False))
    _in_use.add(folder := tempfile.mkdtemp(prefix=f"tmp-{os.getpid()}-", dir=parent))
    return folder


async def remove_temporary(*folders: str) -> None:
    """Removes them, but waits only briefly. What a shutdown leaves goes at the next start."""
    _in_use.difference_update(folders)
    done = trio.Event()

    async def remove() -> None:
        for folder in folders:
            await remove_tree(folder)
        done.set()

    trio.lowlevel.spawn_system_task(remove, name="remove temporary folders")
    with trio.move_on_after(PATIENCE):
        await done.wait()


async def remove_tree(folder: str) -> None:
    """Removes whatever is at that path. A failure is logged, not raised."""
    if not (limiter := _limiter.get()):
        _limiter.set(limiter := trio.CapacityLimiter(THREADS))
    try:
        with contextlib.closing(tree.remove(*os.path.split(folder))) as steps:
            while await trio.to_thread.run_sync(_take_turn, steps, limiter=limiter):
                pass
    except FileNotFoundError:
        pass
    except Exception as error:
        # Not the error's text, which has a name that a user chose.
        cause = getattr(error, "strerror", type(error).__name__)
        log.warning("some of %s could not be removed: %s", folder, cause)


def _take_turn(steps: Iterator[int]) -> bool:
    return len(list(itertools.islice(steps, TURN))) == TURN


def _is_in_use(folder: Path) -> bool:
    try:
        if (pid := int(folder.name.split("-")[1])) == os.getpid():
            return str(folder) in _in_use
        os.kill(pid, 0)
    except OSError, ValueError, OverflowError:
        return False
    return True
