"""Where a project keeps its things."""

import json
import os
from pathlib import Path
from typing import Self

import attrs

from mastrad.core.errors import MastradError

SETTINGS = "mastra.toml"
STATE = ".mastra"
STATE_VARIABLE = "MASTRAD_STATE_DIR"
StrPath = str | os.PathLike[str]


@attrs.frozen
class Home:
    root: Path
    state: Path = attrs.field()

    @state.default
    def _usual_state(self) -> Path:
        return Path(os.environ.get(STATE_VARIABLE) or self.root / STATE).resolve()

    @classmethod
    def nearest(cls, folder: StrPath | None = None) -> Self | None:
        """Finds the project that holds `folder`, which defaults to the working directory."""
        start = Path(folder or ".").resolve()
        if not start.is_dir():
            raise MastradError("no_project", f"{start} is not a folder. Check the path.")
        roots = (root for root in (start, *start.parents) if (root / SETTINGS).is_file())
        return next(map(cls, roots), None)

    @classmethod
    def find(cls, folder: StrPath | None = None) -> Self:
        if home := cls.nearest(folder):
            return home
        raise MastradError(
            "no_project",
            f"there is no {SETTINGS} in {Path(folder or '.').resolve()} or above it. "
            "Run `mastrad init` to start a project, or name one with -C.",
        )

    @property
    def lock(self) -> Path:
        return self.state / "daemon.lock"

    def make_state(self) -> Path:
        if self.state.is_file():
            raise MastradError("store_unavailable", f"{self.state} is a file. Name a state folder.")
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that the user named and filled with other things is not ours to close.
        if self.state.name == STATE or not any(self.state.iterdir()):
            self.state.chmod(0o700)
        return self.state

    def daemon(self) -> DaemonRecord | None:
        """Reads what the last daemon wrote in the lock file. It may have died since."""
        try:
            record = json.loads(self.lock.read_bytes())
            return DaemonRecord(record["pid"], record["socket"])
        except FileNotFoundError, ValueError, TypeError, KeyError:
            return None


@attrs.frozen
class DaemonRecord:
    pid: int
    socket: str
