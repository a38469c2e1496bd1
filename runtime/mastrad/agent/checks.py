"""Checks one agent's definition, and turns it into a blueprint."""

import inspect
import re
from collections.abc import Collection, Mapping
from typing import Any

import attrs

from mastrad.agent.definition import Agent, Function, tools_by_key
from mastrad.agent.spec import WORKFLOW, AgentSpec
from mastrad.core.convert import Invalid, parse
from mastrad.core.options import RunOptions
from mastrad.core.problems import ConfigError, Location, Problems
from mastrad.models.base import Model
from mastrad.models.catalog import Catalog, UnknownModel
from mastrad.processors.checks import check_processors
from mastrad.tools.definition import Tool, location_of, make_tool
from mastrad.tools.mcp.definition import check_grants
from mastrad.workspace.catalog import WorkspaceCatalog, bind
from mastrad.workspace.definition import TOOL_NAMES

DEFAULTS = RunOptions(max_steps=25)


@attrs.frozen
class Catalogs:
    """What a definition may refer to by name."""

    models: Catalog
    workspaces: WorkspaceCatalog
    mcp: Collection[str] | None
    """`None` while mastra.toml is broken."""


@attrs.frozen
class _Plain:
    """The fields of an agent that are plain data."""

    id: str
    name: str | None
    description: str | None
    workflows: tuple[str, ...]
    default_options: RunOptions
    max_retries: int = attrs.field(validator=attrs.validators.ge(0))


def check_agent(
    agent: Agent, key: str, parent: AgentSpec | None, catalogs: Catalogs, problems: Problems
) -> AgentSpec:
    location, catalog = agent.location, catalogs.models
    plain = _check_plain(agent, key, problems)
    model = _model(agent, catalog, problems)
    instructions = _instructions(agent, problems)
    tools = _tools(agent, problems)
    for function in model, instructions, tools, agent.skills:
        if callable(function):
            _check_dynamic(function, location, problems)
    address = f"{parent.address}/{key}" if parent else f"agent:{plain.id}"
    workspace = bind(catalogs.workspaces, agent.workspace, agent.seeds, address, location, problems)
    skills: Any = agent.skills or None
    if skills and not callable(skills):
        from mastrad.skills.checks import check_skills

        skills = check_skills(skills, address, () if callable(tools) else tools, location, problems)
        if workspace and skills:
            workspace = attrs.evolve(workspace, bundles=skills.bundles)
    if workspace and not callable(tools):
        for name in tools.keys() & set(TOOL_NAMES):
            message = f"tool {name!r} hides the workspace's tool of that name"
            problems.warn(tools[name].location, message, fix="Rename it, unless you mean that.")
    hooks = check_processors(agent.input_processors, agent.output_processors, location, problems)
    for guard in hooks.judging:
        with problems.collect():
            check_judge(guard.model, agent, catalog, guard.location, problems)
    scorers: tuple[Any, ...] = ()
    if agent.scorers:
        from mastrad.scorers.checks import check_scorers

        scorers = check_scorers(agent, catalog, problems)
    mcp, memory = check_grants(agent.mcp, catalogs.mcp, location, problems), None
    if agent.memory is not None:
        from mastrad.memory.checks import check_memory

        memory = check_memory(agent, catalog, problems)
    return AgentSpec(
        definition=agent,
        id=plain.id,
        name=plain.name or key,
        description=(plain.description or "").strip(),
        address=address,
        catalog=catalog,
        model=model,
        instructions=instructions,
        tools=tools,
        skills=skills,
        mcp=mcp,
        memory=memory,
        workspace=workspace,
        options=DEFAULTS.overridden_by(plain.default_options),
        max_retries=plain.max_retries,
        workflows=plain.workflows,
        hooks=hooks,
        scorers=scorers,
    )


def check_models(model: object, catalog: Catalog, location: Location) -> tuple[str | Model, ...]:
    models = tuple(model) if isinstance(model, list | tuple) else (model,)
    fix = 'Give it one: config = agent_config(model="openai/gpt-5.6-sol").'
    if not model:
        raise ConfigError(location, "the agent has no model", fix=fix)
    for entry in models:
        if isinstance(entry, str):
            try:
                catalog.check(entry)
            except UnknownModel as error:
                raise ConfigError(location, error.fault, fix=error.fix) from None
        elif not isinstance(entry, Model):
            raise ConfigError(location, f"a model cannot be a {type(entry).__name__}", fix=fix)
    return models


