"""Skills: instructions and files that a model loads when it needs them."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.skills.skillset import check_skills as check_skills
    from mastrad.skills.skillset import offer_skills as offer_skills

__getattr__ = lazy_exports(__name__, {"check_skills": "skillset", "offer_skills": "skillset"})
