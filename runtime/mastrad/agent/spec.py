"""Checked agents, as the loop runs them."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from mastrad import scorers
from mastrad.agent.definition import Agent, Function
from mastrad.core.convert import Invalid
from mastrad.core.messages import Message, ToolSpec
from mastrad.core.options import RunOptions
from mastrad.core.problems import Location
from mastrad.core.schema import Schema
from mastrad.job.delegation import tool_name
from mastrad.job.run import WORKFLOW, Hooks, Runnable
from mastrad.memory.definition import MemorySpec
from mastrad.models.base import Model
from mastrad.models.catalog import Catalog
from mastrad.skills.definition import Skillset
from mastrad.tools.definition import Tool
from mastrad.tools.mcp.definition import Grant
from mastrad.workspace.catalog import Binding

_PROMPT = Schema(
    {
        "type": "object",
        "properties": {"prompt": {"type": "string", "description": "The whole task."}},
        "required": ["prompt"],
        "additionalProperties": False,
    }
)


@attrs.frozen
class Subagent:
    """A child, or a workflow, as its parent's model sees it."""

    key: str
    runnable: Runnable

    @property
    def spec(self) -> ToolSpec:
        return ToolSpec(tool_name(self.key), self.runnable.description, self.runnable.parameters)


@attrs.frozen(eq=False, kw_only=True)
class AgentSpec:
    """A `Runnable`. A function in a field stands for what it returns at each run."""

    definition: Agent
    id: str
    name: str
    description: str
    address: str
    catalog: Catalog
    model: tuple[str | Model, ...] | Function
    instructions: str | Function
    tools: Mapping[str, Tool] | Function
    skills: Skillset | Function | None
    mcp: Mapping[str, Grant]
    memory: MemorySpec | None
    workspace: Binding | None
    options: RunOptions
    max_retries: int
    hooks: Hooks
    scorers: "tuple[scorers.ScorerSpec, ...]"  # noqa: UP037  (or attrs would import it)
    workflows: tuple[str, ...]
    children: dict[str, AgentSpec | str] = attrs.field(factory=dict, repr=False)
    """By key; a string is a top-level agent's id. Filled in last, since there may be cycles."""

    @property
    def location(self) -> Location:
        return self.definition.location

    @property
    def path(self) -> str:
        """Its place in the project, such as `lead/researcher`."""
        return self.address.removeprefix("agent:")

    @property
    def parameters(self) -> dict[str, Any]:
        return _PROMPT.schema

    def prompt(self, arguments: Any) -> str:
        return str(_PROMPT.build(arguments)["prompt"])

    def messages(self, input: str | Sequence[Message]) -> Sequence[Message]:
        if not input:
            raise Invalid([(("input",), "input must not be empty", "")])
        return [Message(input)] if isinstance(input, str) else input

    def subagents(self, runnables: Mapping[str, Runnable]) -> dict[str, Subagent]:
        """Resolves its children and workflows among a project's `runnables`, by tool name."""
        named = {**self.children, **{WORKFLOW + key: WORKFLOW + key for key in self.workflows}}
        return {
            tool_name(key): Subagent(key, runnables[child] if isinstance(child, str) else child)
            for key, child in named.items()
        }
