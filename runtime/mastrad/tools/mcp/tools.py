"""Gives agents the tools of MCP servers. Each server is an actor that starts at first use."""

import fnmatch
import functools
import hashlib
import importlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import trio

from mastrad.actors.fair import FairLimiter
from mastrad.actors.lazy import LazyActor, LazyPool
from mastrad.actors.supervisor import Supervisor
from mastrad.core.context import current_owner
from mastrad.core.errors import MastradError, suggest
from mastrad.core.home import SETTINGS
from mastrad.core.problems import Location
from mastrad.tools.definition import SAFE_NAME, Tool, ToolOptions
from mastrad.tools.mcp.definition import Grant, ServerSettings, require_sdk

if TYPE_CHECKING:
    from mastrad.tools.mcp.connection import Connection

MAX_CALLS = 512  # at once, to one server

_PREFIX = "mcp:"  # of an actor's name
_CONTEXT = "\0context"  # a parameter name that no server's tool has


@attrs.define(eq=False)
class _Server(LazyActor):
    id: str
    settings: ServerSettings
    root: Path
    latest: dict[str, Connection]
    calls: FairLimiter = attrs.Factory(lambda: FairLimiter(MAX_CALLS))

    async def run(self, *, task_status: trio.TaskStatus[Connection]) -> None:
        def started() -> None:
            if not self.retired:
                self.latest[self.id] = connection
            task_status.started(connection)

        require_sdk()
        # In a thread, since the SDK takes about a second to import.
        module = await trio.to_thread.run_sync(importlib.import_module, f"{__package__}.connection")
        connection = module.Connection(self.id, self.settings, self.root)
        await connection.run(started)

    async def connection(self) -> Connection:
        # A restart may hang several times over, before the supervisor gives up.
        with trio.move_on_after(self.settings.start_timeout + self.settings.timeout):
            while True:
                connection: Connection = await self.child.wait_ready()
                if await connection.is_healthy():
                    return connection
                await trio.lowlevel.checkpoint()
        message = f"MCP server {self.id!r} is not ready, so the call was not made. Try later."
        raise MastradError("mcp_failed", message)


class Servers:
    def __init__(self, root: Path, supervisor: Supervisor) -> None:
        self._root, self._supervisor = root, supervisor
        self._pool = LazyPool[_Server](supervisor)
        self._settings: Mapping[str, ServerSettings] = {}
        # Each server's last connection, whose tools stay on offer while the server is down.
        self._latest: dict[str, Connection] = {}

    async def reload(self, settings: Mapping[str, ServerSettings]) -> None:
        """Stops the servers whose settings have changed, and starts the failed ones again."""
        for id in self._settings:
            if self._settings[id] != settings.get(id):
                self._latest.pop(id, None)
        self._settings = settings
        stale = [each for each in self._pool.live if each.settings != settings.get(each.id)]
        for server in stale:
            server.retire()
        failed = self._supervisor.clear_failed()  # other lazy actors start again at next use
        for id in settings:
            if _PREFIX + id in failed:
                self._pool.start(self._make(id))
        for server in stale:
            if server.stopping:  # one with calls under way stops after them
                await server.child.wait_ended()

    async def tools(self, grants: Mapping[str, Grant]) -> dict[str, Tool]:
        tools: dict[str, Tool] = {}
        for id, grant in grants.items():
            new = await self._granted(id, grant)
            for clash in new.keys() & tools.keys():
                message = f"two MCP servers give a tool named {clash!r}. Rename [mcp.{id}]."
                raise MastradError("invalid_config", message)
            tools |= new
        return tools

    async def _granted(self, id: str, grant: Grant) -> dict[str, Tool]:
        if not (connection := self._latest.get(id)):
            async with self._pool.use(_PREFIX + id, lambda: self._make(id)) as server:
                connection = await server.connection()
        names = [spec.name for spec, _ in connection.tools]
        chosen = _matching(id, names, True if grant.tools is None else grant.tools)
        gated = _matching(id, names, grant.require_approval)
        tools, location = {}, Location(Path(SETTINGS))
        for spec, schema in connection.tools:
            if spec.name in chosen:
                renamed = attrs.evolve(spec, name=safe_name(f"{id}_{spec.name}"))
                # The connection applies the timeout, since it must then check on the server.
                options = ToolOptions(require_approval=spec.name in gated, timeout=math.inf)
                call = functools.partial(self._call, id, spec.name)
                tools[renamed.name] = Tool(renamed, schema, call, options, (_CONTEXT,), location)
        return tools

    async def _call(self, id: str, tool: str, /, **arguments: Any) -> Any:
        context = arguments.pop(_CONTEXT)
        async with (
            self._pool.use(_PREFIX + id, lambda: self._make(id)) as server,
            server.calls.hold(current_owner.get()),
        ):
            return await (await server.connection()).call(tool, arguments, context.emit)

    def _make(self, id: str) -> _Server:
        if id not in self._settings:
            raise MastradError("mcp_failed", f"mastra.toml no longer has [mcp.{id}].")
        return _Server(_PREFIX + id, id, self._settings[id], self._root, self._latest)


def safe_name(name: str) -> str:
    """Returns `name` if every provider accepts it, and else a unique substitute."""
    if SAFE_NAME.fullmatch(name):
        return name
    plain = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_-]", "_", name)[:55]
    return f"{plain}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def _matching(server: str, names: Collection[str], rule: bool | Sequence[str]) -> set[str]:
    """Raises if a pattern matches nothing, since a typo could otherwise skip an approval."""
    if isinstance(rule, bool):
        return set(names if rule else ())
    matches = set()
    for pattern in rule:
        if not (found := fnmatch.filter(names, pattern)):
            message = f"MCP server {server!r} has no tool {pattern!r}, which the agent names."
            raise MastradError("invalid_config", f"{message} {suggest(pattern, names)[:2000]}")
        matches.update(found)
    return matches
