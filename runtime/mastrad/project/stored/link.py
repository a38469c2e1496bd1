"""Adds the stored agents to a project's own. One that does not fit is left out."""

import collections
from collections.abc import Container, Mapping
from typing import Any

import attrs

from mastrad.agent.spec import AgentSpec
from mastrad.core.convert import Invalid
from mastrad.project.link import check_link
from mastrad.project.project import Joined, Project
from mastrad.project.stored.checks import Faults, check_stored
from mastrad.project.stored.tools import ToolCatalog

Bodies = Mapping[str, Mapping[str, Any]]


def join(written: Project, bodies: Bodies, before: Joined) -> Joined:
    if written.idle:
        unfit = Invalid(
            [((), "the project has errors", "Correct those that `mastrad status` lists.")]
        )
        return Joined(written, dict.fromkeys(bodies, unfit))
    own, catalogs, tools = written.definitions, written.base.catalogs, ToolCatalog(written)
    checked, faults = {}, {}
    for id, body in bodies.items():
        source = body, catalogs, [tools.offers.get(tool) for tool in body.get("tools", ())]
        old = before.checked.get(id)
        try:
            if id in own.roots:
                fault = f"the agent in {own.roots[id].location} has this id"
                raise Invalid([(("id",), fault, "Choose another.")])
            if old and old[0] == source:
                checked[id] = old
            else:
                checked[id] = source, check_stored(id, body, catalogs, tools)
        except Invalid as invalid:
            faults[id] = invalid

    stored = {id: spec for id, (_, spec) in checked.items()}
    roots = {**own.roots, **stored}
    parents = collections.defaultdict[str, list[str]](list)
    for id in stored:
        for child in stored[id].children:
            parents[child].append(id)
    unsure = list(stored)
    while unsure:
        id = unsure.pop()
        if id in stored and (broken := _broken_links(stored[id], roots, faults)):
            faults[id] = Invalid(broken)
            del stored[id], roots[id]
            unsure += parents[id]
    definitions = attrs.evolve(own, roots=roots, all_agents=(*own.all_agents, *stored.values()))
    return Joined(attrs.evolve(written, definitions=definitions), faults, checked)


def _broken_links(
    parent: AgentSpec, roots: Mapping[str, AgentSpec], left_out: Container[str]
) -> Faults:
    faults = Faults()
    for id in parent.children:
        with faults.at("agents"):
            if id not in roots and id in left_out:
                raise Invalid([((), f"sub-agent {id!r} is out of service", "Correct it first.")])
            check_link(parent, id, roots)
    return faults
