"""Which of the processes that share a database are alive.

Each holds a lock on a file of its own. The kernel drops the lock at any kind of death, and unlike a
pid it cannot pass to another process.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


class Owners:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.own = f"{os.getpid()}-{os.urandom(4).hex()}"
        """This process's name in the `owner` columns."""

    @contextlib.contextmanager
    def register(self) -> Iterator[None]:
        self._folder.mkdir(exist_ok=True)
        path = self._folder / self.own
        # Locked before it has its name, or another process could find it unlocked and remove it.
        with (hidden := self._folder / f".{self.own}").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            hidden.rename(path)
            try:
                yield
            finally:
                path.unlink(missing_ok=True)

    def is_alive(self, owner: str) -> bool:
        if owner == self.own:
            return True
        try:
            with (self._folder / owner).open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        (self._folder / owner).unlink(missing_ok=True)
        return False

    def others(self) -> list[str]:
        names = (path.name for path in self._folder.glob("[!.]*"))
        return [name for name in names if name != self.own and self.is_alive(name)]
