"""Mastra's routes for agents: list, generate, stream, approve and abort."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from starlette.routing import Route

from mastrad.core.errors import MastradError
from mastrad.web.errors import unsupported
from mastrad.web.exchange import Endpoint, Exchange
from mastrad.web.mastra.chunks import Chunks, approval_id, waiting_call
from mastrad.web.messages import Message, to_input

Call = tuple[str, dict[str, Any]]

# Ignoring any of these would change what the request means.
_REFUSED = {
    "clientTools": "Add the tools to the agent's folder.",
    "toolsets": "Add the tools to the agent's folder.",
    "requireToolApproval": "Mark each tool with @tool(require_approval=True).",
    "instructions": "Send `system`, which adds to the agent's own.",
    "model": "Make the agent's model a function of `requestContext`.",
}


class _Camel(msgspec.Struct, rename="camel"):
    pass


class _Thread(_Camel):
    id: str


class _Memory(_Camel):
    thread: str | _Thread | None = None
    resource: str | None = None
    options: dict[str, Any] | None = None


class _ModelSettings(_Camel):
    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    stop_sequences: list[str] | None = None


class _Output(_Camel):
    schema: dict[str, Any]


class _NamedTool(_Camel):
    tool_name: str


class _Run(_Camel):
    messages: str | Message | list[str | Message]
    system: str | None = None
    context: list[Message] | None = None
    run_id: str | None = None
    memory: _Memory | None = None
    thread_id: str | None = None
    resource_id: str | None = None
    request_context: dict[str, Any] | None = None
    max_steps: int | None = None
    tool_choice: Literal["auto", "none", "required"] | _NamedTool | None = None
    active_tools: list[str] | None = None
    structured_output: _Output | None = None
    model_settings: _ModelSettings | None = None


class _Answer(_Camel):
    run_id: str
    tool_call_id: str
    reason: str | None = None


async def list_agents(exchange: Exchange) -> Any:
    return {agent["id"]: _describe(agent) for agent in await exchange.call("agents.list", {})}


async def get_agent(exchange: Exchange) -> Any:
    return _describe(await exchange.call("agents.get", exchange.path))


async def generate(read: Callable[[Exchange], Call], exchange: Exchange) -> Any:
    chunks = Chunks(lambda chunk: None)
    return chunks.summarize(await exchange.call(*read(exchange), chunks.on_event))


async def stream(read: Callable[[Exchange], Call], exchange: Exchange) -> None:
    chunks = Chunks(exchange.emit)
    chunks.end(await exchange.call(*read(exchange), chunks.on_event))
    exchange.emit(b"[DONE]")


async def abort(exchange: Exchange) -> Any:
    try:
        result = await exchange.call("runs.cancel", {"run_id": exchange.path["run_id"]})
    except MastradError as error:
        if error.code != "run_not_found":
            raise
        return {"aborted": False}  # the client asks again, since its run may be on the way
    return {"aborted": result["status"] == "cancelled"}


async def list_suspended(exchange: Exchange) -> Any:
    query, runs = exchange.query, dict[str, dict[str, Any]]()
    wanted = {"thread": query.get("threadId"), "resource": query.get("resourceId")}
    for each in await exchange.call("approvals.list", wanted):
        if each["agent"].partition("/")[0] == exchange.path["agent"]:
            id = each["run_id"]
            run = {"runId": id, "threadId": each["thread"], "resourceId": each["resource"]}
            run = runs.setdefault(id, run | {"status": "suspended", "toolCalls": []})
            run["toolCalls"].append(waiting_call(each) | {"requiresApproval": True})
    return {"runs": list(runs.values()), "total": len(runs)}


def _read_run(exchange: Exchange) -> Call:
    for name, fix in _REFUSED.items():
        if exchange.body.get(name):
            raise unsupported(f"`{name}` on a request", fix)
    run = exchange.body_as(_Run)
    memory, model = run.memory or _Memory(), run.model_settings or _ModelSettings()
    if memory.options:
        raise unsupported("`memory.options`", "Set them in the agent's memory.py.")
    messages = run.messages if isinstance(run.messages, list) else [run.messages]
    thread, choice = memory.thread or run.thread_id, run.tool_choice
    return "agents.run", {
        "agent": exchange.path["agent"],
        "input": to_input([Message("system", run.system), *(run.context or ()), *messages]),
        "run_id": run.run_id,
        "thread": thread.id if isinstance(thread, _Thread) else thread,
        "resource": memory.resource or run.resource_id,
        "context": run.request_context,
        "options": {
            "max_steps": run.max_steps,
            "tool_choice": choice.tool_name if isinstance(choice, _NamedTool) else choice,
            "active_tools": run.active_tools,
            "output_schema": run.structured_output and run.structured_output.schema,
            "temperature": model.temperature,
            "top_p": model.top_p,
            "max_output_tokens": model.max_output_tokens,
            "stop": model.stop_sequences,
        },
        "stream": True,
    }


def _read_answer(approve: bool, exchange: Exchange) -> Call:
    answer = exchange.body_as(_Answer)
    id = approval_id(answer.tool_call_id, answer.run_id)
    params = {"approval_id": id, "approve": approve, "reason": answer.reason, "stream": True}
    return "approvals.answer", params


def _describe(agent: dict[str, Any]) -> dict[str, Any]:
    model = agent["model"][0] if isinstance(agent["model"], list) else agent["model"]
    provider, _, model_id = (model or "").partition("/")
    about = agent["descriptions"]
    return {
        "id": agent["id"],
        "name": agent["name"],
        "description": agent["description"],
        "instructions": agent["instructions"],
        "provider": provider,
        "modelId": model_id,
        "supportsMemory": agent["memory"],
        "tools": {key: {"id": key, "description": text} for key, text in about["tools"].items()},
        "agents": {key: {"id": key, "name": key} for key in agent["subagents"]},
        "skills": [{"name": key, "description": text} for key, text in about["skills"].items()],
        "workflows": {key: {"name": key} for key in agent["workflows"]},
    }


def _post(action: str, handler: Any, read: Callable[[Exchange], Call]) -> Route:
    endpoint = Endpoint(functools.partial(handler, read))
    return Route(f"/api/agents/{{agent}}/{action}", endpoint, methods=["POST"])


_approve, _decline = (functools.partial(_read_answer, approve) for approve in (True, False))

ROUTES = [
    _post("stream", stream, _read_run),
    _post("generate", generate, _read_run),
    _post("approve-tool-call", stream, _approve),
    _post("approve-tool-call-generate", generate, _approve),
    _post("decline-tool-call", stream, _decline),
    _post("decline-tool-call-generate", generate, _decline),
    Route("/api/agents", Endpoint(list_agents), methods=["GET"]),
    Route("/api/agents/{agent}", Endpoint(get_agent), methods=["GET"]),
    Route("/api/agents/{agent}/suspended-runs", Endpoint(list_suspended), methods=["GET"]),
    Route("/api/agents/{agent}/runs/{run_id:path}/abort", Endpoint(abort), methods=["POST"]),
]
