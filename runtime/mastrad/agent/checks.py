"""Checks one agent's definition, and turns it into an `AgentSpec`."""

import functools
import re
from collections.abc import Collection, Mapping
from typing import Any, cast

import attrs

from mastrad import scorers, skills
from mastrad.agent.definition import Agent, Function, tools_by_key
from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import Invalid, parse
from mastrad.core.options import RunOptions
from mastrad.core.problems import ConfigError, Location, Problems, signature_of
from mastrad.job.run import WORKFLOW
from mastrad.memory.definition import check_memory
from mastrad.models.base import Model
from mastrad.models.catalog import Catalog, check_models, check_usable
from mastrad.models.judge import Judge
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
    if not callable(instructions := cast(Any, agent.instructions)):
        with problems.collect():
            check_instructions(instructions, location)
    tools = agent.tools if callable(agent.tools) else make_tools(agent.tools, location, problems)
    for function in model, instructions, tools, agent.skills:
        if callable(function):
            _check_dynamic(function, location, problems)
    address = f"{parent.address}/{key}" if parent else f"agent:{plain.id}"
    workspace = bind(catalogs.workspaces, agent.workspace, agent.seeds, address, location, problems)
    skillset: Any = agent.skills or None
    if skillset and not callable(skillset):
        taken = () if callable(tools) else tools
        skillset = skills.check_skills(skillset, address, taken, location, problems)
        if workspace and skillset:
            workspace = attrs.evolve(workspace, bundles=skillset.bundles)
    if workspace and not callable(tools):
        for name in tools.keys() & set(TOOL_NAMES):
            message = f"tool {name!r} hides the workspace's tool of that name"
            problems.warn(tools[name].location, message, fix="Rename it, unless you mean that.")
    check_judge = functools.partial(_check_judge, agent, catalog, plain.max_retries, problems)
    processors = agent.input_processors, agent.output_processors
    hooks = check_processors(*processors, location, check_judge, problems)
    scoring: tuple[scorers.ScorerSpec, ...] = ()
    if agent.scorers:
        scoring = scorers.check_scorers(
            tools_by_key(agent.scorers), location, check_judge, problems
        )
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
        skills=skillset,
        mcp=check_grants(agent.mcp, catalogs.mcp, location, problems),
        memory=check_memory(agent.memory, location, catalog, problems),
        workspace=workspace,
        options=DEFAULTS.overridden_by(plain.default_options),
        max_retries=plain.max_retries,
        workflows=plain.workflows,
        hooks=hooks,
        scorers=scoring,
    )


def _check_judge(
    agent: Agent, catalog: Catalog, retries: int, problems: Problems, model: object, at: Location
) -> Judge:
    """Checks the models of a scorer or a guard, which are by default the agent's."""
    if model:
        return Judge(check_usable(model, catalog, at, problems), catalog, retries)
    if callable(agent.model) and not isinstance(agent.model, Model):
        message = "this would judge with the agent's model, which a function chooses"
        raise ConfigError(at, message, fix='Give it `model="provider/model"`.')
    return Judge(check_models(agent.model, catalog, agent.location), catalog, retries)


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


def make_tools(functions: object, location: Location, problems: Problems) -> dict[str, Tool]:
    tools = {}
    with problems.collect():
        for name, function in check_tools(functions, location).items():
            with problems.collect():
                tools[name] = make_tool(name, function, location, problems)
    return tools


def _check_dynamic(function: Function, owner: Location, problems: Problems) -> None:
    try:
        signature_of(function).bind("the context")
    except TypeError, ValueError:
        message = "this function is called with the run's context, which it does not take"
        fix = "Give it one parameter: def f(ctx: RunContext)."
        problems.error(location_of(function, owner), message, fix=fix)
