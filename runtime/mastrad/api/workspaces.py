"""The `workspaces.*` methods."""

from typing import TYPE_CHECKING, Any

import attrs

from mastrad.api.table import NoParams, method
from mastrad.core.convert import Invalid, converter
from mastrad.core.errors import MastradError
from mastrad.core.events import Sink
from mastrad.runtime import Runtime
from mastrad.store.paging import Page
from mastrad.workspace.catalog import Binding
from mastrad.workspace.providers import DEFAULT_TIMEOUT, CommandResult, Entry

if TYPE_CHECKING:
    from mastrad.workspace.handle import WorkspaceHandle


@attrs.frozen(kw_only=True)
class Where:
    agent: str | None = None
    workspace: str | None = None
    resource: str | None = None
    thread: str | None = None
    run_id: str | None = None


@attrs.frozen(kw_only=True)
class ExecParams(Where):
    command: str
    timeout: float = DEFAULT_TIMEOUT
    cwd: str | None = None


@attrs.frozen(kw_only=True)
class PathParams(Where):
    path: str = "."


@attrs.frozen(kw_only=True)
class WriteParams(Where):
    path: str
    content: str | None = None
    data: bytes | None = None


@method("workspaces.list")
async def list_workspaces(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """Each workspace, with the agents that use it and its count of live sandboxes."""
    service = runtime.workspaces
    ids = [*service.catalog.stored, *(saved.id for saved in await service.store.all())]
    users: dict[str, list[str]] = {id: [] for id in ids}
    for agent in runtime.project.definitions.all_agents:
        if agent.workspace:
            users.setdefault(agent.workspace.id, []).append(agent.path)
    return [{"id": id, "agents": each, "live": service.pool.live(id)} for id, each in users.items()]


@method("workspaces.exec")
async def execute(runtime: Runtime, params: ExecParams, sink: Sink) -> CommandResult:
    """Runs a shell command in the workspace of `agent` (or "agent/child"), or in a stored one."""
    workspace = await _open(runtime, params)
    return await workspace.execute(params.command, timeout=params.timeout, cwd=params.cwd)


@method("workspaces.read_file")
async def read_file(runtime: Runtime, params: PathParams, sink: Sink) -> dict[str, Any]:
    """A file: as `content` if it is UTF-8 text, and otherwise as `data`."""
    data = await (await _open(runtime, params)).read(params.path)
    try:
        return {"content": data.decode()}
    except UnicodeDecodeError:
        return {"data": data}


@method("workspaces.write_file")
async def write_file(runtime: Runtime, params: WriteParams, sink: Sink) -> Entry:
    """Replaces a file at once, with the text `content` or the bytes `data`."""
    if (params.content is None) == (params.data is None):
        raise Invalid([((), "a file needs `content` or `data`", "Give exactly one.")])
    workspace = await _open(runtime, params)
    await workspace.write(params.path, params.content or params.data or b"")
    return await workspace.stat(params.path)


@method("workspaces.list_files")
async def list_files(runtime: Runtime, params: PathParams, sink: Sink) -> list[dict[str, Any]]:
    """What is in one folder."""
    workspace = await _open(runtime, params)
    async with workspace.share.reading:
        entries = await workspace.list(params.path)
        return await workspace.share.collect(map(converter.unstructure, entries))


async def _open(runtime: Runtime, where: Where) -> WorkspaceHandle:
    if (where.agent is None) == (where.workspace is None):
        raise Invalid([((), "name an `agent` or a `workspace`", "Give exactly one.")])
    binding: Binding | None = Binding(where.workspace or "")
    if where.agent is not None:
        binding = (await runtime.directory.agent_at(where.agent)).workspace
    if not binding:
        fix = "Give it a workspace.py or a workspace/ folder."
        raise MastradError("no_workspace", f"agent {where.agent!r} has no workspace. {fix}")
    resource = where.resource
    if resource is None and where.thread is not None:  # a thread's files are its resource's
        threads = await runtime.store.threads.page(Page(), hidden=True, thread=where.thread)
        resource = threads[0].resource if threads else None
    return await runtime.workspaces.open(
        binding, resource=resource, thread=where.thread, run_id=where.run_id, by_client=True
    )
