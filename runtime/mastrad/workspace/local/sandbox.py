"""The daemon's side of a `local` sandbox: starts its exec server, and sends it commands."""

import contextlib
import marshal
import os
import signal
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import attrs
import trio

from mastrad.core.errors import MastradError
from mastrad.workspace.bundles import ReadOnlyMount
from mastrad.workspace.local import isolation
from mastrad.workspace.local.files import LocalFilesystem, run_in_thread
from mastrad.workspace.local.folders import make_private, make_temporary, remove_temporary
from mastrad.workspace.local.quota import MB, SMALL_FILE, Usage
from mastrad.workspace.output import CommandStream, command_result
from mastrad.workspace.providers import CommandResult, Config, EnvVars, OnOutput, SandboxGone

SPARE_WORKERS = 4
KILL_TIMEOUT = 3.0
DRAIN_TIMEOUT = 0.5
MEASURE_TIMEOUT = 0.5  # after a command, and at the close
MEASURE_INTERVAL = 1.0  # at least, between two measurements that only the timer calls for

_HERE = Path(__file__).resolve().parent
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_TOO_LARGE = ("File size limit exceeded", "File too large", "EFBIG")
_BOOT = "import sys; sys.path.append(sys.argv[2]); from local.exec_server import main; main()"


@attrs.define
class LocalSandbox:
    isolation: str
    needs_approval: bool
    filesystem: LocalFilesystem
    working_directory: str
    skills_mount: ReadOnlyMount
    _config: Config = attrs.field(repr=False)
    _env: EnvVars = attrs.field(repr=False)
    _temporary: str
    _server: trio.Process
    _control: socket.socket
    _spare: list[socket.socket] = attrs.Factory(list)

    @classmethod
    async def start(cls, config: Config) -> Self:
        kind, network = config["isolation"], config["network"]
        if kind == "auto":  # if there is none, each command waits for approval
            kind = await isolation.best_isolation()
        elif kind != "none" and not await isolation.works(kind):
            message = f'{kind} does not work on this machine. Try isolation = "auto".'
            raise MastradError("isolation_unavailable", message)
        files = await run_in_thread(config.owner, lambda: LocalFilesystem.of(config))
        root, quota, max_memory = str(files.root), files.quota, int(config["max_memory_mb"]) * MB
        temporary = await make_temporary(make_private(config.folder).resolve())
        skills = make_private(config.folder / "skills").resolve()
        mount = ReadOnlyMount(skills, "/skills" if kind == "bwrap" else str(skills))
        visible = [] if kind == "none" else isolation.readable(config.private)
        abi = isolation.landlock_abi() if kind == "landlock" else 0
        policy = {
            "max_processes": config["max_processes"],
            "max_memory": max_memory,
            "own_ipc": kind == "bwrap",
            "filter": kind != "none" and isolation.seccomp_filter(network=network, abi=abi),
            "calls": {} if kind == "none" else isolation.syscall_numbers(),
            "landlock_abi": abi,
            "scoped": abi >= isolation.SIGNAL_SCOPE_ABI,
            "readable": [*map(str, visible), root, str(skills)],
            "writable": [temporary] if config.read_only else [temporary, root],
        }
        wrapper, home, tmp, code = [], root, temporary, str(_HERE.parent)
        record, private_fds = quota.path, []
        if kind == "bwrap":
            home, tmp, code = isolation.MOUNT_POINT, "/tmp", "/run/mastrad"
            with contextlib.suppress(OSError):  # no mount leads there, or commands would see it
                private_fds.append(os.open(Path(record).parent, os.O_PATH))
                record = f"/proc/self/fd/{private_fds[0]}/{Path(record).name}"
            command = isolation.bwrap(visible, network=network, shm_size=max_memory)
            wrapper = [command[0], "--bind", temporary, tmp, *command[1:]]
            wrapper += ["--ro-bind" if config.read_only else "--bind", root, home]
            wrapper += ["--ro-bind", str(skills), mount.mount_point]
            wrapper += ["--ro-bind", str(_HERE), f"{code}/local", "--remount-ro", "/", "--"]
        files = attrs.evolve(files, mount_point=home)
        policy |= {
            "quota": (quota.limit, record, [home, tmp][-len(quota.disks) :]),
            "counted": [tmp] if config.read_only else [home, tmp],
            "private_fds": private_fds,
        }
        path = os.environ.get("PATH", os.defpath) if kind == "none" else _SYSTEM_PATH
        env = {"PATH": f"{path}:{isolation.PYTHON.parent}", "HOME": home, "TMPDIR": tmp}
        if kind == "landlock":  # git gives up if /etc/gitconfig exists and cannot be read
            env["GIT_CONFIG_NOSYSTEM"] = "1"

        control, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as stack:
            for fd in private_fds:
                stack.callback(os.close, fd)
            server = await trio.lowlevel.open_process(
                [*wrapper, isolation.PYTHON, "-ISc", _BOOT, str(theirs.fileno()), code],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno(), *private_fds],
                env={"LANG": "C.UTF-8"},
                cwd="/",
                start_new_session=True,  # it must outlive a signal to our group, to clean up
            )
        env |= {"LANG": "C.UTF-8", **config["env"]}
        needs_approval = kind == "none" != config["isolation"]
        sandbox = cls(
            kind, needs_approval, files, home, mount, config, env, temporary, server, control
        )
        try:
            with contextlib.suppress(OSError):
                _send(control, policy)
            if not await _read_line(control):
                assert server.stderr
                stderr = (await server.stderr.receive_some()).decode(errors="replace").strip()
                raise MastradError("sandbox_failed", f"{kind}: {stderr}")
        except BaseException:
            await sandbox.aclose()
            raise
        return sandbox

    async def execute(
        self, command: str, *, timeout: float, cwd: str | None, env: EnvVars, on_output: OnOutput
    ) -> CommandResult:
        deadline = trio.current_time() + timeout
        before = after = await self._usage()
        folder = f"{self.working_directory}/{cwd or ''}"
        request = (command, folder, {**self._env, **env}, before.largest_file)
        captures = CommandStream(on_output), CommandStream(on_output)
        with contextlib.ExitStack() as stack:
            pipes = [os.pipe(), os.pipe()]
            for reader, _ in pipes:
                stack.callback(os.close, reader)
            try:
                worker = self._submit(request, [writer for _, writer in pipes])
            finally:
                for _, writer in pipes:
                    os.close(writer)
            async with trio.open_nursery() as pumps:
                for (reader, _), capture in zip(pipes, captures, strict=True):
                    pumps.start_soon(_pump, reader, capture)
                outcome, detail = await self._wait(worker, deadline)
                pumps.cancel_scope.relative_deadline = DRAIN_TIMEOUT
        if outcome in ("", "fail"):
            cause = detail or "the process that watched it was killed, so its effect is unknown."
            raise MastradError("sandbox_failed", cause)
        status, _, limit = detail.partition(" ")
        code = None if outcome == "timeout" else int(status)
        with trio.move_on_after(MEASURE_TIMEOUT):
            after = await self._usage(before)
        if outcome == "killed":
            captures[1].add(f"\n[Killed: {self._explain(limit)}]\n")
        elif limit := _limit_met(limit, code, captures[1].finish(), before, after):
            captures[1].add(f"\n[A limit was met: {self._explain(limit)}]\n")
        return command_result(code, *(capture.finish() for capture in captures))

    @property
    def has_temporary_files(self) -> bool:
        """Whether $TMPDIR, which goes with the sandbox, has anything in it."""
        with contextlib.suppress(OSError), os.scandir(self._temporary) as entries:
            return any(entries)
        return False

    async def wait_until_gone(self) -> None:
        code = await self._server.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        raise SandboxGone(f"the sandbox's process {how}.")

    async def aclose(self) -> None:
        for sock in (self._control, *self._spare):
            sock.close()
        with trio.move_on_after(KILL_TIMEOUT, shield=True):
            await self._server.wait()
            assert self._server.stderr
            await self._server.stderr.aclose()
        self._server.kill()
        with trio.CancelScope(shield=True):
            await remove_temporary(self._temporary)
        # The record must not go on counting those files against the end user's other workspaces.
        with contextlib.suppress(OSError), trio.move_on_after(MEASURE_TIMEOUT, shield=True):
            await self._measure()

    async def _usage(self, before: Usage | None = None) -> Usage:
        """Returns the disk's usage, and measures it only if the estimate will not do."""
        usage = self.filesystem.quota.estimate()
        # A command's large change must be recorded now, for the end user's other workspaces.
        changed = before and abs(usage.taken - before.taken) > max(before.size // 8, SMALL_FILE)
        if usage.left <= 0 or changed or usage.record.is_due(at_least=MEASURE_INTERVAL):
            return await self._measure()
        return usage

    async def _measure(self) -> Usage:
        return await run_in_thread(self.filesystem.owner, self.filesystem.quota.measure)

    def _explain(self, limit: str) -> str:
        if limit == "processes":
            cause = f"a command may have {self._config['max_processes']} processes"
            return f"{cause}. Start fewer, or raise `max_processes` in the sandbox's config."
        if limit == "memory":
            size = self._config["max_memory_mb"]
            cause = f"the sandbox's commands and /dev/shm may take {size} MB of memory"
            return f"{cause}. Use less, or raise `max_memory_mb` in the sandbox's config."
        return self.filesystem.quota.explain(limit)

    def _submit(self, request: object, outputs: Sequence[int]) -> socket.socket:
        if _is_closed(self._control):
            raise SandboxGone("the sandbox's process has ended.")
        while self._spare:
            worker = self._spare.pop()
            try:
                _send(worker, request, outputs)
                return worker
            except OSError:
                worker.close()
        worker, theirs = socket.socketpair()
        with theirs:
            _send(self._control, True, [theirs.fileno()])
        _send(worker, request, outputs)
        return worker

    async def _wait(self, worker: socket.socket, deadline: float) -> tuple[str, str]:
        """Returns how the command ended. By then, or on cancel, all its processes have too."""
        outcome, detail = "timeout", ""
        try:
            with trio.move_on_at(deadline):
                outcome, _, detail = (await _read_line(worker)).partition(" ")
            return outcome, detail
        finally:
            if outcome == "exit" and len(self._spare) < SPARE_WORKERS:
                self._spare.append(worker)
            else:
                with worker, trio.move_on_after(KILL_TIMEOUT, shield=True):
                    with contextlib.suppress(OSError):
                        worker.shutdown(socket.SHUT_WR)
                    while await _read_line(worker):
                        pass


def _limit_met(reported: str, code: int | None, stderr: str, before: Usage, after: Usage) -> str:
    """Names the limit, if any, that refused something to a command which was not killed."""
    if reported == "memory":
        return reported
    if after.left <= 0 and (code or stderr or after.size > before.size):
        return after.nearest
    # Past RLIMIT_FSIZE a process dies of a signal, or gets an error if it ignores that.
    # Any command can print that error's words, so they count only if a file can be that large.
    says_so = after.size >= before.largest_file and any(sign in stderr for sign in _TOO_LARGE)
    if reported or code == 128 + signal.SIGXFSZ or says_so:
        return before.capacity_limit if before.left > 0 else before.nearest
    return ""


def _send(sock: socket.socket, message: object, fds: Sequence[int] = ()) -> None:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    data = len(body).to_bytes(4, "big") + body
    sent = socket.send_fds(sock, [data], fds) if fds else 0
    if sent < len(data):
        sock.sendall(data[sent:])


async def _read_line(sock: socket.socket) -> str:
    """Reads a line, or "" at the end. The exec server and its workers write whole lines."""
    await trio.lowlevel.wait_readable(sock)
    try:
        return sock.recv(4096).decode(errors="replace").partition("\n")[0]
    except ConnectionError:
        return ""


def _is_closed(sock: socket.socket) -> bool:
    try:
        return not sock.recv(1, socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


async def _pump(pipe: int, capture: CommandStream) -> None:
    data = b"."
    while data:
        await trio.lowlevel.wait_readable(pipe)
        capture.add_bytes(data := os.read(pipe, 2**16))
