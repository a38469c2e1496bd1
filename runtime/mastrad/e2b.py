"""Sandboxes in E2B's cloud. The SDK's async API needs asyncio, so its sync one runs in threads."""

import contextlib
import math
import os
import shlex
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import attrs
import trio

from mastrad import CommandResult, SandboxGone, SandboxProvider
from mastrad.core.errors import require_extra
from mastrad.workspace.catalog import ENV_SCHEMA, closed_schema
from mastrad.workspace.output import CommandStream, command_result
from mastrad.workspace.providers import Config, EnvVars, OnOutput

if TYPE_CHECKING:
    import e2b

KILL_TIMEOUT = 3

# timeout(1) gives the command a process group, and ends it even if this machine has died.
_RUN = """cd {cwd} || exit 126
timeout -s KILL {seconds} sh -c {command} </dev/null &
echo $! >{pid_file}; wait $! 2>/dev/null; code=$?
kill -9 -$! 2>/dev/null; rm -f {pid_file}; exit $code"""
_KILL = "[ -s {pid_file} ] || sleep 1; kill -9 -$(cat {pid_file})"


@attrs.frozen
class E2BSandbox:
    _remote: e2b.Sandbox
    _env: EnvVars = attrs.field(repr=False)

    async def execute(
        self, command: str, *, timeout: float, cwd: str | None, env: EnvVars, on_output: OnOutput
    ) -> CommandResult:
        pid_file, seconds = f"/tmp/mastrad-{os.urandom(8).hex()}", math.ceil(timeout) + KILL_TIMEOUT
        quoted = {"cwd": shlex.quote(f"./{cwd or ''}"), "command": shlex.quote(command)}
        script = _RUN.format(seconds=seconds, pid_file=pid_file, **quoted)
        out, err = CommandStream(on_output), CommandStream(on_output)
        code = None
        try:
            with trio.move_on_after(timeout):
                code = await _in_thread(self._run, script, seconds, {**self._env, **env}, out, err)
        finally:
            if code is None:
                with trio.move_on_after(KILL_TIMEOUT, shield=True), contextlib.suppress(Exception):
                    kill = _KILL.format(pid_file=pid_file)
                    unread = CommandStream()
                    await _in_thread(self._run, kill, KILL_TIMEOUT, {}, unread, unread)
        return command_result(code, out.finish(), err.finish())

    async def aclose(self) -> None:
        await _in_thread(self._remote.kill)

    def _run(
        self, script: str, seconds: int, env: EnvVars, out: CommandStream, err: CommandStream
    ) -> int:
        import e2b

        try:
            handle = self._remote.commands.run(
                script, background=True, envs=dict(env), timeout=seconds, retain_output=False
            )
        except e2b.exceptions.SandboxNotRunningException as error:
            if error.__cause__:  # the connection broke on the way, so the command may have begun
                raise
            raise SandboxGone("the E2B sandbox has expired.") from None
        try:
            handle.wait(on_stdout=partial(_deliver, out), on_stderr=partial(_deliver, err))
        except e2b.CommandExitException as failure:
            return failure.exit_code
        return 0


def _deliver(capture: CommandStream, text: str) -> None:
    with contextlib.suppress(trio.Cancelled, trio.RunFinishedError):
        trio.from_thread.check_cancelled()
        trio.from_thread.run_sync(capture.add, text)


async def _in_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    # Not under trio's shared limiter, which long commands would exhaust.
    return await trio.to_thread.run_sync(
        function, *arguments, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
    )


def _create(config: Config) -> E2BSandbox:
    require_extra("e2b", "e2b", "The `e2b` sandbox")
    import e2b

    options = {key: value for key, value in config.items() if key not in ("env", "network")}
    remote = e2b.Sandbox.create(allow_internet_access=config["network"], **options)
    return E2BSandbox(remote, config["env"])


e2b_sandbox_provider = SandboxProvider(
    id="e2b",
    name="E2B Sandbox",
    description="Runs commands in a virtual machine in E2B's cloud.",
    config_schema=closed_schema(
        template={"type": "string"},
        timeout={"type": "integer", "minimum": 1, "default": 3600, "description": "Its lifetime."},
        network={"type": "boolean", "default": False},
        env=ENV_SCHEMA,
        metadata={"type": "object", "additionalProperties": {"type": "string"}},
        api_key={"type": "string", "writeOnly": True, "description": "Or E2B_API_KEY."},
        domain={"type": "string"},
        api_url={"type": "string"},
        sandbox_url={"type": "string"},
    ),
    create_sandbox=_create,
)
