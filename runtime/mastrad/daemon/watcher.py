"""Watches a project's folders. Events are only hints: the snapshot finds what has changed."""

import contextlib
from pathlib import Path

import trio
import watchfiles

from mastrad.daemon.reloader import Reloader
from mastrad.runtime import Runtime

SETTLE_MS = 12  # a save is over once nothing has happened for this long


async def watch(
    reloader: Reloader, runtime: Runtime, *, task_status: trio.TaskStatus[None]
) -> None:
    task_status.started()
    while True:
        with contextlib.suppress(FileNotFoundError):  # a folder went before it could be watched
            await _watch_folders(reloader, runtime)
        async with reloader.lock:
            if changed := await reloader.scan_all():
                await reloader.apply(runtime, changed)


async def _watch_folders(reloader: Reloader, runtime: Runtime) -> None:
    """Returns when the set of folders is out of date."""
    snapshot = reloader.loader.snapshot
    folders = snapshot.folders
    batches = watchfiles.watch(
        *folders,
        watch_filter=None,
        recursive=False,
        step=SETTLE_MS,
        debounce=500,
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    first = True
    try:
        while folders == snapshot.folders:
            events = await trio.to_thread.run_sync(next, batches, None)
            async with reloader.lock:
                touched = [(Path(path), change) for change, path in events or ()]
                changed = snapshot.scan({path for path, _ in touched})
                # A folder that is replaced looks the same, but its watch has gone with the old one.
                moved = snapshot.has_new_folders(changed) or any(
                    path in folders and change != watchfiles.Change.modified
                    for path, change in touched
                )
                # The first batch shows that the watches are in place: scan for earlier edits.
                if first or moved:
                    changed |= await reloader.scan_all()
                if changed:
                    await reloader.apply(runtime, changed)
            if moved:
                return
            first = False
    finally:
        batches.close()
