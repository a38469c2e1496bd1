"""What an agent remembers: the thread's conversation, its own notes, and earlier threads."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.memory.history import ThreadHistory as ThreadHistory
    from mastrad.memory.history import load_history as load_history
    from mastrad.memory.working import find_notes as find_notes
    from mastrad.memory.working import remind as remind

_MODULES = dict.fromkeys(["ThreadHistory", "load_history"], "history")
__getattr__ = lazy_exports(__name__, _MODULES | dict.fromkeys(["find_notes", "remind"], "working"))
