"""Makes and removes a workspace's folders on this machine."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import trio


def make_private(folder: Path) -> Path:
    if not folder.is_dir():
        make_private(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder


async def make_temporary(parent: Path) -> str:
    """Makes a sandbox's temporary folder, after removing those that dead daemons left."""
    for old in parent.glob("tmp-*-*"):
        try:
            os.kill(int(old.name.split("-")[1]), 0)
        except OSError:
            await remove_tree(str(old))
    return tempfile.mkdtemp(prefix=f"tmp-{os.getpid()}-", dir=parent)


async def remove_tree(folder: str) -> None:
    await trio.to_thread.run_sync(shutil.rmtree, folder, True)
    if os.path.lexists(folder):  # a folder is unwritable. `chmod -R` follows no link
        command = ["chmod", "-R", "u+rwx", folder]
        await trio.run_process(command, check=False, stderr=subprocess.DEVNULL)
        await trio.to_thread.run_sync(shutil.rmtree, folder, True)
