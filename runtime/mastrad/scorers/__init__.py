"""Scores that an agent's answers are given, after the fact."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.scorers.run import ScorerSpec as ScorerSpec
    from mastrad.scorers.run import check_scorers as check_scorers
    from mastrad.scorers.service import Scoring as Scoring

__getattr__ = lazy_exports(
    __name__, {"ScorerSpec": "run", "check_scorers": "run", "Scoring": "service"}
)
