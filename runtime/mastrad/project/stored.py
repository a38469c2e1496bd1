"""Checks the agents and workspaces that are saved through the editor, and links the agents in."""

import collections
import contextlib
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from mastrad.agent.checks import Catalogs, check_instructions
from mastrad.agent.definition import Agent, tools_by_key
from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import Fault, Invalid, converter, parse
from mastrad.core.errors import suggest
from mastrad.core.options import RunOptions
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.job.run import Hook, Hooks
from mastrad.memory.definition import Memory, MemorySpec
from mastrad.models.catalog import check_models
from mastrad.processors.checks import TOOL_HOOKS, for_one_tool
from mastrad.project.link import check_link, check_tree, hooks_in_tree
from mastrad.project.project import Joined, Project
from mastrad.workspace import config
from mastrad.workspace.catalog import (
    FSSPEC_FILESYSTEM,
    LOCAL_FILESYSTEM,
    LOCAL_SANDBOX,
    ResolvedWorkspace,
    WorkspaceCatalog,
)
from mastrad.workspace.definition import Workspace, WorkspaceRef, WorkspaceSpec

_ISOLATED = ("auto", "bwrap", "landlock")

_FIELDS = attrs.fields_dict(Agent)  # a later version may have stored others
_LOCATION = Location(Path("the editor"))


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


@attrs.frozen
class Offer:
    name: str
    function: object
    description: str
    guards: tuple[Hook, ...] = ()
    """The tool hooks of every agent that has this function under this name."""


class ToolCatalog:
    """A tool's full id is `<agent>/<name>`, or its name if `Mastra(tools=...)` has it.

    A name will do while it means one function. Full ids are what is saved, so that another tool
    of that name, which may need no approval, never takes its place.
    """

    def __init__(self, project: Project) -> None:
        own = project.base.tools.items()
        self.offers = {id: Offer(id, tool.function, tool.spec.description) for id, tool in own}
        guards = collections.defaultdict[str, list[tuple[object, Hook]]](list)
        for agent, hooks in hooks_in_tree(project.definitions).items():
            if not callable(agent.tools):  # a function may be keeping them from some users
                functions = tools_by_key(agent.definition.tools) or {}
                for name in filter(functions.__contains__, agent.tools):
                    offer = Offer(name, functions[name], agent.tools[name].spec.description)
                    self.offers[f"{agent.path}/{name}"] = offer
                    guards[name] += [(offer.function, h) for h in hooks if h.kind in TOOL_HOOKS]
        self._by_name = collections.defaultdict[str, list[str]](list)
        for id, offer in self.offers.items():
            self._by_name[offer.name].append(id)
            found = (hook for function, hook in guards[offer.name] if function == offer.function)
            self.offers[id] = attrs.evolve(offer, guards=tuple(dict.fromkeys(found)))

    def choices(self) -> dict[str, Offer]:
        """Lists the tools, each under its shortest id."""
        return dict(sorted({self.shorten(id): each for id, each in self.offers.items()}.items()))

    def shorten(self, id: str) -> str:
        if not (offer := self.offers.get(id)):
            return id
        return offer.name if self.offers.get(self._full_id(offer.name) or "") == offer else id

    def lengthen(self, id: str) -> str:
        return self._full_id(id) or id

    def find(self, id: str) -> Offer:
        """Finds a tool by its full id. Raises `Invalid`."""
        if offer := self.offers.get(id):
            return offer
        if ids := self._by_name.get(id):
            fault = f"{id!r} does not say which tool is meant"
            raise Invalid([((), fault, f"Choose from: {', '.join(ids)}.")])
        raise Invalid([((), f"the project has no tool {id[:100]!r}", suggest(id, self.choices()))])

    def _full_id(self, name: str) -> str | None:
        if name in self.offers:
            return name
        ids = self._by_name.get(name, ())
        return ids[0] if ids and all(self.offers[id] == self.offers[ids[0]] for id in ids) else None


def storable(catalog: WorkspaceCatalog, id: str, body: object) -> ResolvedWorkspace:
    """Checks a workspace that is to be stored. Raises `Invalid`, also for a literal secret."""
    resolved, faults = catalog.resolve(id, parse(WorkspaceSpec, body)), Faults()
    fix = 'Put it in the environment, and write {"env": "NAME"} here.'
    for kind, source, provider in catalog.parts(resolved.spec):
        for keys in config.literal_secrets(provider, source.config) if provider else ():
            faults.append(((kind, "config", *keys), "a secret is never stored", fix))
    faults.raise_any()
    return resolved


