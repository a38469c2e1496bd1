"""The `editor.workspaces.*` methods, and the providers that they choose from."""

from typing import Any

import attrs

from mastrad.api.table import NoParams, method
from mastrad.core.convert import Invalid, JsonObject, converter, parse
from mastrad.core.errors import MastradError
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.project.stored import Faults, check_confined, storable
from mastrad.runtime import Runtime
from mastrad.workspace import config
from mastrad.workspace.catalog import check_id
from mastrad.workspace.definition import Scope, WorkspaceSpec
from mastrad.workspace.providers import Provider
from mastrad.workspace.service import Workspaces


@attrs.frozen
class WorkspaceId:
    id: str


@attrs.frozen(kw_only=True)
class CreateParams(WorkspaceSpec):
    id: str = attrs.Factory(new_run_id)


@attrs.frozen(kw_only=True)
class UpdateParams:
    id: str
    name: str | None = None
    description: str | None = None
    sandbox: JsonObject | None = attrs.field(default=None, repr=False)
    filesystem: JsonObject | None = attrs.field(default=None, repr=False)
    tools: JsonObject | None = None
    scope: Scope | None = None
    idle_timeout: float | None = None


@method("editor.providers")
async def providers(runtime: Runtime, params: NoParams, sink: Sink) -> dict[str, Any]:
    """The registered sandbox and filesystem providers, each with its config's JSON Schema."""
    catalog, fields = runtime.workspaces.catalog, attrs.fields_dict(Provider)
    return {
        table: [{key: getattr(p, key) for key in fields} for p in getattr(catalog, table).values()]
        for table in ("sandboxes", "filesystems")
    }


@method("editor.workspaces.create")
async def create(runtime: Runtime, params: CreateParams, sink: Sink) -> dict[str, Any]:
    """Checks a workspace and stores it. A secret must be given as `{"env": "NAME"}`."""
    service, faults = runtime.workspaces, Faults()
    with faults.at("id"):
        check_id(params.id)
    faults.raise_any()
    async with service.saving:
        if params.id in service.catalog.stored or await service.store.get(params.id):
            raise exists("workspace", params.id, "Update it, or choose another id.")
        return await _save(runtime, converter.unstructure(params))


@method("editor.workspaces.get")
async def get(runtime: Runtime, params: WorkspaceId, sink: Sink) -> dict[str, Any]:
    """A stored workspace, with its secrets masked."""
    return await _record(runtime.workspaces, params.id)


@method("editor.workspaces.list")
async def list_stored(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """The workspaces of mastra.toml, then those of the database."""
    service = runtime.workspaces
    ids = [*service.catalog.stored, *(saved.id for saved in await service.store.all())]
    return [await _record(service, id) for id in dict.fromkeys(ids)]


@method("editor.workspaces.update")
async def update(runtime: Runtime, params: UpdateParams, sink: Sink) -> dict[str, Any]:
    """Replaces the fields that are given; `{}` removes `sandbox` or `filesystem`."""
    service = runtime.workspaces
    changes = attrs.asdict(params, recurse=False, filter=lambda _, value: value is not None)
    changes |= {kind: None for kind in ("sandbox", "filesystem") if changes.get(kind) == {}}
    async with service.saving:
        return await _save(runtime, await _editable(service, params.id) | changes)


@method("editor.workspaces.delete")
async def delete(runtime: Runtime, params: WorkspaceId, sink: Sink) -> dict[str, Any]:
    """Forgets a workspace that no agent uses, and stops its sandboxes. Its files stay."""
    service = runtime.workspaces
    async with service.saving:
        await _editable(service, params.id)
        agents = runtime.directory.written.definitions.all_agents
        own = [each.path for each in agents if each.workspace and each.workspace.id == params.id]
        if users := [*own, *await _stored_users(runtime, params.id)]:
            raise in_use("workspace", params.id, users)
        record = await _record(service, params.id)
        await service.store.delete(params.id)
        service.pool.retire_stale(params.id, None)
    return record


async def _editable(service: Workspaces, id: str) -> dict[str, Any]:
    if id in service.catalog.stored:
        raise MastradError("read_only", f"workspace {id!r} is in mastra.toml. Change it there.")
    if not (saved := await service.store.get(id)):
        raise await service.not_found(id)
    return saved.body


async def _stored_users(runtime: Runtime, id: str) -> list[str]:
    """Lists the stored agents that use it, including those that are out of service."""
    saved = await runtime.store.agents.all()
    return [each.id for each in saved.values() if each.body.get("workspace") == {"ref": id}]


async def _save(runtime: Runtime, body: dict[str, Any]) -> dict[str, Any]:
    service, id = runtime.workspaces, body.pop("id")
    resolved = storable(service.catalog, id, body)
    if await _stored_users(runtime, id):
        check_confined(resolved)
    await service.store.save(id, converter.unstructure(resolved.spec))
    service.pool.retire_stale(id, resolved)
    return await _record(service, id)


async def _record(service: Workspaces, id: str) -> dict[str, Any]:
    facts: dict[str, Any] = {"id": id, "source": "mastra.toml"}
    if resolved := service.catalog.stored.get(id):
        spec = resolved.spec
    elif saved := await service.store.get(id):
        spec = parse(WorkspaceSpec, saved.body)
        facts |= {"source": "database", "created_at": saved.created_at}
        facts["updated_at"] = saved.updated_at
    else:
        raise await service.not_found(id)
    body = converter.unstructure(spec)
    for kind, source, provider in service.catalog.parts(spec):
        if provider:
            complete = config.with_defaults(provider, source.config)
            body[kind]["config"] = config.masked(provider, complete)
    return {**facts, **body}


def exists(kind: str, id: str, fix: str) -> MastradError:
    """Makes an error with the details of an invalid field, for a form to show beside the id."""
    taken = Invalid([(("id",), f"{kind} {id!r} exists", fix)])
    return MastradError(f"{kind}_exists", taken.message, taken.details)


def in_use(kind: str, id: str, users: list[str]) -> MastradError:
    message = f"{kind} {id!r} is used by {', '.join(users)}. Take it from them first."
    return MastradError(f"{kind}_in_use", message, {"agents": users})
