"""Checks how agents refer to one another, and links them into a project's definitions."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from mastrad.agent.checks import Catalogs, check_agent, check_free
from mastrad.agent.definition import Agent
from mastrad.agent.spec import AgentSpec
from mastrad.core.errors import suggest
from mastrad.core.problems import ConfigError, Problems
from mastrad.definitions import AgentTree, Definitions, RootSpec
from mastrad.job.delegation import tool_name
from mastrad.job.run import WORKFLOW, Hook
from mastrad.tools.definition import check_name
from mastrad.workflow.definition import WorkflowSpec


def check_tree(
    key: str, root: Agent, catalogs: Catalogs, problems: Problems
) -> tuple[AgentSpec, ...]:
    """Checks an agent and its sub-agents. `key` is its id, unless it has one of its own."""
    made = {root: check_agent(root, key, None, catalogs, problems)}
    unlinked = collections.deque(made.values())
    while unlinked:
        parent = unlinked.popleft()
        for key, child in _children(parent.definition, problems).items():
            if isinstance(child, Agent) and child not in made:
                made[child] = check_agent(child, key, parent, catalogs, problems)
                unlinked.append(made[child])
            parent.children[key] = child if isinstance(child, str) else made[child]
        _by_id([c for c in parent.children.values() if isinstance(c, AgentSpec)], problems)
    return tuple(made.values())


def link_agents(trees: Sequence[AgentTree], problems: Problems) -> Definitions:
    """Checks what no tree can by itself: that ids are unique, and references are good."""
    roots = _by_id([root for root, *_ in trees if isinstance(root, AgentSpec)], problems)
    workflows = _by_id([root for root, *_ in trees if isinstance(root, WorkflowSpec)], problems)
    all_agents = tuple(spec for spec in itertools.chain(*trees) if isinstance(spec, AgentSpec))
    for parent in all_agents:
        for key in parent.children:
            with problems.collect():
                check_link(parent, key, roots)
        for key in parent.workflows:
            with problems.collect():
                if WORKFLOW + key not in workflows:
                    fix = suggest(key, [each.name for each in workflows.values()])
                    raise ConfigError(parent.location, f"there is no workflow {key!r}", fix=fix)
                if not callable(parent.tools):
                    check_free(tool_name(WORKFLOW + key), parent.tools)
    return Definitions(roots, all_agents, workflows)


def check_link(parent: AgentSpec, key: str, roots: Mapping[str, AgentSpec]) -> None:
    """Checks that a sub-agent exists, is described, and makes a tool with a free name."""
    own = parent.children[key]
    if not (child := roots.get(own) if isinstance(own, str) else own):
        message = f"no top-level agent has the id {own!r}"
        raise ConfigError(parent.location, message, fix=suggest(str(own), roots))
    if not child.description:
        fix = "Give it a `description`: its parent reads it to decide when to delegate."
        raise ConfigError(child.location, f"sub-agent {key!r} has no description", fix=fix)
    check_name(f"agent-{key}", (child if child is own else parent).location)
    if not callable(parent.tools):
        check_free(tool_name(key), parent.tools)


def hooks_in_tree(definitions: Definitions) -> dict[AgentSpec, list[Hook]]:
    """Returns each agent's own hooks, and then those that it inherits, from the nearest first."""
    parents = collections.defaultdict[AgentSpec, list[AgentSpec]](list)
    for parent in definitions.all_agents:
        for child in parent.children.values():
            if isinstance(child, AgentSpec) and definitions.roots.get(child.id) is not child:
                parents[child].append(parent)
    hooks = {}
    for agent in definitions.all_agents:
        lineage = [agent]
        for each in lineage:
            lineage += [parent for parent in parents[each] if parent not in lineage]
        inherited = (hook for above in lineage[1:] for hook in above.hooks.for_children)
        hooks[agent] = [*agent.hooks.own, *inherited]
    return hooks


def _children(agent: Agent, problems: Problems) -> dict[str, Agent | str]:
    children = agent.agents
    if isinstance(children, Mapping) and all(
        isinstance(key, str) and isinstance(child, Agent | str) for key, child in children.items()
    ):
        return dict(children)
    fix = 'Write it as {"key": Agent(...)} or {"key": "the id of a top-level agent"}.'
    problems.error(agent.location, "`agents` is not a mapping of key to agent", fix=fix)
    return {}


def _by_id[Spec: RootSpec](specs: list[Spec], problems: Problems) -> dict[str, Spec]:
    found: dict[str, Spec] = {}
    for spec in specs:
        if (first := found.setdefault(spec.id, spec)) is not spec:
            is_agent = isinstance(first, AgentSpec)
            fix = "Give one of them another `id=`." if is_agent else "Rename one of them."
            message = f"the id {spec.id!r} is taken by the one in {first.location}"
            problems.error(spec.location, message, fix=fix)
    return found
