"""Everything that a runtime is built from, checked, and the user's lifespan."""

import contextlib
import functools
import logging
import traceback
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import attrs
import trio

from mastrad.agent.checks import Catalogs, make_tools
from mastrad.agent.definition import Agent, Function
from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import Invalid
from mastrad.core.errors import describe
from mastrad.core.home import Home
from mastrad.core.problems import ConfigError, Location, Problems, caller
from mastrad.definitions import AgentTree, Definitions
from mastrad.models.catalog import Catalog
from mastrad.project.link import check_tree, link_agents
from mastrad.project.settings import DaemonSettings, Settings, load_env, load_settings, locate
from mastrad.schedules.definition import ScheduleSpec
from mastrad.tools.definition import Tool
from mastrad.tools.invoke import needs_asyncio
from mastrad.workflow.definition import check_workflow
from mastrad.workspace.catalog import load_catalog
from mastrad.workspace.providers import MastraEditor

Lifespan = AbstractAsyncContextManager[Any] | Callable[[], AbstractAsyncContextManager[Any]]

log = logging.getLogger(__name__)

EXIT_TIMEOUT = 10.0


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
    """It is a placeholder until an error is fixed, so not even a stored agent may run on it."""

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
    """Checks what is registered in code. It is fit to run only if `problems` holds no error."""
    agents = registry.agents
    if not isinstance(agents, Mapping) or not all(isinstance(a, Agent) for a in agents.values()):
        fix = 'Write it as {"id": Agent(...)}.'
        problems.error(registry.location, "`agents` is not a mapping of id to agent", fix=fix)
        agents = {}
    models = Catalog.of(settings.providers, settings.models) if settings else _AnyModel({}, {})
    settings = settings or _UNREADABLE
    editor = registry.editor, registry.location, settings.editor
    find = functools.partial(locate, home)
    workspaces = load_catalog(home.root, *editor, settings.workspaces, find, problems)
    catalogs = Catalogs(models, workspaces, None if settings is _UNREADABLE else settings.mcp)
    trees = [check_tree(key, agent, catalogs, problems) for key, agent in agents.items()]
    coded = (*trees, *_workflows(registry, problems))
    return Base(
        home,
        settings,
        registry,
        catalogs,
        coded,
        make_tools(registry.tools, registry.location, problems),
    )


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


# While mastra.toml is broken it may say anything, so nothing is deleted.
_UNREADABLE = Settings(daemon=DaemonSettings(retention_days=0))


class _AnyModel(Catalog):
    """Accepts any model while mastra.toml is broken, so that not every agent gets an error."""

    def check(self, name: str) -> None:
        pass


class LifespanError(ConfigError):
    pass


@contextlib.asynccontextmanager
async def open_lifespan(registry: Registry) -> AsyncIterator[Any]:
    """Yields the lifespan's value. No error is thrown into it, so its clean-up always runs."""
    if not (lifespan := registry.lifespan):
        yield None
        return
    with trio.CancelScope() as exit_scope:  # opened first, since the lifespan may open a nursery
        try:
            manager = lifespan if isinstance(lifespan, AbstractAsyncContextManager) else lifespan()
            deps = await manager.__aenter__()
        except Exception as error:
            cause, fix = describe(error), "Correct it, or start what it connects to."
            if needs_asyncio(cause):
                fix = "It runs on trio. Open asyncio's things inside a tool with that backend."
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f.lineno for f in frames if f.filename == str(registry.location.file)]
            location = Location(registry.location.file, lines[-1]) if lines else registry.location
            raise LifespanError(location, f"the lifespan did not start: {cause}", fix=fix) from None
        try:
            yield deps
        finally:
            exit_scope.shield, exit_scope.deadline = True, trio.current_time() + EXIT_TIMEOUT
            try:
                await manager.__aexit__(None, None, None)
            except Exception as error:
                log.error("%s: the lifespan failed: %s", registry.location, describe(error))
