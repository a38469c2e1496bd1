"""The manifest: what a build holds, and so what a rebuild may replace."""

import hashlib
import json
from pathlib import Path
from typing import Literal, Self

import attrs

from mastrad.agent.spec import AgentSpec, Definitions
from mastrad.core import __version__
from mastrad.core.convert import converter
from mastrad.project.build.contents import Contents

MANIFEST = "manifest.json"


@attrs.frozen
class AgentEntry:
    path: str
    id: str
    tools: list[str] | None
    """`None` if they are a function of the run's context."""
    subagents: list[str]

    @classmethod
    def of(cls, agent: AgentSpec) -> Self:
        tools = None if callable(agent.tools) else sorted(agent.tools)
        return cls(agent.path, agent.id, tools, sorted(agent.children))


@attrs.frozen(kw_only=True)
class Manifest:
    generator: Literal["mastrad"] = "mastrad"
    version: str = __version__
    agents: list[AgentEntry] = attrs.Factory(list)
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
            agents=sorted(map(AgentEntry.of, definitions.all_agents), key=lambda agent: agent.path),
            files={str(name): digest(file) for name, file in files.items()},
            folders=[str(folder) for folder in sorted(folders)],
        )

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The files and folders of the build in `folder`, by any version; `None` if it is none."""
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        match data:
            case {"generator": "mastrad", "files": dict(files), "folders": list(folders)}:
                return cls(files=files, folders=[str(folder) for folder in folders])
        return None

    def text(self) -> str:
        return json.dumps(converter.unstructure(self), indent=2) + "\n"


def digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
