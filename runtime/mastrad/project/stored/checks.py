"""Checks a stored agent as `check` would a folder, and says which field each fault is in."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from mastrad.agent.checks import Catalogs, check_instructions
from mastrad.agent.definition import Agent
from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import Fault, Invalid, converter, parse
from mastrad.core.options import RunOptions
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.memory.definition import Memory, MemorySpec
from mastrad.models.checks import check_models
from mastrad.project.link import check_tree
from mastrad.project.stored.tools import ToolCatalog
from mastrad.project.stored.workspaces import check_confined, storable
from mastrad.workspace.definition import Workspace, WorkspaceRef

_FIELDS = attrs.fields_dict(Agent)  # a later version may have stored others
_LOCATION = Location(Path("the editor"))


@attrs.frozen
class _Ref:
    ref: str


class Faults(list[Fault]):
    @contextlib.contextmanager
    def at(self, *path: str) -> Iterator[None]:
        """Notes what the block objects to as a fault of that field, and goes on after it."""
        try:
            yield
        except Invalid as invalid:
            self.extend(((*path, *keys), fault, fix) for keys, fault, fix in invalid.faults)
        except ConfigError as error:
            self.append((path, error.problem.message, error.problem.fix))

    def raise_any(self) -> None:
        if self:
            raise Invalid(self)


def check_stored(
    id: str, body: Mapping[str, Any], catalogs: Catalogs, catalog: ToolCatalog
) -> AgentSpec:
    """Checks all but the links to sub-agents. Raises `Invalid`."""
    faults, fields = Faults(), {key: body[key] for key in body.keys() & _FIELDS}
    for key in "model", "instructions":
        if not body.get(key):
            faults.append(((key,), f"the agent has no {key}", "Fill it in."))
    with faults.at("model"):
        if body.get("model"):
            check_models(body["model"], catalogs.models, _LOCATION)
    with faults.at("instructions"):
        if body.get("instructions"):
            check_instructions(body["instructions"], _LOCATION)
    with faults.at("default_options"):
        parse(RunOptions, body.get("default_options", {}))
    with faults.at("memory"):
        if "memory" in body:
            fields["memory"] = _memory(body["memory"], catalogs)
    with faults.at("workspace"):
        if "workspace" in body:
            fields["workspace"] = _workspace(id, body["workspace"], catalogs)
    fields["tools"] = tools = dict[str, object]()
    for tool_id in body.get("tools", ()):
        with faults.at("tools"):
            offer = catalog.find(tool_id)
            if tools.setdefault(offer.name, offer.function) != offer.function:
                raise Invalid([((), f"two tools are named {offer.name!r}", "Choose one.")])
    fields["agents"] = {child: child for child in body.get("agents", ())}
    faults.raise_any()

    [spec] = check_tree(id, Agent(**fields, location=_LOCATION), catalogs, problems := Problems())
    if problems.errors:
        raise Invalid([((), error.message, error.fix) for error in problems.errors])
    return spec


def _memory(given: Mapping[str, Any], catalogs: Catalogs) -> Memory:
    defaults = {key: getattr(Memory(), key) for key in attrs.fields_dict(MemorySpec)}
    spec, faults = parse(MemorySpec, {**defaults, **given}), Faults()
    with faults.at("embedder"):
        if spec.embedder:
            check_models(spec.embedder, catalogs.models, _LOCATION)
    faults.raise_any()
    return Memory(**given)


def _workspace(id: str, given: Mapping[str, Any], catalogs: Catalogs) -> Workspace | WorkspaceRef:
    if "ref" in given:
        return WorkspaceRef(parse(_Ref, given).ref)  # with nothing beside it to loosen its rules
    check_confined(resolved := storable(catalogs.workspaces, id, given))
    return Workspace(**converter.unstructure(resolved.spec))
