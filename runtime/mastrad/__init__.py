"""Turns a folder of LLM agents into a supervised, long-running service."""

from typing import TYPE_CHECKING

from mastrad.core import __version__, lazy_exports

if TYPE_CHECKING:
    from mastrad.agent.definition import Agent as Agent
    from mastrad.agent.definition import agent_config as agent_config
    from mastrad.client import AsyncClient as AsyncClient
    from mastrad.client import Client as Client
    from mastrad.core.attachments import Attachment as Attachment
    from mastrad.core.context import RunContext as RunContext
    from mastrad.core.errors import MastradError as MastradError
    from mastrad.core.messages import Message as Message
    from mastrad.core.results import RunResult as RunResult
    from mastrad.library import Mastra as Mastra
    from mastrad.memory.definition import Memory as Memory
    from mastrad.processors.definition import Processor as Processor
    from mastrad.processors.definition import Tripwire as Tripwire
    from mastrad.schedules.definition import Schedule as Schedule
    from mastrad.scorers.definition import scorer as scorer
    from mastrad.skills.definition import Skill as Skill
    from mastrad.tools.definition import tool as tool
    from mastrad.workflow.context import WorkflowContext as WorkflowContext
    from mastrad.workflow.steps import StepFailed as StepFailed
    from mastrad.workspace.definition import Workspace as Workspace
    from mastrad.workspace.definition import WorkspaceRef as WorkspaceRef
    from mastrad.workspace.providers import CommandResult as CommandResult
    from mastrad.workspace.providers import Entry as Entry
    from mastrad.workspace.providers import Filesystem as Filesystem
    from mastrad.workspace.providers import FilesystemProvider as FilesystemProvider
    from mastrad.workspace.providers import MastraEditor as MastraEditor
    from mastrad.workspace.providers import Sandbox as Sandbox
    from mastrad.workspace.providers import SandboxGone as SandboxGone
    from mastrad.workspace.providers import SandboxProvider as SandboxProvider

# Imported at first use, so that a program that is only a client never loads the runtime.
_MODULES = {
    "Agent": "agent.definition",
    "AsyncClient": "client",
    "Attachment": "core.attachments",
    "Client": "client",
    "Mastra": "library",
    "MastradError": "core.errors",
    "Message": "core.messages",
    "Processor": "processors.definition",
    "Tripwire": "processors.definition",
    "RunContext": "core.context",
    "RunResult": "core.results",
    "CommandResult": "workspace.providers",
    "Entry": "workspace.providers",
    "Filesystem": "workspace.providers",
    "FilesystemProvider": "workspace.providers",
    "MastraEditor": "workspace.providers",
    "Memory": "memory.definition",
    "Sandbox": "workspace.providers",
    "SandboxGone": "workspace.providers",
    "SandboxProvider": "workspace.providers",
    "Schedule": "schedules.definition",
    "Skill": "skills.definition",
    "StepFailed": "workflow.steps",
    "WorkflowContext": "workflow.context",
    "Workspace": "workspace.definition",
    "WorkspaceRef": "workspace.definition",
    "agent_config": "agent.definition",
    "scorer": "scorers.definition",
    "tool": "tools.definition",
}

__all__ = ["__version__"]
__all__ += _MODULES
__getattr__ = lazy_exports(__name__, _MODULES)
