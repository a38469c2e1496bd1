"""One generation of a project's checked agents and workflows."""

import functools
from collections.abc import Mapping

import attrs

from mastrad.agent.spec import AgentSpec
from mastrad.workflow.definition import WorkflowSpec

RootSpec = AgentSpec | WorkflowSpec
"""What a run can begin with."""
AgentTree = tuple[RootSpec, ...]
"""A top-level agent, and then its sub-agents at every depth. Or one workflow."""


@attrs.frozen(eq=False, slots=False)
class Definitions:
    """A run keeps the generation that it began with."""

    roots: Mapping[str, AgentSpec]
    all_agents: tuple[AgentSpec, ...]
    """The agents, at every depth."""
    workflows: Mapping[str, WorkflowSpec]
    """By id."""

    @property
    def actors(self) -> tuple[RootSpec, ...]:
        return (*self.all_agents, *self.workflows.values())

    @functools.cached_property
    def runnables(self) -> Mapping[str, RootSpec]:
        return {**self.roots, **self.workflows}
