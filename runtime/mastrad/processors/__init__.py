"""Hooks on what goes to a model and on what comes from it, and the built-in processors."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.processors.guard import Guard as Guard
    from mastrad.processors.guard import LimitInput as LimitInput
    from mastrad.processors.redact import Redact as Redact

_MODULES = {"Guard": "guard", "LimitInput": "guard", "Redact": "redact"}
__all__ = list(_MODULES)
__getattr__ = lazy_exports(__name__, _MODULES)
