"""Whose files a run or a client gets, and the safe names under which they are kept."""

import hashlib
import json
import re

from mastrad.core.convert import Invalid
from mastrad.workspace.definition import Scope

SHARED = ""
OPERATOR = "anonymous"  # the name that the folder has in existing state folders


def tenant_for(
    scope: Scope, resource: str | None, thread: str | None, run_id: str | None, operator: bool
) -> str | None:
    """Names the files that a caller gets. `None` stands for temporary ones."""
    if scope == "shared":
        return SHARED
    if scope == "resource" and resource is not None:
        return _digest(resource)
    if scope == "resource" and operator:
        return OPERATOR
    if scope != "run" and thread is not None:
        return thread_tenant(resource, thread)
    if scope == "resource":
        return None
    if run_id is None:
        needed = "thread" if scope == "thread" else "run_id"
        raise Invalid([((needed,), f"this workspace has files for each {scope}", "Name one.")])
    return run_tenant(resource, run_id)


def end_user(resource: str | None, thread: str | None, run_id: str | None) -> str:
    """Names whom limits count a caller as: its resource, else its thread, else its run."""
    return tenant_for("resource", resource, thread, None, False) or temporary_tenant(run_id)


def thread_tenant(resource: str | None, thread: str) -> str:
    return _digest(resource, "thread", thread)


def run_tenant(resource: str | None, run_id: str) -> str:
    return _digest(resource, "run", run_id)


def temporary_tenant(run_id: str | None) -> str:
    return _digest("temporary", run_id)


def folder_name(workspace_id: str) -> str:
    """Makes a name that is readable, and distinct even on a disk that ignores case."""
    return f"{re.sub('[^A-Za-z0-9_-]', '-', workspace_id)[:64]}-{_digest(workspace_id)[:8]}"


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
