"""The `editor.agents.*` methods, and the tools that they choose from."""

import re
from collections.abc import Mapping
from typing import Any

import attrs
import trio

from mastrad.api.stored_workspaces import exists, in_use
from mastrad.api.table import NoParams, method
from mastrad.core.convert import Invalid, JsonObject, converter, false_or, pack, text_or, unpack
from mastrad.core.errors import MastradError, suggest
from mastrad.core.events import Sink
from mastrad.core.ids import new_run_id
from mastrad.project.stored import Faults, ToolCatalog, check_confined, join
from mastrad.runs.signals import cancel_suspended
from mastrad.runtime import Runtime
from mastrad.store.editor import SavedAgent
from mastrad.store.paging import ALL, Page

MAX_SIZE = 2**20
PAGE = 100
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,57}")  # with "agent-" before it, a tool's name
_VERSION = attrs.validators.and_(attrs.validators.ge(1), attrs.validators.le(ALL))

text_or(tuple[str, ...])
false_or(str, tuple[str, ...], JsonObject)


@attrs.frozen
class AgentId:
    id: str


@attrs.frozen(kw_only=True)
class UpdateParams:
    """Null leaves a field as it is, and `false` removes it."""

    id: str
    model: str | tuple[str, ...] | None = None
    instructions: str | None = None
    name: str | bool | None = None
    description: str | bool | None = None
    tools: tuple[str, ...] | bool | None = None
    agents: tuple[str, ...] | bool | None = None
    memory: JsonObject | bool | None = None
    workspace: JsonObject | bool | None = attrs.field(default=None, repr=False)
    default_options: JsonObject | bool | None = None


@attrs.frozen(kw_only=True)
class CreateParams(UpdateParams):
    id: str = attrs.Factory(new_run_id)


@attrs.frozen
class VersionsParams:
    id: str
    before: int | None = attrs.field(default=None, validator=attrs.validators.optional(_VERSION))


@attrs.frozen
class RestoreParams:
    id: str
    version: int = attrs.field(validator=_VERSION)


_FIELDS = [name for name in attrs.fields_dict(UpdateParams) if name != "id"]


@method("editor.tools")
async def tools(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, str]]:
    """The tools that a stored agent can be given."""
    choices = ToolCatalog(runtime.directory.written).choices()
    return [{"id": id, "description": offer.description} for id, offer in choices.items()]


@method("editor.agents.create")
async def create(runtime: Runtime, params: CreateParams, sink: Sink) -> dict[str, Any]:
    """Checks an agent, stores it and starts it. It needs `model` and `instructions`."""
    if not _ID.fullmatch(params.id):
        fix = "Use up to 58 ASCII letters, digits, `_` and `-`."
        raise Invalid([(("id",), f"{params.id[:100]!r} cannot be an agent's id", fix)])
    async with runtime.workspaces.saving:
        saved = await runtime.directory.refresh()
        if params.id in saved or params.id in runtime.directory.written.definitions.roots:
            raise exists("agent", params.id, "Choose another id.")
        return await _save(runtime, saved, params.id, _changed(runtime, {}, params))


@method("editor.agents.get")
async def get(runtime: Runtime, params: AgentId, sink: Sink) -> dict[str, Any]:
    """A stored agent. Its `error` says why it is out of service, if it is."""
    return _records(runtime, _find(runtime, await runtime.directory.refresh(), params.id))[0]


