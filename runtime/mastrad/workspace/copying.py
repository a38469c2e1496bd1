"""Copies seeds and bundles into a live workspace."""

import contextlib
import io
import json
import logging
import posixpath
import shutil
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path

import attrs
import trio

from mastrad.workspace.bundles import Bundle, Bundles, Seeds, folder_for
from mastrad.workspace.live import FILE_TIMEOUT, Command, LiveWorkspace
from mastrad.workspace.providers import MAX_FILE, Filesystem, ReadOnlyMount

log = logging.getLogger(__name__)

SEED_RECORD = ".mastra-seeds"  # kept among the files, so that it is lost exactly when they are
SKILLS_FOLDER = ".mastra-skills"


async def copy_seeds(seeds: Seeds, files: Filesystem) -> None:
    """Copies each seed once, and never over an existing file."""
    copied: set[str] = set()
    # The agent can change the record. Without it, the worst is that a deleted seed comes back.
    with contextlib.suppress(OSError, ValueError, TypeError, RecursionError):
        copied = set(map(str, json.loads(await files.read(SEED_RECORD, MAX_FILE))))
    if not (new := seeds.paths - copied):
        return
    for path in sorted(new):
        source = trio.Path(seeds.folder, path)
        try:
            if await source.is_file() and await _is_free(path, files):
                executable = bool((await source.stat()).st_mode & 0o100)
                await files.write(path, await source.read_bytes(), executable)
            copied.add(path)
        except OSError as error:  # not raised, or no command could run to fix the cause
            message = "seed %s was not copied, and is tried at the next start: %s"
            log.warning(message, source, error.strerror)
    with contextlib.suppress(OSError):
        await files.write(SEED_RECORD, json.dumps(sorted(copied)).encode())


async def _is_free(path: str, files: Filesystem) -> bool:
    try:
        await files.stat(path)
    except FileNotFoundError:
        return True
    except NotADirectoryError, PermissionError:  # the agent has put a file or a link in the way
        pass
    return False


@attrs.define
class SkillSync:
    """Keeps a sandbox's copies of bundles up to date.

    A sandbox on this machine has a `ReadOnlyMount` for them. Any other gets an archive, unpacked
    among its own files, where only their modes protect them.
    """

    _live: LiveWorkspace
    _copied: dict[str, dict[str, Bundle]] = attrs.Factory(dict)
    """By owner."""
    _latest: dict[str, Bundles] = attrs.Factory(dict)
    _lock: trio.Lock = attrs.Factory(trio.Lock)

    async def locate(self, bundles: Bundles, name: str) -> str:
        """Returns a bundle's folder as commands see it: relative, if the root is unknown."""
        await self.sync(bundles)
        sandbox = self._live.sandbox
        home = posixpath.join(getattr(sandbox, "working_directory", None) or ".", SKILLS_FOLDER)
        root = self._mount.mount_point if self._mount else home
        return f"{root}/{folder_for(bundles.owner)}/{folder_for(name)}"

    async def sync(self, bundles: Bundles) -> None:
        if self._latest.get(bundles.owner) is bundles:
            return
        async with self._lock:
            copied, owner = self._copied.get(bundles.owner, {}), folder_for(bundles.owner)
            new = {
                f"{owner}/{folder_for(name)}": bundle
                for name, bundle in bundles.by_name.items()
                if copied.get(name) != bundle
            }
            if new:
                # Only the first sync removes stale bundles, since later a run may be using them.
                old = list(new) if copied else [owner]
                action = "take the skills' files"
                await self._live.call(action, FILE_TIMEOUT, self._replace, old, new)
            self._copied[bundles.owner] = {**copied, **bundles.by_name}
            self._latest[bundles.owner] = bundles

    @property
    def _mount(self) -> ReadOnlyMount | None:
        return getattr(self._live.sandbox, "skills_mount", None)

    async def _replace(self, old: list[str], new: Mapping[str, Bundle]) -> None:
        if mount := self._mount:
            await trio.to_thread.run_sync(_copy, mount.path, old, new)
            return
        archive = await trio.to_thread.run_sync(_archive, new)
        await self._live.files.write(f"{SKILLS_FOLDER}/new.tgz", archive)
        command = f"cd {SKILLS_FOLDER} && rm -rf {' '.join(old)} && tar -xzf new.tgz && rm new.tgz"
        if (result := await self._live.execute(Command(command, FILE_TIMEOUT))).exit_code:
            raise OSError(result.stderr.strip()[:300] or "`tar` failed")


def _copy(root: Path, old: list[str], new: Mapping[str, Bundle]) -> None:
    for folder in old:
        shutil.rmtree(root / folder, ignore_errors=True)
    for folder, bundle in new.items():
        for path, data, mode in bundle.contents():
            (target := root / folder / path).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)
            target.chmod(mode)


def _archive(bundles: Mapping[str, Bundle]) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz", compresslevel=1) as archive:
        for folder, bundle in bundles.items():
            for path, data, mode in bundle.contents():
                member = tarfile.TarInfo(f"{folder}/{path}")
                member.size, member.mode, member.mtime = len(data), mode, int(time.time())
                archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
