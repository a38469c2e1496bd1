"""Checked agents, as the loop runs them."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

import attrs

from mastrad.agent.definition import Agent, Function
from mastrad.core.messages import ToolSpec
from mastrad.core.options import RunOptions
from mastrad.core.results import RunResult
from mastrad.core.schema import Schema
from mastrad.memory.definition import MemorySpec
from mastrad.models.base import Model
from mastrad.models.catalog import Catalog
from mastrad.processors.definition import Hooks
from mastrad.skills.definition import Skillset
from mastrad.tools.definition import Tool
from mastrad.tools.mcp.definition import Grant
from mastrad.workspace.catalog import Binding

if TYPE_CHECKING:
    from mastrad.agent.job import Job
    from mastrad.scorers.checks import CheckedScorer

PROMPT = Schema(
    {
        "type": "object",
        "properties": {"prompt": {"type": "string", "description": "The whole task."}},
        "required": ["prompt"],
        "additionalProperties": False,
    }
)


WORKFLOW = "workflow:"  # starts a workflow's id


@attrs.frozen
class Body:
    """What a workflow has in place of a model. Its input is JSON that fits `arguments`."""

    arguments: Schema
    output: Schema
    perform: Callable[["Job"], Awaitable[RunResult]]


@attrs.frozen(eq=False, kw_only=True)
class AgentSpec:
    """An agent or a workflow. A function in a field stands for what it returns at each run."""

    definition: Agent
    id: str
    name: str
    description: str
    address: str
    catalog: Catalog
    model: tuple[str | Model, ...] | Function = ()
    instructions: str | Function = ""
    tools: Mapping[str, Tool] | Function = attrs.Factory(dict)
    skills: Skillset | Function | None = None
    mcp: Mapping[str, Grant] = attrs.Factory(dict)
    memory: MemorySpec | None = None
    workspace: Binding | None = None
    options: RunOptions = attrs.Factory(RunOptions)
    max_retries: int = 0
    hooks: Hooks = attrs.Factory(Hooks)
    scorers: tuple["CheckedScorer", ...] = ()
    workflows: tuple[str, ...] = ()
    body: Body | None = None
    children: dict[str, "AgentSpec | str"] = attrs.field(factory=dict, repr=False)
    """By key; a string is a top-level agent's id. Filled in last, since there may be cycles."""

    @property
    def path(self) -> str:
        """An agent's place in the project, such as `lead/researcher`."""
        return self.address.removeprefix("agent:")


AgentTree = tuple[AgentSpec, ...]
"""A top-level agent, and then its sub-agents at every depth. Or one workflow."""


@attrs.frozen
class Subagent:
    """A child, or a workflow, as its parent's model sees it."""

    key: str
    agent: AgentSpec

    @property
    def arguments(self) -> Schema:
        return self.agent.body.arguments if self.agent.body else PROMPT

    @property
    def spec(self) -> ToolSpec:
        name = workflow_tool_name(self.agent.name) if self.agent.body else tool_name(self.key)
        return ToolSpec(name, self.agent.description, self.arguments.schema)


@attrs.frozen(eq=False)
class Definitions:
    """One generation of a project's agents. A run keeps the one that it began with."""

    roots: Mapping[str, AgentSpec]
    all_agents: tuple[AgentSpec, ...]
    """The agents, at every depth."""
    workflows: Mapping[str, AgentSpec]
    """By id."""

    @property
    def actors(self) -> tuple[AgentSpec, ...]:
        return (*self.all_agents, *self.workflows.values())

    def root(self, id: str) -> AgentSpec | None:
        """What a run can begin with."""
        return self.roots.get(id) or self.workflows.get(id)

    def subagents(self, parent: AgentSpec) -> dict[str, Subagent]:
        """By tool name."""
        found = {
            tool_name(key): Subagent(key, self.roots[child] if isinstance(child, str) else child)
            for key, child in parent.children.items()
        }
        for key in parent.workflows:
            id = WORKFLOW + key
            found[workflow_tool_name(key)] = Subagent(id, self.workflows[id])
        return found


def tool_name(key: str) -> str:
    return f"agent-{key}"


def workflow_tool_name(key: str) -> str:
    return f"workflow-{key}"