def check_confined(resolved: ResolvedWorkspace) -> None:
    """Raises `Invalid` if it could reach files that the project guards with rules of its own."""
    sandbox, files, faults = resolved.spec.sandbox, resolved.spec.filesystem, Faults()
    fix = "Write the workspace in mastra.toml, and refer to it."
    local = sandbox.config if sandbox and resolved.sandbox == LOCAL_SANDBOX else {}
    if local.get("isolation", "auto") not in _ISOLATED:
        fault = "only the project can give a stored agent a shell with no isolation"
        faults.append((("sandbox", "config", "isolation"), fault, fix))
    for provider, key in (LOCAL_FILESYSTEM, "base_path"), (FSSPEC_FILESYSTEM, "url"):
        if files and resolved.filesystem == provider and key in files.config:
            fault = "only the project can give a stored agent files that are not its own"
            faults.append((("filesystem", "config", key), fault, fix))
    faults.raise_any()


@attrs.frozen
class _Ref:
    ref: str


def check_stored(
    id: str, body: Mapping[str, Any], catalogs: Catalogs, catalog: ToolCatalog
) -> AgentSpec:
    """Checks an agent as `check` would a folder, but for its sub-agents. Raises `Invalid`."""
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
    offers: dict[str, Offer] = {}
    for tool_id in body.get("tools", ()):
        with faults.at("tools"):
            offer = catalog.find(tool_id)
            if offers.setdefault(offer.name, offer).function != offer.function:
                raise Invalid([((), f"two tools are named {offer.name!r}", "Choose one.")])
    fields["tools"] = {name: offer.function for name, offer in offers.items()}
    fields["agents"] = {child: child for child in body.get("agents", ())}
    faults.raise_any()

    [spec] = check_tree(id, Agent(**fields, location=_LOCATION), catalogs, problems := Problems())
    if problems.errors:
        raise Invalid([((), error.message, error.fix) for error in problems.errors])
    guards = (for_one_tool(hook, name) for name, offer in offers.items() for hook in offer.guards)
    return attrs.evolve(spec, hooks=Hooks(tuple(guards)))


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


def join(written: Project, bodies: Mapping[str, Mapping[str, Any]], before: Joined) -> Joined:
    """Adds the stored agents to a project's own. One that does not fit is left out."""
    if written.idle:
        unfit = (), "the project has errors", "Correct those that `mastrad status` lists."
        return Joined(written, dict.fromkeys(bodies, Invalid([unfit])))
    own, catalogs, tools = written.definitions, written.base.catalogs, ToolCatalog(written)
    checked, faults = {}, {}
    for id, body in bodies.items():
        source = body, catalogs, [tools.offers.get(tool) for tool in body.get("tools", ())]
        old = before.checked.get(id)
        try:
            if id in own.roots:
                fault = f"the agent in {own.roots[id].location} has this id"
                raise Invalid([(("id",), fault, "Choose another.")])
            unchanged = old if old and old[0] == source else None
            checked[id] = unchanged or (source, check_stored(id, body, catalogs, tools))
        except Invalid as invalid:
            faults[id] = invalid

    stored = {id: spec for id, (_, spec) in checked.items()}
    roots = {**own.roots, **stored}
    parents = collections.defaultdict[str, list[str]](list)
    for id in stored:
        for child in stored[id].children:
            parents[child].append(id)
    unsure = list(stored)
    while unsure:
        id = unsure.pop()
        if id in stored and (broken := _broken_links(stored[id], roots, faults)):
            faults[id] = Invalid(broken)
            del stored[id], roots[id]
            unsure += parents[id]
    definitions = attrs.evolve(own, roots=roots, all_agents=(*own.all_agents, *stored.values()))
    return Joined(attrs.evolve(written, definitions=definitions), faults, checked)


def _broken_links(
    parent: AgentSpec, roots: Mapping[str, AgentSpec], left_out: Container[str]
) -> Faults:
    faults = Faults()
    for id in parent.children:
        with faults.at("agents"):
            if id not in roots and id in left_out:
                raise Invalid([((), f"sub-agent {id!r} is out of service", "Correct it first.")])
            check_link(parent, id, roots)
    return faults
