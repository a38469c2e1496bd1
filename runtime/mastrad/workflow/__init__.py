"""Workflows: plain async functions whose steps are journaled. Start reading at `steps.py`."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.workflow.context import run_workflow as run_workflow

__getattr__ = lazy_exports(__name__, {"run_workflow": "context"})
