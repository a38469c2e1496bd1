"""An agent as a user writes it. Nothing is checked here, so that `check` can report everything."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from mastrad.core.context import RunContext
from mastrad.core.problems import Location, caller
from mastrad.memory.definition import Memory
from mastrad.models.base import ModelChoice
from mastrad.processors.definition import Processors
from mastrad.skills.definition import Skill
from mastrad.workspace.definition import Workspace, WorkspaceRef

type Dynamic[T] = T | Callable[[RunContext], T | Awaitable[T]]
Function = Callable[..., Any]


@attrs.frozen(eq=False)
class Agent:
    model: Dynamic[ModelChoice] | None = None
    """`provider/model`, an alias, or a list in which each is the fallback of the one before."""
    id: str | None = attrs.field(default=None, kw_only=True)
    name: str | None = attrs.field(default=None, kw_only=True)
    description: str | None = attrs.field(default=None, kw_only=True)
    instructions: Dynamic[str] | None = attrs.field(default=None, kw_only=True)
    tools: Dynamic[Mapping[str, Function] | Sequence[Function]] = attrs.field(
        factory=dict, kw_only=True
    )
    skills: Dynamic[Sequence[Skill]] = attrs.field(default=(), kw_only=True)
    mcp: Sequence[str] | Mapping[str, Mapping[str, Any]] = attrs.field(default=(), kw_only=True)
    """The MCP servers whose tools it has, by their names in mastra.toml."""
    memory: Memory | None = attrs.field(default=None, kw_only=True)
    workspace: Workspace | WorkspaceRef | None = attrs.field(default=None, kw_only=True)
    seeds: Path | None = attrs.field(default=None, kw_only=True)
    """The folder whose files a workspace starts with."""
    agents: Mapping[str, Agent | str] = attrs.field(factory=dict, kw_only=True)
    """Sub-agents by key. A string is the id of one of the project's top-level agents."""
    workflows: Sequence[str] = attrs.field(default=(), kw_only=True)
    """The keys of the project's workflows that the agent may run, as tools."""
    input_processors: Processors = attrs.field(default=(), kw_only=True)
    output_processors: Processors = attrs.field(default=(), kw_only=True)
    scorers: Mapping[str, Function] | Sequence[Function] = attrs.field(factory=dict, kw_only=True)
    default_options: Mapping[str, Any] = attrs.field(factory=dict, kw_only=True)
    max_retries: int = attrs.field(default=2, kw_only=True)
    location: Location = attrs.field(factory=caller, kw_only=True, repr=False)


agent_config = Agent
"""A `config.py` holds an agent that the files beside it complete."""


def tools_by_key(tools: object) -> dict[Any, Any] | None:
    """Keys a mapping, or a list of functions with different names. Else returns `None`."""
    if isinstance(tools, Mapping):
        return dict(tools)
    if isinstance(tools, list | tuple):
        named = {getattr(function, "__name__", None): function for function in tools}
        return named if len(named) == len(tools) else None
    return None
