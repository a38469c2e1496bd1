"""Checks how agents stand to one another, and links their blueprints into a roster."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from mastrad.agent.checks import Catalogs, check_agent, check_free
from mastrad.agent.definition import Agent
from mastrad.agent.spec import (
    WORKFLOW,
    AgentSpec,
    AgentTree,
    Definitions,
    tool_name,
    workflow_tool_name,
)
from mastrad.core.errors import suggest
from mastrad.core.problems import ConfigError, Problems
from mastrad.tools.definition import check_name


def check_tree(key: str, root: Agent, catalogs: Catalogs, problems: Problems) -> AgentTree:
    """`key` is the agent's id, unless it has one of its own."""
    made = {root: check_agent(root, key, None, catalogs, problems)}
    unlinked = collections.deque(made.values())
    while unlinked:
        parent = unlinked.popleft()
        for key, child in _children(parent.definition, problems).items():
            if isinstance(child, Agent) and child not in made:
                made[child] = check_agent(child, key, parent, catalogs, problems)
                unlinked.append(made[child])
            parent.children[key] = child if isinstance(child, str) else made[child]
            with problems.collect():
                _check_link(parent, key)
        _by_id([c for c in parent.children.values() if isinstance(c, AgentSpec)], problems)
    return tuple(made.values())


def link_agents(trees: Sequence[AgentTree], problems: Problems) -> Definitions:
    """Checks what no family can by itself: that ids are unique, and references are good."""
    roots = _by_id([tree[0] for tree in trees if not tree[0].body], problems)
    workflows = _by_id([tree[0] for tree in trees if tree[0].body], problems)
    all_agents = tuple(agent for agent in itertools.chain(*trees) if not agent.body)
    for parent in all_agents:
        location = parent.definition.location
        for key in parent.workflows:
            with problems.collect():
                if WORKFLOW + key not in workflows:
                    fix = suggest(key, [each.name for each in workflows.values()])
                    message = f"there is no workflow {key!r}"
                    raise ConfigError(location, message, fix=fix)
                if not callable(parent.tools):
                    check_free(workflow_tool_name(key), parent.tools)
        for key, child in parent.children.items():
            if isinstance(child, str):
                with problems.collect():
                    if child not in roots:
                        message = f"no top-level agent has the id {child!r}"
                        raise ConfigError(location, message, fix=suggest(child, roots))
                    _check_described(key, roots[child])
    return Definitions(roots, all_agents, workflows)


def _children(agent: Agent, problems: Problems) -> dict[str, Agent | str]:
    children = agent.agents
    if isinstance(children, Mapping) and all(
        isinstance(key, str) and isinstance(child, Agent | str) for key, child in children.items()
    ):
        return dict(children)
    fix = 'Write it as {"key": Agent(...)} or {"key": "the id of a top-level agent"}.'
    problems.error(agent.location, "`agents` is not a mapping of key to agent", fix=fix)
    return {}


def _check_link(parent: AgentSpec, key: str) -> None:
    location = parent.definition.location
    if isinstance(child := parent.children[key], AgentSpec):
        location = child.definition.location
        _check_described(key, child)
    check_name(tool_name(key), location)
    if not callable(parent.tools):
        check_free(tool_name(key), parent.tools)


def _check_described(key: str, child: AgentSpec) -> None:
    if not child.description:
        fix = "Add `description=`: its parent reads it to decide when to delegate."
        raise ConfigError(
            child.definition.location, f"sub-agent {key!r} has no description", fix=fix
        )


def _by_id(specs: list[AgentSpec], problems: Problems) -> dict[str, AgentSpec]:
    found: dict[str, AgentSpec] = {}
    for spec in specs:
        if (first := found.setdefault(spec.id, spec)) is not spec:
            message = f"the id {spec.id!r} is taken by the one in {first.definition.location}"
            fix = "Rename one of them." if first.body else "Give one of them another `id=`."
            problems.error(spec.definition.location, message, fix=fix)
    return found
