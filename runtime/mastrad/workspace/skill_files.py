"""Copies skills' files to where a sandbox's commands can read them."""

import io
import posixpath
import shutil
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path

import attrs
import trio

from mastrad.workspace.bundles import Bundle, Bundles, ReadOnlyMount, folder_for
from mastrad.workspace.live import FILE_TIMEOUT, LiveWorkspace
from mastrad.workspace.output import Command
from mastrad.workspace.shares import Share

SKILLS_FOLDER = ".mastra-skills"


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

    async def locate(self, bundles: Bundles, name: str, share: Share) -> str:
        """Returns a bundle's folder as commands see it: relative, if the root is unknown."""
        await self.sync(bundles, share)
        sandbox = self._live.sandbox
        home = posixpath.join(getattr(sandbox, "working_directory", None) or ".", SKILLS_FOLDER)
        mount: ReadOnlyMount | None = getattr(sandbox, "skills_mount", None)
        root = mount.mount_point if mount else home
        return f"{root}/{folder_for(bundles.owner)}/{folder_for(name)}"

    async def sync(self, bundles: Bundles, share: Share) -> None:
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
                await self._live.call(action, FILE_TIMEOUT, self._replace, old, new, share)
            self._copied[bundles.owner] = {**copied, **bundles.by_name}
            self._latest[bundles.owner] = bundles

    async def _replace(self, old: list[str], new: Mapping[str, Bundle], share: Share) -> None:
        if mount := getattr(self._live.sandbox, "skills_mount", None):
            await share.in_thread(_copy, mount.path, old, new)
            return
        archive = await share.in_thread(_archive, new)
        await self._live.files.write(f"{SKILLS_FOLDER}/new.tgz", archive)
        command = f"cd {SKILLS_FOLDER} && rm -rf {' '.join(old)} && tar -xzf new.tgz && rm new.tgz"
        if (result := await Command(command, FILE_TIMEOUT).run(self._live.sandbox)).exit_code:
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
