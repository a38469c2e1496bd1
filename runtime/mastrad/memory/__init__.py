"""What an agent remembers: the thread's conversation, its own notes, and earlier threads."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.memory.history import ThreadHistory as ThreadHistory
    from mastrad.memory.history import load_history as load_history
    from mastrad.memory.refusals import ask as ask
    from mastrad.memory.reminders import remind as remind
    from mastrad.memory.working import find_notes as find_notes

_MODULES = {"ask": "refusals", "remind": "reminders", "find_notes": "working"}
__getattr__ = lazy_exports(
    __name__, _MODULES | dict.fromkeys(["ThreadHistory", "load_history"], "history")
)
