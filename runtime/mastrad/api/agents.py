"""The `agents.*` methods."""

from typing import Any

import attrs

from mastrad.agent.spec import AgentSpec
from mastrad.api.params import StartParams
from mastrad.api.table import NoParams, method
from mastrad.core.errors import no_memory
from mastrad.core.events import Sink
from mastrad.core.messages import Message
from mastrad.core.options import RunOptions, short_name
from mastrad.core.results import RunResult
from mastrad.definitions import Definitions
from mastrad.runtime import Runtime


@attrs.frozen
class AgentParams:
    agent: str


@attrs.frozen
class RunParams(StartParams):
    agent: str
    input: str | tuple[Message, ...]
    thread: str | None = attrs.field(default=None, validator=short_name)
    options: RunOptions | None = None
    temporary_workspace: bool = False


@method("agents.list")
async def list_agents(runtime: Runtime, params: NoParams, sink: Sink) -> list[dict[str, Any]]:
    """Every top-level agent."""
    await runtime.directory.refresh()
    definitions = runtime.project.definitions
    return [_describe(agent, definitions) for agent in definitions.roots.values()]


@method("agents.get")
async def get_agent(runtime: Runtime, params: AgentParams, sink: Sink) -> dict[str, Any]:
    """One agent, by id. A sub-agent goes by its path, such as `lead/researcher`."""
    return _describe(await runtime.directory.agent_at(params.agent), runtime.project.definitions)


@method("agents.run")
async def run_agent(runtime: Runtime, params: RunParams, sink: Sink) -> RunResult:
    """Runs an agent to its result. A `run_id` that exists joins or returns that run."""
    agent = await runtime.directory.agent(params.agent)
    if params.thread and not agent.memory:
        raise no_memory(agent.id)
    more = {key: getattr(params, key) for key in ("thread", "options", "temporary_workspace")}
    return await params.start(runtime.runs, agent.id, agent.messages(params.input), sink, **more)


def _describe(agent: AgentSpec, definitions: Definitions) -> dict[str, Any]:
    """Describes an agent, leaving out what a function decides at each run."""
    models = [] if callable(agent.model) else [getattr(m, "name", m) for m in agent.model]
    tools = {} if callable(agent.tools) else agent.tools
    children = agent.subagents(definitions.runnables).values()
    skills = agent.skills.by_name if agent.skills and not callable(agent.skills) else {}
    return {
        "id": agent.id,
        "name": agent.name,
        "description": agent.description,
        "model": models[0] if len(models) == 1 else models or None,
        "instructions": None if callable(agent.instructions) else agent.instructions,
        "tools": list(tools),
        "skills": list(skills),
        "memory": agent.memory is not None,
        "workspace": agent.workspace is not None,
        "scorers": [scorer.key for scorer in agent.scorers],
        "subagents": list(agent.children),
        "workflows": list(agent.workflows),
        "descriptions": {
            "tools": {name: tool.spec.description for name, tool in tools.items()},
            "skills": {name: skill.description for name, skill in skills.items()},
            "subagents": {
                c.key: c.runnable.description for c in children if c.key in agent.children
            },
        },
    }
