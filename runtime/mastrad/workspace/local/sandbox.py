"""The daemon's side of a `local` sandbox: starts its warden, and has it run commands."""

import contextlib
import marshal
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import attrs
import trio

from mastrad.core.errors import MastradError
from mastrad.workspace.local import isolation, scratch, seccomp
from mastrad.workspace.local.files import LocalFilesystem, make_private
from mastrad.workspace.output import Capture
from mastrad.workspace.providers import TIMED_OUT, CommandResult, Config, OnOutput, SandboxGone
from mastrad.workspace.skill_files import ReadOnlyMount

SPARE_KEEPERS = 4
KILL_TIMEOUT = 3.0
DRAIN_TIMEOUT = 0.5

_HERE = Path(__file__).resolve().parent
_BOOT = "import sys; sys.path.append(sys.argv[2]); import exec_server; exec_server.main()"


@attrs.define
class LocalSandbox:
    isolation: str
    needs_approval: bool
    filesystem: LocalFilesystem
    working_directory: str
    annex: ReadOnlyMount
    _env: Mapping[str, str] = attrs.field(repr=False)
    _temporary: str
    _warden: trio.Process
    _control: socket.socket
    _spare: list[socket.socket] = attrs.Factory(list)

    @classmethod
    async def start(cls, config: Config) -> Self:
        kind, network = config["isolation"], config["network"]
        if kind == "auto":  # with none to be had, each command waits for approval
            kind = await isolation.best_isolation()
        elif kind != "none" and not await isolation.works(kind):
            message = f'{kind} does not work on this machine. Try isolation = "auto".'
            raise MastradError("isolation_unavailable", message)
        files = LocalFilesystem.of(config)
        root = str(files.root)
        temporary = await scratch.make(make_private(config.folder).resolve())
        lent = make_private(config.folder / "skills").resolve()
        annex = ReadOnlyMount(lent, "/skills" if kind == "bwrap" else str(lent))
        visible = [] if kind == "none" else isolation.readable(config.private)
        abi = isolation.landlock_abi() if kind == "landlock" else 0
        policy = {
            "max_processes": config["max_processes"],
            "filter": kind != "none" and seccomp.make_filter(network=network, landlock_abi=abi),
            "calls": kind != "none" and seccomp.numbers(),
            "landlock_abi": abi,
            "scoped": abi >= seccomp.SIGNAL_SCOPE_ABI,
            "readable": [*map(str, visible), root, str(lent)],
            "writable": [temporary] if config.read_only else [temporary, root],
        }
        wrapper, home, tmp, code = [], root, temporary, str(_HERE)
        if kind == "bwrap":
            home, tmp, code = isolation.MOUNT_POINT, "/tmp", "/run/mastrad"
            files = attrs.evolve(files, seen_at=home)
            command = isolation.bwrap(visible, network=network)
            wrapper = [command[0], "--bind", temporary, tmp, *command[1:]]
            wrapper += ["--ro-bind" if config.read_only else "--bind", root, home]
            wrapper += ["--ro-bind", str(lent), annex.seen_at]
            wrapper += ["--ro-bind", str(_HERE), code, "--remount-ro", "/", "--"]
        path = (
            os.environ.get("PATH", os.defpath) if kind == "none" else "/usr/local/bin:/usr/bin:/bin"
        )
        env = {"PATH": f"{path}:{isolation.PYTHON.parent}", "HOME": home, "TMPDIR": tmp}
        if kind == "landlock":  # git gives up if /etc/gitconfig exists and cannot be read
            env["GIT_CONFIG_NOSYSTEM"] = "1"

        control, theirs = socket.socketpair()
        with theirs:
            warden = await trio.lowlevel.open_process(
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
        exposed = kind == "none" != config["isolation"]
        sandbox = cls(kind, exposed, files, home, annex, env, temporary, warden, control)
        try:
            with contextlib.suppress(OSError):
                _send(control, policy)
            if not await _line(control):
                assert warden.stderr
                said = (await warden.stderr.receive_some()).decode(errors="replace").strip()
                raise MastradError("sandbox_failed", f"{kind}: {said}")
        except BaseException:
            await sandbox.aclose()
            raise
        return sandbox

    async def execute(
        self,
        command: str,
        *,
        timeout: float,
        cwd: str | None,
        env: Mapping[str, str],
        on_output: OnOutput,
    ) -> CommandResult:
        order = (command, f"{self.working_directory}/{cwd or ''}", {**self._env, **env})
        captures = Capture(on_output=on_output), Capture(on_output=on_output)
        with contextlib.ExitStack() as stack:
            pipes = [os.pipe(), os.pipe()]
            for reader, _ in pipes:
                stack.callback(os.close, reader)
            try:
                keeper = self._hand_over(order, [writer for _, writer in pipes])
            finally:
                for _, writer in pipes:
                    os.close(writer)
            async with trio.open_nursery() as pumps:
                for (reader, _), capture in zip(pipes, captures, strict=True):
                    pumps.start_soon(_pump, reader, capture)
                word, detail = await self._wait(keeper, timeout)
                pumps.cancel_scope.relative_deadline = DRAIN_TIMEOUT
        if word == "many":
            captures[1].add("\n[Killed: it had more processes than `max_processes` allows.]\n")
        elif word in ("", "fail"):
            cause = detail or "the process that watched it was killed, so its effect is unknown."
            raise MastradError("sandbox_failed", cause)
        stdout, stderr = (capture.text() for capture in captures)
        return CommandResult(
            exit_code=int(detail), stdout=stdout, stderr=stderr, timed_out=word == "late"
        )

    async def aclose(self) -> None:
        for link in (self._control, *self._spare):
            link.close()
        with trio.move_on_after(KILL_TIMEOUT, shield=True):
            await self._warden.wait()
            assert self._warden.stderr
            await self._warden.stderr.aclose()
            await scratch.remove(self._temporary)
        self._warden.kill()

    def _hand_over(self, order: object, outputs: Sequence[int]) -> socket.socket:
        if _is_closed(self._control):
            raise SandboxGone("the sandbox's process has ended.")
        while self._spare:
            keeper = self._spare.pop()
            try:
                _send(keeper, order, outputs)
                return keeper
            except OSError:
                keeper.close()
        keeper, theirs = socket.socketpair()
        with theirs:
            _send(self._control, True, [theirs.fileno()])
        _send(keeper, order, outputs)
        return keeper

    async def _wait(self, keeper: socket.socket, timeout: float) -> tuple[str, str]:
        """How the command ended. By then, and on cancel too, none of its processes is left."""
        word, detail = "late", str(TIMED_OUT)
        try:
            with trio.move_on_after(timeout):
                word, _, detail = (await _line(keeper)).partition(" ")
            return word, detail
        finally:
            if word == "exit" and len(self._spare) < SPARE_KEEPERS:
                self._spare.append(keeper)
            else:
                with keeper, trio.move_on_after(KILL_TIMEOUT, shield=True):
                    with contextlib.suppress(OSError):
                        keeper.shutdown(socket.SHUT_WR)
                    while await _line(keeper):
                        pass


def _send(link: socket.socket, message: object, fds: Sequence[int] = ()) -> None:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    data = len(body).to_bytes(4, "big") + body
    sent = socket.send_fds(link, [data], fds) if fds else 0
    if sent < len(data):
        link.sendall(data[sent:])


async def _line(link: socket.socket) -> str:
    """Empty at the end. Only the warden and its keepers write here, and a line at a time."""
    await trio.lowlevel.wait_readable(link)
    try:
        return link.recv(4096).decode(errors="replace").partition("\n")[0]
    except ConnectionError:
        return ""


def _is_closed(link: socket.socket) -> bool:
    try:
        return not link.recv(1, socket.MSG_DONTWAIT)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


async def _pump(pipe: int, capture: Capture) -> None:
    data = b"."
    while data:
        await trio.lowlevel.wait_readable(pipe)
        capture.add_bytes(data := os.read(pipe, 2**16))