@method("editor.agents.list")
async def list_stored(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """The stored agents, by id."""
    return _records(runtime, *(await runtime.directory.refresh()).values())


@method("editor.agents.update")
async def update(runtime: Runtime, params: UpdateParams, sink: Sink) -> dict[str, Any]:
    """Saves a new version, with the fields that are given replaced; `false` removes one."""
    async with runtime.workspaces.saving:
        saved = await runtime.directory.refresh()
        body = _changed(runtime, _find(runtime, saved, params.id).body, params)
        return await _save(runtime, saved, params.id, body)


@method("editor.agents.versions")
async def versions(runtime: Runtime, params: VersionsParams, sink: Sink) -> list[dict[str, Any]]:
    """Up to 100 versions, newest first. `before` is a `version`."""
    _find(runtime, await runtime.directory.refresh(), params.id)
    page = Page(PAGE, [params.before] if params.before else [])
    found = await runtime.store.agents.versions(params.id, page)
    tools = ToolCatalog(runtime.directory.written)
    return [_record(each, tools) for each in found]


@method("editor.agents.restore")
async def restore(runtime: Runtime, params: RestoreParams, sink: Sink) -> dict[str, Any]:
    """Saves an earlier version again, as the newest."""
    async with runtime.workspaces.saving:
        saved = await runtime.directory.refresh()
        if params.version > (newest := _find(runtime, saved, params.id).version):
            message = f"agent {params.id!r} has versions 1 to {newest}. Choose one of those."
            raise MastradError("version_not_found", message)
        [old] = await runtime.store.agents.versions(params.id, Page(1, [params.version + 1]))
        return await _save(runtime, saved, params.id, old.body)


@method("editor.agents.delete")
async def delete(runtime: Runtime, params: AgentId, sink: Sink) -> dict[str, Any]:
    """Forgets an agent. Running runs finish, waiting ones are cancelled, and threads stay."""
    id = params.id
    async with runtime.workspaces.saving:
        saved = await runtime.directory.refresh()
        [record] = _records(runtime, _find(runtime, saved, id))
        in_service = id not in runtime.directory.written.definitions.roots
        if in_service and (parents := _parents(saved, id)):
            raise in_use("agent", id, parents)
        with trio.CancelScope(shield=True):
            await runtime.store.agents.delete(id)
            await runtime.directory.swap()
            if in_service:
                await cancel_suspended(runtime.runs, id)
    return record


def _parents(saved: Mapping[str, SavedAgent], id: str) -> list[str]:
    return [key for key, each in saved.items() if key != id and id in each.body.get("agents", ())]


def _find(runtime: Runtime, saved: Mapping[str, SavedAgent], id: str) -> SavedAgent:
    if id in saved:
        return saved[id]
    if agent := runtime.directory.written.definitions.roots.get(id):
        message = f"agent {id!r} is defined in {agent.location}. Change it there."
        raise MastradError("read_only", message)
    message = f"there is no stored agent {id[:100]!r}. {suggest(id, saved)}"
    raise MastradError("agent_not_found", message)


def _changed(runtime: Runtime, body: Mapping[str, Any], params: UpdateParams) -> dict[str, Any]:
    given = {key: value for key in _FIELDS if (value := getattr(params, key)) is not None}
    if isinstance(params.tools, tuple):
        given["tools"] = tuple(map(ToolCatalog(runtime.directory.written).lengthen, params.tools))
    changed = {**body, **converter.unstructure(given)}
    return {key: value for key, value in changed.items() if value is not False}


async def _save(
    runtime: Runtime, saved: Mapping[str, SavedAgent], id: str, body: dict[str, Any]
) -> dict[str, Any]:
    if len(packed := pack(body)) > MAX_SIZE:
        raise Invalid([((), f"an agent may take up {MAX_SIZE:,} bytes", "Shorten it.")])
    bodies = {each.id: each.body for each in saved.values()}
    bodies[id] = unpack(packed)  # as it will be read back
    broken = join(runtime.directory.written, bodies, runtime.directory.joined).faults
    faults = Faults(broken[id].faults if id in broken else ())
    if isinstance(ref := body.get("workspace", {}).get("ref"), str):
        faults += await _faults_of_ref(runtime, ref)
    if (parents := _parents(saved, id)) and not body.get("description", "").strip():
        fix = f"It is a sub-agent of {', '.join(parents)}, whose model reads it."
        faults.append((("description",), "this agent needs a description", fix))
    faults.raise_any()
    with trio.CancelScope(shield=True):  # a client that leaves must not leave half a save
        await runtime.store.agents.save(id, body)
        await runtime.directory.swap()
    return _records(runtime, *await runtime.store.agents.versions(id, Page(1)))[0]


async def _faults_of_ref(runtime: Runtime, ref: str) -> Faults:
    service = runtime.workspaces
    try:
        resolved = await service.stored(ref)
        if ref not in service.catalog.stored:
            check_confined(resolved)
    except MastradError as error:
        return Faults([(("workspace", "ref"), error.message.removesuffix("."), "")])
    return Faults()


def _records(runtime: Runtime, *agents: SavedAgent) -> list[dict[str, Any]]:
    tools, faults = ToolCatalog(runtime.directory.written), runtime.directory.joined.faults
    errors = {id: fault.message for id, fault in faults.items()}
    return [_record(each, tools) | {"error": errors.get(each.id)} for each in agents]


def _record(saved: SavedAgent, tools: ToolCatalog) -> dict[str, Any]:
    fields: dict[str, Any] = dict.fromkeys(_FIELDS) | {"agents": []} | saved.body
    fields["tools"] = [tools.shorten(id) for id in saved.body.get("tools", ())]
    times = {"created_at": saved.created_at, "updated_at": saved.updated_at}
    return {"id": saved.id, "version": saved.version, **times, **fields}
