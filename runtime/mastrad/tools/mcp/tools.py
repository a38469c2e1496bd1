"""Makes an agent's tools out of those that a server lists."""

import fnmatch
import functools
import hashlib
import math
import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from mastrad.core.errors import MastradError, suggest
from mastrad.core.home import SETTINGS
from mastrad.core.problems import Location
from mastrad.tools.definition import SAFE_NAME, Tool, ToolOptions
from mastrad.tools.mcp.definition import Grant

if TYPE_CHECKING:
    from mastrad.tools.mcp.connection import Listing

Call = Callable[[str, str, dict[str, Any], Callable[[str], None]], Awaitable[Any]]

_CONTEXT = "\0context"  # which no argument of a server's tool is called


def safe_name(name: str) -> str:
    """`name` itself if every provider accepts it, and else a stand-in that no other name has."""
    if SAFE_NAME.fullmatch(name):
        return name
    plain = re.sub(r"^(?=[0-9-])|[^A-Za-z0-9_-]", "_", name)[:55]
    return f"{plain}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def granted(server: str, grant: Grant, listing: "Listing", call: Call) -> dict[str, Tool]:
    names = [spec.name for spec, _ in listing.tools]
    chosen = _matching(server, names, True if grant.tools is None else grant.tools)
    gated = _matching(server, names, grant.require_approval)
    tools = {}
    for spec, shape in listing.tools:
        if spec.name in chosen:
            name = safe_name(f"{server}_{spec.name}")
            # The connection keeps the time, since it must check on a server that runs out of it.
            options = ToolOptions(require_approval=spec.name in gated, timeout=math.inf)
            function = functools.partial(_forward, call, server, spec.name)
            ours = attrs.evolve(spec, name=name)
            tools[name] = Tool(
                ours, shape, function, options, (_CONTEXT,), Location(Path(SETTINGS))
            )
    return tools


async def _forward(call: Call, server: str, tool: str, /, **arguments: Any) -> Any:
    context = arguments.pop(_CONTEXT)
    return await call(server, tool, arguments, context.emit)


def _matching(server: str, names: Collection[str], rule: bool | Sequence[str]) -> set[str]:
    """A name that matches nothing is an error, or a slip of the pen would leave a tool ungated."""
    if isinstance(rule, bool):
        return set(names if rule else ())
    matches = set()
    for pattern in rule:
        if not (found := fnmatch.filter(names, pattern)):
            message = f"MCP server {server!r} has no tool {pattern!r}, which the agent names."
            raise MastradError("invalid_config", f"{message} {suggest(pattern, names)[:2000]}")
        matches.update(found)
    return matches
