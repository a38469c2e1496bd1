"""What an agent remembers: the thread's conversation, its own notes, and earlier threads."""

from typing import TYPE_CHECKING

from mastrad.core import lazy_exports

if TYPE_CHECKING:
    from mastrad.memory.history import ThreadHistory as ThreadHistory
    from mastrad.memory.history import load_history as load_history
    from mastrad.memory.working import remind as remind

__getattr__ = lazy_exports(
    __name__, {"ThreadHistory": "history", "load_history": "history", "remind": "working"}
)
