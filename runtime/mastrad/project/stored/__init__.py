"""Agents and workspaces that are saved through the editor: their checks, and their linking."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.project.stored.link import join as join

__getattr__ = lazy_exports(__name__, {"join": "link"})
