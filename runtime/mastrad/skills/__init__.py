"""Skills: instructions and files that a model loads when it needs them."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.skills.checks import check_skills as check_skills
    from mastrad.skills.tools import offer_skills as offer_skills

__getattr__ = lazy_exports(__name__, {"check_skills": "checks", "offer_skills": "tools"})
