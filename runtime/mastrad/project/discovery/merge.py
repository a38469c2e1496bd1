"""Merges `config.py` and the files beside it into one agent, by precedence. It does no I/O."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from mastrad.agent.definition import Agent, tools_by_key
from mastrad.core.problems import Location, Problem
from mastrad.skills.definition import skills_by_name


@attrs.frozen
class Source:
    value: Any
    file: Path


@attrs.frozen
class Siblings:
    instructions_py: Source | None = None
    instructions_md: Source | None = None
    tools: Mapping[str, Source] = attrs.Factory(dict)
    skills: Mapping[str, Source] = attrs.Factory(dict)
    memory: Source | None = None
    workspace: Source | None = None
    seeds: Path | None = None
    input_processors: Sequence[Source] = ()
    output_processors: Sequence[Source] = ()
    subagents: Mapping[str, Source] = attrs.Factory(dict)
    scorers: Mapping[str, Source] = attrs.Factory(dict)


def merge(config: Agent, files: Siblings) -> tuple[Agent, list[Problem]]:
    """Returns the whole agent, and a warning for each source that another one hides."""
    warnings: list[Problem] = []

    def own(value: object) -> Source | None:
        return None if value is None else Source(value, config.location.file)

    def first(what: str, *ranked: Source | None) -> Any:
        present = [source for source in ranked if source]
        for hidden in present[1:]:
            message = f"{Location(present[0].file)} hides {what} in this file"
            fix = "Keep one of the two."
            warnings.append(Problem("warning", Location(hidden.file), message, fix))
        return present[0].value if present else None

    def union(what: str, given: object, found: Mapping[str, Source]) -> Any:
        if callable(given):
            return first(f"the {what}", own(given), *found.values())
        if (keyed := tools_by_key(given)) is None:
            return given  # of the wrong kind, which the check that follows will say
        return {
            key: first(f"the {what} {key!r}", own(keyed.get(key)), found.get(key))
            for key in {**keyed, **found}
        }

    def joined(given: Any, found: Sequence[Source]) -> Any:
        values = [each.value for each in found]
        return [*given, *values] if isinstance(given, list | tuple) else given

    def skills(given: Any) -> Any:
        if callable(given):
            return union("skill", given, files.skills)
        named = skills_by_name(given)
        return given if named is None else list(union("skill", named, files.skills).values())

    prompt, prompt_files = own(config.instructions), (files.instructions_py, files.instructions_md)
    ranked = (prompt, *prompt_files) if callable(config.instructions) else (*prompt_files, prompt)
    agent = attrs.evolve(
        config,
        instructions=first("the instructions", *ranked),
        tools=union("tool", config.tools, files.tools),
        skills=skills(config.skills),
        memory=first("the memory", own(config.memory), files.memory),
        workspace=first("the workspace", own(config.workspace), files.workspace),
        input_processors=joined(config.input_processors, files.input_processors),
        output_processors=joined(config.output_processors, files.output_processors),
        seeds=config.seeds or files.seeds,
        agents=union("sub-agent", config.agents, files.subagents),
        scorers=union("scorer", config.scorers, files.scorers),
    )
    return agent, warnings
