"""The manifest: what a build holds, and so what a rebuild may replace."""

import hashlib
import json
from pathlib import Path
from typing import Any, Self

import attrs

from mastrad.agent.spec import AgentSpec
from mastrad.core import __version__
from mastrad.definitions import Definitions
from mastrad.project.build.contents import Contents

MANIFEST = "manifest.json"


@attrs.frozen(kw_only=True)
class Manifest:
    generator: str = "mastrad"
    version: str = __version__
    agents: list[dict[str, Any]] = attrs.Factory(list)
    files: dict[str, str] = attrs.Factory(dict)
    """Each file's SHA-256."""
    folders: list[str] = attrs.Factory(list)

    @classmethod
    def of(cls, definitions: Definitions, contents: Contents) -> Self:
        root = contents.home.root
        files = {file.relative_to(root): file for file in sorted(contents.files)}
        folders = {folder.relative_to(root) for folder in contents.folders}
        folders.update(above for path in (*files, *folders) for above in path.parents[:-1])
        return cls(
            agents=[_entry(each) for each in sorted(definitions.all_agents, key=lambda a: a.path)],
            files={str(name): digest(file) for name, file in files.items()},
            folders=[str(folder) for folder in sorted(folders)],
        )

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Reads the files and folders of any version's build. Returns `None` if there is none."""
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
        except FileNotFoundError, ValueError:
            return None
        match data:
            case {"generator": "mastrad", "files": dict(files), "folders": list(folders)}:
                return cls(files=files, folders=[str(folder) for folder in folders])
        return None

    def text(self) -> str:
        return json.dumps(attrs.asdict(self), indent=2) + "\n"


def _entry(agent: AgentSpec) -> dict[str, Any]:
    tools = None if callable(agent.tools) else sorted(agent.tools)
    return {"path": agent.path, "id": agent.id, "tools": tools, "subagents": sorted(agent.children)}


def digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
