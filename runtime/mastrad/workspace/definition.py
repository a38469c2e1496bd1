"""A workspace as plain data: the same in Python, in TOML, on the wire and in the database."""

from collections.abc import Mapping
from typing import Any, Literal

import attrs

from mastrad.core.convert import JsonObject
from mastrad.core.options import positive

Scope = Literal["shared", "resource", "thread", "run"]

IDLE_TIMEOUT = 600.0


@attrs.frozen(kw_only=True)
class Workspace:
    """An agent's files and shell. With no sandbox and no filesystem, it has a `local` sandbox."""

    name: str | None = None
    description: str | None = None
    sandbox: Mapping[str, Any] | None = attrs.field(default=None, repr=False)  # it may hold keys
    filesystem: Mapping[str, Any] | None = attrs.field(default=None, repr=False)
    tools: Mapping[str, Any] = attrs.Factory(dict)
    scope: Scope = "resource"
    idle_timeout: float = IDLE_TIMEOUT


@attrs.frozen
class WorkspaceRef:
    """A stored workspace: `[workspaces.<id>]` in mastra.toml, or one saved through the editor."""

    id: str = attrs.field(validator=attrs.validators.instance_of(str))


@attrs.frozen
class Source:
    provider: str
    config: JsonObject = attrs.field(factory=lambda: JsonObject({}), repr=False)


@attrs.frozen
class FilesystemSource(Source):
    read_only: bool = False


@attrs.frozen
class ToolRule:
    """A flag that is null falls back to the rule for all tools, and then to its default."""

    enabled: bool | None = None
    require_approval: bool | None = None
    require_read_before_write: bool | None = None


@attrs.frozen
class ToolRules(ToolRule):
    """The rule for all tools, and the exceptions to it."""

    read_file: ToolRule | None = None
    write_file: ToolRule | None = None
    edit_file: ToolRule | None = None
    list_files: ToolRule | None = None
    file_stat: ToolRule | None = None
    mkdir: ToolRule | None = None
    delete: ToolRule | None = None
    grep: ToolRule | None = None
    execute_command: ToolRule | None = None
    get_process_output: ToolRule | None = None
    kill_process: ToolRule | None = None

    def flag(self, tool: str, flag: str) -> bool:
        values = (getattr(rule, flag, None) for rule in (getattr(self, tool), self))
        return next((value for value in values if value is not None), flag == "enabled")


TOOL_NAMES = tuple(ToolRules.__annotations__)


@attrs.frozen(kw_only=True)
class WorkspaceSpec:
    """A `Workspace` whose fields have been checked."""

    name: str | None = None
    description: str | None = None
    sandbox: Source | None = None
    filesystem: FilesystemSource | None = None
    tools: ToolRules = attrs.Factory(ToolRules)
    scope: Scope = "resource"
    idle_timeout: float = attrs.field(default=IDLE_TIMEOUT, validator=positive)

    @property
    def read_only(self) -> bool:
        return bool(self.filesystem and self.filesystem.read_only)


@attrs.frozen
class EditorSettings:
    """`[editor]` in mastra.toml. A provider is named as "module:attribute"."""

    sandboxes: tuple[str, ...] = ()
    filesystems: tuple[str, ...] = ()
    max_sandboxes: int = attrs.field(default=64, validator=positive)
