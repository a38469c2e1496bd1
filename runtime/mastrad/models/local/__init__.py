"""The embedded model: llama.cpp in a supervised child process, started at first use."""

import json
import os
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlsplit

import attrs
import trio

from mastrad.actors.fair import FairLimiter
from mastrad.actors.supervisor import ChildSpec, Supervisor
from mastrad.core.context import current_owner
from mastrad.core.errors import MastradError, require_extra
from mastrad.core.messages import Reply
from mastrad.models.base import Emit, Model, ModelError, ModelRequest, Recovery
from mastrad.models.providers import Provider, Target
from mastrad.models.remote import RemoteModel
from mastrad.net.http import Pool, Route

CONTEXT_WINDOW = 8192
READY = "ready"

_COMMAND = sys.executable, "-P", "-m", "mastrad.models.local.server"
_LLAMA_CPP = Provider("http://localhost/v1/chat/completions", response_format="without-tools")


@attrs.frozen
class LocalModel:
    name: str
    root: Path
    all_providers: Collection[str]
    supervisor: Supervisor
    pool: Pool
    context_window: int = CONTEXT_WINDOW
    _turn: FairLimiter = attrs.field(factory=lambda: FairLimiter(1), init=False)

    async def generate(self, request: ModelRequest, emit: Emit) -> Reply:
        spec = ChildSpec(f"model:{self.name}", self._run, lazy=True)
        try:
            server: Model = await self.supervisor.start(spec)
        except MastradError as error:
            raise ModelError(Recovery.FALL_BACK, error.message, code="model_unavailable") from None
        async with self._turn.hold(current_owner.get()):  # it answers one request at a time
            return await server.generate(request, emit)

    async def _run(self, *, task_status: trio.TaskStatus[Model]) -> None:
        require_extra("local", "xllamacpp", "the embedded model")
        # Only this process knows the key, and only its user can enter the folder.
        with tempfile.TemporaryDirectory(prefix="mastrad-") as folder:
            socket, key = f"{folder}/llama.sock", os.urandom(24).hex()
            config = {"source": self.name.partition("/")[2], "socket": socket, "key": key}
            # In a group of its own: Ctrl-C is for the parent, which may want to finish its runs.
            process = await trio.lowlevel.open_process(
                _COMMAND, cwd=self.root, stdin=PIPE, stdout=PIPE, process_group=0
            )
            assert process.stdin and process.stdout and process.stdio
            try:
                await process.stdin.send_all(json.dumps(config).encode() + b"\n")
                if (answer := (await process.stdout.receive_some()).decode().strip()) != READY:
                    raise unavailable(answer or f"llama.cpp died ({await process.wait()}).")
                route = Route(urlsplit(_LLAMA_CPP.base_url), unix_socket=socket)
                target = Target(self.name, _LLAMA_CPP, self.all_providers)
                task_status.started(RemoteModel(target, self.pool, key, route))
                raise unavailable(f"llama.cpp died ({await process.wait()}).")
            finally:
                process.kill()
                with trio.CancelScope(shield=True):
                    await process.wait()
                    await process.stdio.aclose()


def unavailable(message: str) -> MastradError:
    return MastradError("model_unavailable", message)
