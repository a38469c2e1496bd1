"""`mcp`: serves the agents to an MCP client on stdio. Each is a tool, `ask_<id>`."""

import io
import signal
from argparse import Namespace
from typing import Any

import anyio
import attrs
import trio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from mastrad.cli import turn
from mastrad.cli.session import session
from mastrad.cli.terminal import as_json, claim_stdout
from mastrad.client import AsyncClient
from mastrad.core import __version__
from mastrad.core.errors import MastradError, suggest
from mastrad.core.results import RunResult
from mastrad.core.schema import Schema
from mastrad.tools.mcp.tools import safe_name

Context = ServerRequestContext[Any]

_MESSAGE = {"type": "string", "minLength": 1, "description": "The whole task."}
_THREAD = {"type": "string", "description": "Any name. Calls that share one share a history."}


@attrs.frozen
class _AgentTools:
    _client: AsyncClient
    _args: Namespace

    async def serve(self, stdout: io.TextIOWrapper) -> None:
        server: Server[Any] = Server(
            "mastrad", version=__version__, on_list_tools=self._list, on_call_tool=self._call
        )
        async with self._client, stdio_server(stdout=anyio.wrap_file(stdout)) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    async def _agents(self) -> dict[str, dict[str, Any]]:
        """Lists the agents by tool name, anew each time, since a daemon may have reloaded."""
        return {safe_name(f"ask_{a['id']}"): a for a in await self._client.call("agents.list")}

    async def _list(self, ctx: Context, params: object) -> types.ListToolsResult:
        tools = []
        for name, agent in (await self._agents()).items():
            about = agent["description"] or f"Ask the agent {agent['name']}."
            tools.append(types.Tool(name=name, description=about, input_schema=_schema(agent)))
        return types.ListToolsResult(tools=tools)

    async def _call(
        self, ctx: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            result = await self._run(ctx, params.name, params.arguments or {})
        except MastradError as error:
            return _answer(error.message, is_error=True)
        if result.approvals:
            return _answer(self._waiting(result), is_error=True)
        if result.problem:
            last_text = f"\nIts text so far: {result.text}" if result.text else ""
            return _answer(f"The agent {result.problem}{last_text}", is_error=True)
        return _answer(result.text if result.object is None else as_json(result.object, None))

    async def _run(self, ctx: Context, tool: str, arguments: dict[str, Any]) -> RunResult:
        if not (agent := (agents := await self._agents()).get(tool)):
            message = f"there is no tool {tool[:100]!r}. {suggest(tool, agents)}"
            raise MastradError("agent_not_found", message)
        Schema(_schema(agent)).build(arguments)
        params = turn.run_params(self._args) | {"thread": arguments.get("thread")}
        async with self._client.stream(agent["id"], arguments["message"], **params) as events:
            async for event in events:
                if event.type == "tool-call":
                    progress = f"{event.agent} calls {event.tool}"
                    await ctx.session.report_progress(event.seq, message=progress)
        assert events.result
        return events.result

    def _waiting(self, result: RunResult) -> str:
        """Explains how a person can approve. No tool does it, since a model must not approve."""
        lines = ["The agent waits for a person's approval, and goes on once it is given."]
        for approval in result.approvals:
            command = turn.command_line(self._args, "approvals", "approve", approval.approval_id)
            lines.append(f"{turn.describe(approval)}\nA person can approve with: {command}")
        return "\n".join(lines)


def _schema(agent: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"message": _MESSAGE} | ({"thread": _THREAD} if agent["memory"] else {}),
        "required": ["message"],
        "additionalProperties": False,
    }


def _answer(text: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def serve(args: Namespace) -> int:
    stdout = claim_stdout()  # before any of the project's code can print
    assert isinstance(stdout, io.TextIOWrapper)
    stdout.reconfigure(encoding="utf-8")
    with session(args) as client:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing can interrupt the read of stdin
        trio.run(_AgentTools(client.as_async(), args).serve, stdout)
    return 0
