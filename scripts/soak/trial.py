"""What an ordeal acts through: polite and rude clients, and the record of how each run ended."""

import contextlib
import itertools
import random

import attrs
import msgpack
import trio

from mastrad import AsyncClient, MastradError
from mastrad.core.convert import converter
from tests.support.project import Daemon, Project


@attrs.frozen
class Stage:
    project: Project
    daemon: Daemon
    client: AsyncClient
    told: dict[str, str]
    """The last status that a client heard for each run."""
    editing: trio.Lock = attrs.Factory(trio.Lock)


@attrs.frozen
class Trial:
    """One go at one ordeal. Its name seeds its choices, and begins the ids of its runs."""

    stage: Stage
    name: str
    random: random.Random = attrs.Factory(lambda self: random.Random(self.name), takes_self=True)
    _ids: itertools.count = attrs.Factory(itertools.count)

    def new_id(self):
        return f"{self.name}.{next(self._ids)}"

    def pick(self, *choices):
        return self.random.choice(choices)

    async def call(self, method, **params):
        return await self.stage.client.call(method, **params)

    async def run(self, input, agent="main", **params):
        """Half of the runs are streamed."""
        follow = self.pick(self.call, self.stream)
        params = {"run_id": self.new_id(), **params}
        return await follow("agents.run", agent=agent, input=input, **params)

    async def stream(self, method, **params):
        async with self.stage.client.stream_call(method, **params) as stream:
            events = [event async for event in stream]
        numbers = [event.seq for event in events]
        assert numbers == sorted(set(numbers)), f"events out of order: {events}"
        assert events and events[-1].type == "finish", f"no finish: {events}"
        return converter.unstructure(stream.result)

    async def ending(self, run_id):
        """Waits for a run that no client follows. `None` if the daemon never took it."""
        try:
            while (result := await self.call("runs.get", run_id=run_id))["status"] == "running":
                await trio.sleep(0.2)
        except MastradError as error:
            if error.code != "run_not_found":
                raise
            return None
        return result

    @contextlib.asynccontextmanager
    async def bare_connection(self, *runs):
        """Asks for all of `runs` at once, on a socket that the caller may read or neglect."""
        common = {"agent": "main", "stream": True}
        frames = [[0, id, "agents.run", [common | run]] for id, run in enumerate(runs)]
        async with await trio.open_unix_socket(self.stage.daemon.socket) as socket:
            await socket.send_all(b"".join(map(msgpack.packb, frames)))
            yield socket

    def expect(self, result, status="completed", **fields):
        found = {**result, "code": (result["error"] or {}).get("code")}
        wanted = {"status": status, **fields}
        assert {key: found[key] for key in wanted} == wanted, f"wanted {wanted}, got {result}"
        self.stage.told[result["run_id"]] = status
        return result
