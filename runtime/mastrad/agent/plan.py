"""Settles, once for each job, what its requests hold: prompt, models, tools and memory."""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from mastrad.agent import checks
from mastrad.agent.definition import Function
from mastrad.agent.history import project
from mastrad.agent.job import Job
from mastrad.agent.spec import Subagent
from mastrad.core.errors import MastradError, suggest
from mastrad.core.messages import Message
from mastrad.core.problems import Location, Problems
from mastrad.core.secrets import redact
from mastrad.models.base import Model, ModelRequest
from mastrad.tools.definition import Tool, location_of, make_tool
from mastrad.tools.invoke import UserCodeError, invoke

if TYPE_CHECKING:
    from mastrad.memory.history import ThreadHistory

Toolbox = Mapping[str, Tool | Subagent]

_FREE_CHOICES = (None, "auto", "none")


@attrs.frozen
class Plan:
    system: str
    models: Sequence[Model]
    tools: Toolbox
    past: "ThreadHistory | None"
    reminders: Sequence[Message]

    def request(self, job: Job) -> ModelRequest:
        options = job.options
        if job.progress.steps > 1 and options.tool_choice not in _FREE_CHOICES:
            options = attrs.evolve(options, tool_choice=None)  # or the model could never answer
        specs = [tool.spec for tool in self.tools.values()]
        earlier = self.past.messages() if self.past else []
        messages = project([*earlier, *self.reminders, *job.progress.messages])
        return ModelRequest(self.system, messages, specs, options)


async def make_plan(job: Job) -> Plan:
    agent, models, location = job.agent, job.run.host.models, job.agent.definition.location
    subagents = job.run.definitions.subagents(agent)
    if agent.workspace:
        job.workspace = await job.run.host.workspaces.open(
            agent.workspace,
            resource=job.run.resource,
            thread=job.run.thread,
            run_id=job.run.id,
            temporary=job.run.temporary_workspace,
        )
    system, names, tools = agent.instructions, agent.model, agent.tools
    if callable(system):
        system = checks.check_instructions(await _ask(job, system), location)
    if callable(names):
        names = checks.check_models(await _ask(job, names), agent.catalog, location)
    if callable(tools):
        functions = checks.check_tools(await _ask(job, tools), location)
        tools = {name: _tool(name, function, location) for name, function in functions.items()}
        for name in subagents:
            checks.check_free(name, tools)
    tools = {**(job.workspace.tools if job.workspace else {}), **tools}
    if agent.mcp:
        tools = await job.run.host.mcp.tools(agent.mcp) | tools
    if agent.skills:
        from mastrad.skills.tools import offer_skills

        system, skill_tools = await offer_skills(job, system, _ask)
        tools |= skill_tools
    chosen = [models.get(name, agent.catalog) for name in names]
    past, reminders = None, list[Message]()
    if agent.memory:
        from mastrad.memory.history import load_history
        from mastrad.memory.reminders import remind

        if job.run.thread and not job.parent:
            past = await load_history(
                job, agent.memory, chosen, [system, *(t.spec for t in tools.values())]
            )
        reminders, own_tools = await remind(job, agent.memory, past)
        tools = own_tools | tools
    return Plan(system, chosen, _active(job, {**tools, **subagents}), past, reminders)


async def _ask(job: Job, function: Function) -> Any:
    try:
        return await invoke(functools.partial(function, job.context()), job.threads)
    except UserCodeError as error:
        cause = redact(error.message, job.run.context)
        raise UserCodeError(
            f"{location_of(function, job.agent.definition.location)}: {cause}"
        ) from None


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
