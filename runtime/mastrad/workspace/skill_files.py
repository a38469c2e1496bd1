"""Keeps a sandbox's copies of bundles up to date.

A sandbox on this machine has a `ReadOnlyMount`, which its commands cannot write to. Any other gets
an archive, unpacked among its own files, and only their modes protect them there.
"""

import io
import posixpath
import shutil
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path

import attrs
import trio

from mastrad.workspace.bundles import Bundle, Bundles, folder_for
from mastrad.workspace.hydrate import Hydrated

FOLDER = ".mastra-skills"
TIMEOUT = 120.0


@attrs.frozen
class ReadOnlyMount:
    path: Path
    seen_at: str


@attrs.define
class SkillSync:
    _live: Hydrated
    _lent: dict[str, dict[str, Bundle]] = attrs.Factory(dict)
    """By owner."""
    _latest: dict[str, Bundles] = attrs.Factory(dict)
    _lock: trio.Lock = attrs.Factory(trio.Lock)

    def locate(self, owner: str, name: str) -> str:
        """A bundle's folder, for commands: from the workspace's root if no more is known."""
        sandbox = self._live.sandbox
        home = posixpath.join(getattr(sandbox, "working_directory", None) or ".", FOLDER)
        root = self._annex.seen_at if self._annex else home
        return f"{root}/{folder_for(owner)}/{folder_for(name)}"

    async def lend(self, bundles: Bundles) -> None:
        if self._latest.get(bundles.owner) is bundles:
            return
        async with self._lock:
            lent, owner = self._lent.get(bundles.owner, {}), folder_for(bundles.owner)
            new = {
                f"{owner}/{folder_for(name)}": bundle
                for name, bundle in bundles.by_name.items()
                if lent.get(name) != bundle
            }
            if new:
                # The first time, what an earlier sandbox left goes too. Later, a run may need it.
                await self._replace(list(new) if lent else [owner], new)
            self._lent[bundles.owner] = {**lent, **bundles.by_name}
            self._latest[bundles.owner] = bundles

    @property
    def _annex(self) -> ReadOnlyMount | None:
        return getattr(self._live.sandbox, "annex", None)

    async def _replace(self, old: list[str], new: Mapping[str, Bundle]) -> None:
        async def work() -> None:
            if annex := self._annex:
                await trio.to_thread.run_sync(_copy, annex.path, old, new)
            else:
                await self._unpack(old, await trio.to_thread.run_sync(_archive, new))

        await self._live.guard.call("take the skills' files", TIMEOUT, work)

    async def _unpack(self, old: list[str], archive: bytes) -> None:
        assert self._live.sandbox
        await self._live.files.write(f"{FOLDER}/new.tgz", archive)
        command = f"cd {FOLDER} && rm -rf {' '.join(old)} && tar -xzf new.tgz && rm new.tgz"
        result = await self._live.sandbox.execute(
            command, timeout=TIMEOUT, cwd=None, env={}, on_output=lambda text: None
        )
        if result.exit_code:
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
