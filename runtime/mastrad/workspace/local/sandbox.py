"""The daemon's side of a `local` sandbox: starts its exec server, and sends it commands."""

import contextlib
import marshal
import os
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
from mastrad.workspace.local.files import LocalFilesystem
from mastrad.workspace.local.folders import make_private, make_temporary, remove_tree
from mastrad.workspace.output import CommandStream, command_result
from mastrad.workspace.providers import CommandResult, Config, EnvVars, OnOutput, SandboxGone

SPARE_WORKERS = 4
KILL_TIMEOUT = 3.0
DRAIN_TIMEOUT = 0.5

_HERE = Path(__file__).resolve().parent
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_BOOT = "import sys; sys.path.append(sys.argv[2]); import exec_server; exec_server.main()"


@attrs.define
class LocalSandbox:
    isolation: str
    needs_approval: bool
    filesystem: LocalFilesystem
    working_directory: str
    skills_mount: ReadOnlyMount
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
        files = LocalFilesystem.of(config)
        root = str(files.root)
        temporary = await make_temporary(make_private(config.folder).resolve())
        skills = make_private(config.folder / "skills").resolve()
        mount = ReadOnlyMount(skills, "/skills" if kind == "bwrap" else str(skills))
        visible = [] if kind == "none" else isolation.readable(config.private)
        abi = isolation.landlock_abi() if kind == "landlock" else 0
        policy = {
            "max_processes": config["max_processes"],
            "filter": kind != "none" and isolation.seccomp_filter(network=network, abi=abi),
            "calls": kind != "none" and isolation.syscall_numbers(),
            "landlock_abi": abi,
            "scoped": abi >= isolation.SIGNAL_SCOPE_ABI,
            "readable": [*map(str, visible), root, str(skills)],
            "writable": [temporary] if config.read_only else [temporary, root],
        }
        wrapper, home, tmp, code = [], root, temporary, str(_HERE)
        if kind == "bwrap":
            home, tmp, code = isolation.MOUNT_POINT, "/tmp", "/run/mastrad"
            files = attrs.evolve(files, mount_point=home)
            command = isolation.bwrap(visible, network=network)
            wrapper = [command[0], "--bind", temporary, tmp, *command[1:]]
            wrapper += ["--ro-bind" if config.read_only else "--bind", root, home]
            wrapper += ["--ro-bind", str(skills), mount.mount_point]
            wrapper += ["--ro-bind", str(_HERE), code, "--remount-ro", "/", "--"]
        path = os.environ.get("PATH", os.defpath) if kind == "none" else _SYSTEM_PATH
        env = {"PATH": f"{path}:{isolation.PYTHON.parent}", "HOME": home, "TMPDIR": tmp}
        if kind == "landlock":  # git gives up if /etc/gitconfig exists and cannot be read
            env["GIT_CONFIG_NOSYSTEM"] = "1"

        control, theirs = socket.socketpair()
        with theirs:
            server = await trio.lowlevel.open_process(
                [*wrapper, isolation.PYTHON, "-ISc", _BOOT, str(theirs.fileno()), code],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env={"LANG": "C.UTF-8"},
                cwd="/",
                start_new_session=True,  # it must outlive a signal to our group, to clean up
            )
        env |= {"LANG": "C.UTF-8", **config["env"]}
        needs_approval = kind == "none" != config["isolation"]
        sandbox = cls(kind, needs_approval, files, home, mount, env, temporary, server, control)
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
        request = (command, f"{self.working_directory}/{cwd or ''}", {**self._env, **env})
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
                outcome, detail = await self._wait(worker, timeout)
                pumps.cancel_scope.relative_deadline = DRAIN_TIMEOUT
        if outcome == "too-many":
            captures[1].add("\n[Killed: it had more processes than `max_processes` allows.]\n")
        elif outcome in ("", "fail"):
            cause = detail or "the process that watched it was killed, so its effect is unknown."
            raise MastradError("sandbox_failed", cause)
        code = None if outcome == "timeout" else int(detail)
        return command_result(code, *(capture.close() for capture in captures))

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
            await remove_tree(self._temporary)
        self._server.kill()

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

    async def _wait(self, worker: socket.socket, timeout: float) -> tuple[str, str]:
        """Returns how the command ended. By then, or on cancel, all its processes have too."""
        outcome, detail = "timeout", ""
        try:
            with trio.move_on_after(timeout):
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