def check_usable(
    model: object, catalog: Catalog, location: Location, problems: Problems
) -> tuple[str | Model, ...]:
    """`check_models`, with a warning for each that has no key."""
    models = check_models(model, catalog, location)
    for name in models:
        if isinstance(name, str) and (variables := catalog.missing_variables(name)):
            fix = f"Set {variables} in the environment or in .env."
            problems.warn(location, f"model {name!r} has no API key", fix=fix)
    return models


def check_judge(
    model: object, agent: Agent, catalog: Catalog, location: Location, problems: Problems
) -> tuple[str | Model, ...]:
    """The models of a scorer or a guard, which are by default the agent's."""
    if model:
        return check_usable(model, catalog, location, problems)
    if callable(agent.model) and not isinstance(agent.model, Model):
        message = "this would judge with the agent's model, which a function chooses"
        raise ConfigError(location, message, fix='Give it `model="provider/model"`.')
    return check_models(agent.model, catalog, agent.location)


def check_instructions(instructions: object, location: Location) -> str:
    if isinstance(instructions, str) and instructions.strip():
        return instructions
    if instructions is None or isinstance(instructions, str):
        fix = "Write them in instructions.md, in the agent's folder, or pass `instructions=`."
        raise ConfigError(location, "the agent has no instructions", fix=fix)
    message = f"the instructions are a {type(instructions).__name__}"
    raise ConfigError(location, message, fix="Make them a string, or a function that returns one.")


def check_tools(tools: object, location: Location) -> dict[Any, Any]:
    if (functions := tools_by_key(tools)) is None:
        message = "`tools` is neither a mapping nor a list of functions with different names"
        raise ConfigError(location, message, fix='Write it as {"key": function}.')
    return functions


def check_free(name: str, tools: Mapping[str, Tool]) -> None:
    if tool := tools.get(name):
        message = f"tool {name!r} collides with the sub-agent or workflow that has that name"
        raise ConfigError(tool.location, message, fix="Rename one of the two.")


def _check_plain(agent: Agent, key: str, problems: Problems) -> _Plain:
    given = {field.name: getattr(agent, field.name) for field in attrs.fields(_Plain)}
    try:
        plain = parse(_Plain, given | {"id": key if agent.id is None else agent.id})
    except Invalid as invalid:
        invalid.report(lambda _: agent.location, problems)
        return _Plain(str(key), None, str(agent.description or ""), (), RunOptions(), 0)
    if not re.fullmatch(r"[^/\x00-\x1f]+", plain.id) or plain.id.startswith(WORKFLOW):
        fix = f"Choose one that is not empty, holds no `/` and does not start with `{WORKFLOW}`."
        problems.error(agent.location, f"{plain.id!r} cannot be an id", fix=fix)
    return plain


def _model(
    agent: Agent, catalog: Catalog, problems: Problems
) -> tuple[str | Model, ...] | Function:
    if callable(agent.model) and not isinstance(agent.model, Model):
        return agent.model
    with problems.collect():
        return check_usable(agent.model, catalog, agent.location, problems)
    return ()


def _instructions(agent: Agent, problems: Problems) -> Any:
    if not callable(agent.instructions):
        with problems.collect():
            check_instructions(agent.instructions, agent.location)
    return agent.instructions


def _tools(agent: Agent, problems: Problems) -> dict[str, Tool] | Function:
    if callable(agent.tools):
        return agent.tools
    tools = {}
    with problems.collect():
        for name, function in check_tools(agent.tools, agent.location).items():
            with problems.collect():
                tools[name] = make_tool(name, function, agent.location, problems)
    return tools


def _check_dynamic(function: Function, owner: Location, problems: Problems) -> None:
    try:
        inspect.signature(function).bind("the context")
    except (TypeError, ValueError):
        message = "this function is called with the run's context, which it does not take"
        fix = "Give it one parameter: def f(ctx: RunContext)."
        problems.error(location_of(function, owner), message, fix=fix)
