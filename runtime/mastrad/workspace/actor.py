"""The actor that owns one sandbox: it runs the commands, and copies in the seeds and skills."""

import contextlib
import io
import itertools
import json
import logging
import math
import posixpath
import shutil
import tarfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import trio

from mastrad.actors.lazy import LazyActor
from mastrad.actors.supervisor import remember
from mastrad.core.errors import MastradError
from mastrad.workspace.bundles import Bundle, Bundles, ReadOnlyMount, Seeds, folder_for
from mastrad.workspace.catalog import LOCAL_SANDBOX, ResolvedWorkspace
from mastrad.workspace.live import FILE_TIMEOUT, LiveWorkspace, RequestError, open_workspace
from mastrad.workspace.output import Capture, Command, status_line
from mastrad.workspace.providers import DEFAULT_TIMEOUT, MAX_FILE, CommandResult, Config, Filesystem

log = logging.getLogger(__name__)

GRACE = 5.0  # how long after a command's timeout a provider may take to answer
MAX_COMMANDS = 64  # at once, in one sandbox; more wait their turn
MAX_BACKGROUND = 16

GONE = "had crashed or expired"
_NOTICE = "[The sandbox {}, so this is a new one. Its processes ended, and files may be lost.]\n"
_pids = itertools.count(1)  # never reused, so that an old one cannot name a new process

SEED_RECORD = ".mastra-seeds"  # kept among the files, so that it is lost exactly when they are
SKILLS_FOLDER = ".mastra-skills"


@attrs.define
class Process:
    """A command in the background."""

    output: Capture = attrs.Factory(Capture)
    status: str = "Killed."
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    done: trio.Event = attrs.Factory(trio.Event)


@attrs.define(eq=False)
class SandboxActor(LazyActor):
    workspace: ResolvedWorkspace
    config: Config
    notices: dict[str, str]
    """By the sandbox's name: what the model has yet to be told of its replacement."""
    live: LiveWorkspace = attrs.field(init=False)
    skills: SkillSync = attrs.field(init=False)
    write_lock: trio.Lock = attrs.Factory(trio.Lock)
    """One lock for all paths, since two paths may name one file."""
    _seeded: set[Seeds] = attrs.Factory(set)
    _processes: dict[str, Process] = attrs.Factory(dict)
    _commands: trio.Semaphore = attrs.Factory(lambda: trio.Semaphore(MAX_COMMANDS))
    _background: trio.Nursery = attrs.field(init=False)

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        async with (
            open_workspace(self.workspace, self.config) as self.live,
            trio.open_nursery() as self._background,
        ):
            self.skills = SkillSync(self.live)
            task_status.started()
            try:
                if wait_until_gone := getattr(self.live.sandbox, "wait_until_gone", None):
                    await self.live.call("stay up", math.inf, wait_until_gone)
                await trio.sleep_forever()
            except MastradError as error:
                self.replace(GONE, error)
                await trio.sleep_forever()  # until the calls under way have ended
            finally:
                # A local sandbox's files outlive it, so the model need not hear of an idle stop.
                if self.workspace.sandbox not in (None, LOCAL_SANDBOX):
                    self.replace("was stopped while idle")

    def replace(self, reason: str, error: MastradError | None = None) -> None:
        """Retires the sandbox, and leaves a notice for the model that uses the next one."""
        if not self.retired:
            remember(self.notices, self.name, _NOTICE.format(reason))
            self.retire(error)

    @property
    def running(self) -> int:
        return sum(not process.done.is_set() for process in self._processes.values())

    @property
    def idle_timeout(self) -> float:
        return math.inf if self.running else self.workspace.spec.idle_timeout

    def report(self) -> dict[str, Any]:
        facts = {"provider": self.workspace.provider.id, "calls": self.users}
        if hasattr(self, "live") and (isolation := getattr(self.live.sandbox, "isolation", None)):
            facts["isolation"] = str(isolation)
        return facts | {"processes": self.running}

    async def seed(self, seeds: Seeds) -> None:
        if seeds not in self._seeded:
            async with self.write_lock:
                if seeds not in self._seeded:
                    files = self.live.files
                    await self.live.call("take the seeds", FILE_TIMEOUT, copy_seeds, seeds, files)
                    self._seeded.add(seeds)

    async def process(self, pid: str) -> Process:
        if pid not in self._processes:
            known = ", ".join(self._processes) or "none"
            raise RequestError("process_not_found", f"there is no process {pid}. Known: {known}.")
        return self._processes[pid]

    async def execute(self, command: Command) -> CommandResult:
        async with self._commands:
            limit = command.timeout + GRACE
            return await self.live.call("run a command", limit, command.run, self.live.sandbox)

    async def spawn(self, command: Command) -> str:
        # Finds out now if the sandbox is gone, while the command can still go to a new one.
        await self.execute(Command("true", DEFAULT_TIMEOUT))
        if self.running >= MAX_BACKGROUND:
            message = f"{MAX_BACKGROUND} processes are in the background already. Kill one."
            raise RequestError("overloaded", message)
        if len(self._processes) >= 2 * MAX_BACKGROUND:
            del self._processes[next(k for k, p in self._processes.items() if p.done.is_set())]
        pid = str(next(_pids))
        self._processes[pid] = Process()
        self._background.start_soon(self._watch, self._processes[pid], command)
        return pid

    async def _watch(self, process: Process, command: Command) -> None:
        try:
            with process.scope:
                result = await self.execute(attrs.evolve(command, on_output=process.output.add))
                if not process.output.text():  # a provider need not stream
                    process.output.add(result.stdout + result.stderr)
                process.status = status_line(result, command.timeout)
        except MastradError as error:
            process.status = error.message
        finally:
            process.done.set()
            self.update_deadline()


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
        mount: ReadOnlyMount | None = getattr(sandbox, "skills_mount", None)
        root = mount.mount_point if mount else home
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

    async def _replace(self, old: list[str], new: Mapping[str, Bundle]) -> None:
        if mount := getattr(self._live.sandbox, "skills_mount", None):
            await trio.to_thread.run_sync(_copy, mount.path, old, new)
            return
        archive = await trio.to_thread.run_sync(_archive, new)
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
