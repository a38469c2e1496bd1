"""Everything that a runtime is built from, checked."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs

from mastrad.agent.checks import Catalogs, check_tools
from mastrad.agent.definition import Agent, Function
from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import Invalid
from mastrad.core.home import Home
from mastrad.core.problems import Location, Problems, caller
from mastrad.definitions import AgentTree, Definitions
from mastrad.models.catalog import Catalog
from mastrad.project.env import load_env
from mastrad.project.link import check_tree, link_agents
from mastrad.project.settings import DaemonSettings, Settings, load_settings, locator
from mastrad.schedules.definition import ScheduleSpec
from mastrad.tools.definition import Tool, make_tool
from mastrad.workflow.definition import check_workflow
from mastrad.workspace.catalog import load_catalog
from mastrad.workspace.providers import MastraEditor

Lifespan = AbstractAsyncContextManager[Any] | Callable[[], AbstractAsyncContextManager[Any]]


@attrs.frozen(kw_only=True, eq=False)
class Registry:
    """What is registered in code."""

    agents: Mapping[str, Agent] = attrs.Factory(dict)
    workflows: Mapping[str, Callable[..., Any]] = attrs.Factory(dict)
    tools: Mapping[str, Function] | Sequence[Function] = ()
    """For stored agents to choose from, beside the tools of the project's agents."""
    editor: MastraEditor | None = None
    lifespan: Lifespan | None = None
    """An async context manager, or a function that makes one. Its value is `RunContext.deps`."""
    location: Location = attrs.field(factory=caller, repr=False)


@attrs.frozen(eq=False)
class Base:
    """What all of a project's agents share."""

    home: Home
    settings: Settings
    registry: Registry
    catalogs: Catalogs
    coded: tuple[AgentTree, ...]
    tools: Mapping[str, Tool]


@attrs.frozen
class Project:
    base: Base
    definitions: Definitions
    schedules: Mapping[str, ScheduleSpec] = attrs.Factory(dict)
    idle: bool = False
    """It only stands in until an error is fixed, so not even a stored agent may run on it."""

    @property
    def home(self) -> Home:
        return self.base.home

    @property
    def settings(self) -> Settings:
        return self.base.settings


@attrs.frozen
class Joined:
    """A project with its stored agents."""

    project: Project
    faults: Mapping[str, Invalid] = attrs.Factory(dict)
    """The reason for each stored agent that is out of service."""
    checked: Mapping[str, tuple[object, AgentSpec]] = attrs.Factory(dict)
    """Each agent with what it was made from, so that one that has not changed is kept."""


def make_base(
    home: Home, settings: Settings | None, registry: Registry, problems: Problems
) -> Base:
    """The result is fit to run only if `problems` holds no error."""
    agents = registry.agents
    if not isinstance(agents, Mapping) or not all(isinstance(a, Agent) for a in agents.values()):
        fix = 'Write it as {"id": Agent(...)}.'
        problems.error(registry.location, "`agents` is not a mapping of id to agent", fix=fix)
        agents = {}
    models = settings.catalog() if settings else _Unknown({}, {})
    settings = settings or _UNREADABLE
    editor = registry.editor, registry.location, settings.editor
    workspaces = load_catalog(home.root, *editor, settings.workspaces, locator(home), problems)
    catalogs = Catalogs(models, workspaces, None if settings is _UNREADABLE else settings.mcp)
    trees = [check_tree(key, agent, catalogs, problems) for key, agent in agents.items()]
    coded = (*trees, *_workflows(registry, problems))
    return Base(home, settings, registry, catalogs, coded, _tools(registry, problems))


def _workflows(registry: Registry, problems: Problems) -> tuple[AgentTree, ...]:
    if not isinstance(registry.workflows, Mapping):
        fix = 'Write it as {"key": function}.'
        problems.error(registry.location, "`workflows` is not a mapping", fix=fix)
        return ()
    found: list[AgentTree] = []
    for key, function in registry.workflows.items():
        with problems.collect():
            found.append((check_workflow(key, function, registry.location),))
    return tuple(found)


def from_code(home: Home, registry: Registry, problems: Problems) -> Project:
    """Makes a project of its settings and what is registered in code, discovering nothing."""
    load_env(home, problems)
    base = make_base(home, load_settings(home, problems), registry, problems)
    return Project(base, link_agents(base.coded, problems))


def _tools(registry: Registry, problems: Problems) -> dict[str, Tool]:
    tools = {}
    with problems.collect():
        for name, function in check_tools(registry.tools, registry.location).items():
            with problems.collect():
                tools[name] = make_tool(name, function, registry.location, problems)
    return tools


# While mastra.toml is broken it may say anything, so nothing is deleted.
_UNREADABLE = Settings(daemon=DaemonSettings(retention_days=0))


class _Unknown(Catalog):
    """Stands in while mastra.toml is broken, so that its fault is not blamed on every agent."""

    def check(self, name: str) -> None:
        pass
