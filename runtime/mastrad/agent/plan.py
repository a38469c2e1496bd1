"""Settles, once for each job, what its requests hold: prompt, models, tools and memory."""

import functools
from collections.abc import Sequence
from typing import Any

import attrs

from mastrad import memory, skills
from mastrad.agent import checks
from mastrad.agent.calls import Toolbox
from mastrad.agent.definition import Function
from mastrad.agent.spec import AgentSpec
from mastrad.core.errors import MastradError, suggest
from mastrad.core.messages import Message
from mastrad.core.problems import Location, Problems
from mastrad.job.job import Job
from mastrad.job.progress import project
from mastrad.models.base import Model, ModelRequest
from mastrad.models.catalog import check_models
from mastrad.skills.definition import Skillset
from mastrad.store.store import Store
from mastrad.tools.definition import Tool, location_of, make_tool
from mastrad.tools.invoke import UserCodeError, invoke
from mastrad.tools.mcp.tools import Servers
from mastrad.workspace.service import Workspaces

_FREE_CHOICES = (None, "auto", "none")


@attrs.frozen
class Services:
    """Where an agent's memory, workspace and MCP tools come from."""

    store: Store
    workspaces: Workspaces
    mcp: Servers


@attrs.frozen
class Plan:
    system: str
    models: Sequence[Model]
    max_retries: int
    tools: Toolbox
    history: "memory.ThreadHistory | None"  # noqa: UP037  (attrs would evaluate it, and import it)
    reminders: Sequence[Message]

    def request(self, job: Job) -> ModelRequest:
        options = job.options
        if job.progress.steps > 1 and options.tool_choice not in _FREE_CHOICES:
            options = attrs.evolve(options, tool_choice=None)  # or the model could never answer
        specs = [tool.spec for tool in self.tools.values()]
        earlier = self.history.messages() if self.history else []
        messages = project([*earlier, *self.reminders, *job.progress.messages])
        return ModelRequest(self.system, messages, specs, options)


async def make_plan(services: Services, agent: AgentSpec, job: Job) -> Plan:
    run, location = job.run, agent.location
    subagents = agent.subagents(run.runnables)
    if agent.workspace:
        job.workspace = await services.workspaces.open(
            agent.workspace,
            resource=run.resource,
            thread=run.thread,
            run_id=run.id,
            temporary=run.temporary_workspace,
            operator=run.operator_workspace,
        )
        if job.workspace.temporary:
            run.temporary_files.add(agent.workspace.id)
    system, names, tools = agent.instructions, agent.model, agent.tools
    if callable(system):
        system = checks.check_instructions(await _resolve(job, system, location), location)
    if callable(names):
        names = check_models(await _resolve(job, names, location), agent.catalog, location)
    if callable(tools):
        functions = checks.check_tools(await _resolve(job, tools, location), location)
        tools = {name: _tool(name, function, location) for name, function in functions.items()}
        for name in subagents:
            checks.check_free(name, tools)
    tools = {**(job.workspace.tools if job.workspace else {}), **tools}
    if agent.mcp:
        tools = await services.mcp.tools(agent.mcp) | tools
    if agent.skills and (skillset := await _skills(agent, job)):
        system, skill_tools = skills.offer_skills(job, skillset, system)
        tools |= skill_tools
    models = [run.models.get(name, agent.catalog) for name in names]
    history, reminders = None, list[Message]()
    if agent.memory:
        if run.thread and not job.parent:
            preamble = [system, *(tool.spec for tool in tools.values())]
            history = await memory.load_history(
                services.store.threads, job, agent.memory, models, agent.max_retries, preamble
            )
        reminders, memory_tools = await memory.remind(
            services.store.memory, job, agent.memory, agent.catalog, history
        )
        tools = memory_tools | tools
    active = _active(job, {**tools, **subagents})
    return Plan(system, models, agent.max_retries, active, history, reminders)


async def _resolve(job: Job, function: Function, owner: Location) -> Any:
    """Calls a function that stands for one of the agent's fields."""
    try:
        return await invoke(functools.partial(function, job.context()), job.threads)
    except UserCodeError as error:
        raise UserCodeError(f"{location_of(function, owner)}: {error.message}") from error


async def _skills(agent: AgentSpec, job: Job) -> Skillset | None:
    if not callable(agent.skills):
        return agent.skills
    location, taken = agent.location, () if callable(agent.tools) else agent.tools
    given, problems = await _resolve(job, agent.skills, location), Problems()
    skillset = skills.check_skills(given, agent.address, taken, location, problems)
    problems.raise_errors()
    return skillset


def _tool(name: str, function: Any, location: Location) -> Tool:
    # Only a module's own functions are kept: a closure may hold the run's context.
    lasting = getattr(function, "__closure__", True) is None
    return (_lasting_tool if lasting else _new_tool)(name, function, location)


def _new_tool(name: str, function: Any, location: Location) -> Tool:
    return make_tool(name, function, location, Problems())


_lasting_tool = functools.lru_cache(1024)(_new_tool)


def _active(job: Job, tools: Toolbox) -> Toolbox:
    active, choice = job.options.active_tools, job.options.tool_choice
    if active is not None:
        for name in active:
            _check_known("active_tools", name, tools)
        tools = {name: tool for name, tool in tools.items() if name in active}
    if choice and choice not in (*_FREE_CHOICES, "required"):
        _check_known("tool_choice", choice, tools)
    return tools


def _check_known(option: str, name: str, tools: Toolbox) -> None:
    if name not in tools:
        message = f"{option}: the agent has no tool {name!r}. {suggest(name, tools)}"
        raise MastradError("invalid_options", message)
