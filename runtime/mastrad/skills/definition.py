"""Skills as a user writes them, and as they are once checked."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from mastrad.core.problems import Location, caller

if TYPE_CHECKING:  # a project with no skills never imports it
    from mastrad.workspace.bundles import Bundle, Bundles

LOAD, READ = "skill", "skill_read"  # the tools
MANIFEST = "skill.md"  # in any letter case
LEFT_OUT = re.compile(r"[.#].*|__pycache__|node_modules|.*(~|\.(env|pyc|swp|tmp))", re.IGNORECASE)


@attrs.frozen
class Skill:
    name: str
    description: str
    """What the skill does, and when to use it. Until it is loaded, the model knows no more."""
    instructions: str
    references: Mapping[str, str] = attrs.field(factory=dict, kw_only=True)
    """Texts by file name, which the model finds under `references/`."""
    folder: str | Path | None = attrs.field(default=None, kw_only=True)
    """Where its other files are. A relative path starts at the file that makes the skill."""
    location: Location = attrs.field(factory=caller, kw_only=True, repr=False)


@attrs.frozen
class SkillSpec:
    name: str
    description: str
    instructions: str
    bundle: Bundle | None
    """`None` if it has no files beyond its instructions."""


@attrs.frozen
class Skillset:
    by_name: Mapping[str, SkillSpec]
    listing: str
    """For the system prompt."""
    bundles: Bundles


def skills_by_name(skills: object) -> dict[Any, Skill] | None:
    """Keys a list of skills with different names. Else returns `None`."""
    if not isinstance(skills, list | tuple):
        return None
    named = {s.name: s for s in skills if isinstance(s, Skill) and isinstance(s.name, str)}
    return named if len(named) == len(skills) else None
