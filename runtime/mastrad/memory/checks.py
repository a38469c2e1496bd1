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
        problems.error(agent.location, message, fix="Write it as Memory(...).")
        return None
    given, location = attrs.asdict(agent.memory, recurse=False), agent.memory.location
    try:
        spec = parse(MemorySpec, {key: value for key, value in given.items() if key != "location"})
    except Invalid as invalid:
        invalid.report(lambda _: location, problems)
        return None
    if spec.embedder:
        with problems.collect():
            check_usable(spec.embedder, catalog, location, problems)
    return spec
