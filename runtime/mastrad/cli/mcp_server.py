"""Agents as MCP tools: each is `ask_<id>`, and a call is a run."""

from argparse import Namespace
from typing import Any

import attrs
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from mastrad.cli import turn
from mastrad.cli.terminal import as_json
from mastrad.client import AsyncClient
from mastrad.core import __version__
from mastrad.core.errors import MastradError, suggest
from mastrad.core.results import RunResult
from mastrad.core.schema import Schema
from mastrad.tools.mcp.tools import safe_name

_MESSAGE = {"message": {"type": "string", "minLength": 1, "description": "The whole task."}}
_THREAD = {
    "thread": {"type": "string", "description": "Any name. Calls that share one share a history."}
}


@attrs.frozen
class AgentTools:
    _client: AsyncClient
    _args: Namespace

    def server(self) -> Server[Any]:
        return Server(
            "mastrad", version=__version__, on_list_tools=self._list, on_call_tool=self._call
        )

    async def _agents(self) -> dict[str, dict[str, Any]]:
        """Lists the agents by tool name, anew each time, since a daemon may have reloaded."""
        return {safe_name(f"ask_{a['id']}"): a for a in await self._client.call("agents.list")}

    async def _list(self, ctx: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=name,
                description=agent["description"] or f"Ask the agent {agent['name']}.",
                input_schema=_schema(agent),
            )
            for name, agent in (await self._agents()).items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(
        self, ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            result = await self._run(ctx, params.name, params.arguments or {})
        except MastradError as error:
            return _answer(error.message, is_error=True)
        if result.approvals:
            return _answer(self._waiting(result), is_error=True)
        if result.trouble:
            last_text = f"\nIts last words: {result.text}" if result.text else ""
            return _answer(f"The agent {result.trouble}{last_text}", is_error=True)
        return _answer(result.text if result.object is None else as_json(result.object, None))

    async def _run(
        self, ctx: ServerRequestContext[Any], tool: str, arguments: dict[str, Any]
    ) -> RunResult:
        if not (agent := (agents := await self._agents()).get(tool)):
            message = f"there is no tool {tool[:100]!r}. {suggest(tool, agents)}"
            raise MastradError("agent_not_found", message)
        Schema(_schema(agent)).build(arguments)
        async with self._client.stream(
            agent["id"],
            arguments["message"],
            thread=arguments.get("thread"),
            resource=self._args.resource,
            context=dict(self._args.context),
        ) as events:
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
        "properties": _MESSAGE | _THREAD if agent["memory"] else _MESSAGE,
        "required": ["message"],
        "additionalProperties": False,
    }


def _answer(text: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)
