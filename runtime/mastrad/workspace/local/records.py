"""Sets up a workspace's quota, and keeps the index of each end user's usage records.

A record is the file `usage` in the workspace's folder. It has a second name in the state folder's
`usage/<owner>/`, so an end user's records are found together, and stop counting with their folder.
"""

import contextlib
import hashlib
import time
from pathlib import Path

import trio

from mastrad.workspace.local.folders import make_private, temporaries
from mastrad.workspace.local.quota import MB, Quota, read_records
from mastrad.workspace.providers import Config

SWEEP_INTERVAL = 3600.0

_UNLIMITED_MB = 2**40


def open_quota(config: Config, root: Path) -> Quota:
    """Returns the quota of the files under `root` and of their sandbox's temporary folder."""
    folder = make_private(config.folder).resolve()
    files, owner = [] if config.read_only else [str(root)], config.owner or "shared"
    disks = [str(folder)]
    if files and (device := root.stat().st_dev) != folder.stat().st_dev:
        disks, owner = [str(root), *disks], f"{owner}-{device}"  # a share of each disk
    index = (config.private[-1] if config.private else folder) / "usage"
    record = index / owner / hashlib.sha256(bytes(folder)).hexdigest()[:32]
    with contextlib.suppress(OSError):  # a full disk must not keep anyone from deleting
        _link(folder / "usage", record)
        _sweep(index)
    limit = int(config.get("max_disk_mb", _UNLIMITED_MB)) * MB

    def folders() -> list[str]:
        return [*files, *temporaries(folder, in_use=True)]

    checkpoint = trio.from_thread.check_cancelled
    return Quota(limit, str(record), disks, folders, checkpoint)


def _link(file: Path, name: Path) -> None:
    if not (file.exists() and name.exists() and file.samefile(name)):
        file.touch(0o600)
        name.unlink(missing_ok=True)
        make_private(name.parent)
        name.hardlink_to(file)


def _sweep(index: Path) -> None:
    """Removes, now and then, the entries of end users whose folders are all gone."""
    marker = index / ".swept"
    if not marker.exists() or time.time() - marker.stat().st_mtime > SWEEP_INTERVAL:
        marker.touch()
        for owner in index.iterdir():
            if not read_records(str(owner)):
                with contextlib.suppress(OSError):
                    owner.rmdir()
