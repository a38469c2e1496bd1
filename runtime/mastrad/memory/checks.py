"""Checks an agent's memory."""

import attrs

from mastrad.agent.checks import check_usable
from mastrad.agent.definition import Agent
from mastrad.core.convert import Invalid, parse
from mastrad.core.problems import Problems
from mastrad.memory.definition import Memory, MemorySpec
from mastrad.models.catalog import Catalog


def check_memory(agent: Agent, catalog: Catalog, problems: Problems) -> MemorySpec | None:
    if not isinstance(agent.memory, Memory):
        message = f"`memory` is a {type(agent.memory).__name__}"
        problems.error(agent.place, message, fix="Write it as Memory(...).")
        return None
    given, place = attrs.asdict(agent.memory, recurse=False), agent.memory.place
    try:
        spec = parse(MemorySpec, {key: value for key, value in given.items() if key != "place"})
    except Invalid as invalid:
        invalid.report(lambda _: place, problems)
        return None
    if spec.embedder:
        with problems.collect():
            check_usable(spec.embedder, catalog, place, problems)
    return spec
