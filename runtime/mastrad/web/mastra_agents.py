"""Mastra's routes for agents, and the chunks and results that its client expects of a run."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import attrs
import msgspec

from mastrad.core.errors import MastradError
from mastrad.web.exchange import Data, Exchange, OnEvent, RunError, convert, route, unsupported
from mastrad.web.messages import Message, to_input

Call = tuple[str, Data]
_FINISH_REASONS = {"stop": "stop", "refusal": "content-filter", "tripwire": "tripwire"}
_RESUME_SCHEMA = '{"type":"object","properties":{"approved":{"type":"boolean"}}}'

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
    options: Data | None = None


class _ModelSettings(_Camel):
    temperature: float | None = None
    top_p: float | None = None
    max_output_tokens: int | None = None
    stop_sequences: list[str] | None = None


class _Output(_Camel):
    schema: Data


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
    request_context: Data | None = None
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
    chunks = _Chunks(lambda chunk: None)
    return chunks.summarize(await exchange.call(*read(exchange), chunks.on_event))


async def stream(read: Callable[[Exchange], Call], exchange: Exchange) -> None:
    chunks = _Chunks(exchange.emit)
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
    query, runs = exchange.query, dict[str, Data]()
    wanted = {"thread": query.get("threadId"), "resource": query.get("resourceId")}
    for each in await exchange.call("approvals.list", wanted):
        if each["agent"].partition("/")[0] == exchange.path["agent"]:
            id = each["run_id"]
            run = {"runId": id, "threadId": each["thread"], "resourceId": each["resource"]}
            run = runs.setdefault(id, run | {"status": "suspended", "toolCalls": []})
            run["toolCalls"].append(_waiting_call(each) | {"requiresApproval": True})
    return {"runs": list(runs.values()), "total": len(runs)}


def _read_run(exchange: Exchange) -> Call:
    for name, fix in _REFUSED.items():
        if exchange.body.get(name):
            raise unsupported(f"`{name}` on a request", fix)
    run = convert(exchange.body, _Run)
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
    answer = convert(exchange.body, _Answer)
    id = f"{answer.tool_call_id}-{answer.run_id}"  # our id joins the two that Mastra uses
    params = {"approval_id": id, "approve": approve, "reason": answer.reason, "stream": True}
    return "approvals.answer", params


def _describe(agent: Data) -> Data:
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


@attrs.define
class _Step:
    text: list[str] = attrs.Factory(list)
    reasoning: list[str] = attrs.Factory(list)
    calls: list[Data] = attrs.Factory(list)
    results: list[Data] = attrs.Factory(list)
    usage: Data | None = None

    def describe(self) -> Data:
        return {
            "text": "".join(self.text),
            "reasoningText": "".join(self.reasoning),
            "toolCalls": self.calls,
            "toolResults": self.results,
            "usage": self.usage,
        }


@attrs.define
class _Chunks:
    """Converts one run. A sub-agent appears only as its call, its approvals and its answer."""

    _emit: OnEvent
    _run_id: str = ""
    _steps: list[_Step] = attrs.Factory(list)
    _args: Data = attrs.Factory(dict)
    _block: tuple[str, str] | None = None
    """The kind and the id of the text or reasoning that is under way."""
    _tripwire: Data | None = None

    def on_event(self, event: Data) -> None:
        if "/" in event["agent"]:
            return
        self._run_id, kind = event["run_id"], event["type"]
        if kind in ("text-delta", "reasoning-delta"):
            self._on_delta(kind.removesuffix("-delta"), event)
            return
        self._end_block()
        match kind:
            case "start":
                self._chunk("start", {"id": event["agent"]})
            case "step-start":
                self._begin_step()
            case "retry" if self._step.text or self._step.reasoning:
                self._steps.pop()
                self._chunk("step-finish", _finish_payload("retry", {"usage": {}}, continued=True))
                self._begin_step()
            case "step-finish":
                step = self._step
                step.usage, more = _usage(event["usage"]), bool(step.calls or step.results)
                reason = "tool-calls" if more else "stop"
                self._chunk("step-finish", _finish_payload(reason, step.describe(), continued=more))
            case "tripwire" if not event["retry"]:
                self._tripwire = {"reason": event["reason"], "processorId": event["processor"]}
                self._chunk("tripwire", self._tripwire)
            case "tool-call" | "tool-output" | "tool-result":
                self._on_tool_event(event)

    def end(self, result: Data) -> None:
        self._run_id = result["run_id"]
        self._end_block()
        if result["status"] == "suspended":
            for approval in result["approvals"]:
                self._chunk("tool-call-approval", _waiting_call(approval))
        elif result["status"] == "cancelled":
            self._chunk("abort", {})
        elif result["status"] != "completed":
            raise RunError.of(result)
        else:
            if result["object"] is not None:
                for kind in "object", "object-result":
                    self._chunk(kind, result["object"], key="object")
            output = {"text": result["text"], "usage": _usage(result["usage"])}
            self._chunk("finish", _finish_payload(_reason(result), output, continued=False))

    def summarize(self, result: Data) -> Data:
        """Builds the response of `generate`."""
        if result["status"] not in ("completed", "suspended"):
            raise RunError.of(result)
        steps, usage = self._steps, _usage(result["usage"])
        summary = {
            "runId": result["run_id"],
            "text": result["text"],
            "finishReason": "suspended" if result["approvals"] else _reason(result),
            "usage": usage,
            "totalUsage": usage,
            "steps": [step.describe() for step in steps],
            "toolCalls": [call for step in steps for call in step.calls],
            "toolResults": [each for step in steps for each in step.results],
            "reasoningText": "".join(piece for step in steps for piece in step.reasoning),
            "response": {"id": result["run_id"], "modelId": result["model"]},
        }
        if result["object"] is not None:
            summary["object"] = result["object"]
        if result["approvals"]:
            summary["suspendPayload"] = _waiting_call(result["approvals"][0])
        if result["finish_reason"] == "tripwire":
            summary["tripwire"] = self._tripwire
        return summary

    @property
    def _step(self) -> _Step:
        if not self._steps:  # a run that goes on after an approval does so in mid-step
            self._steps.append(_Step())
        return self._steps[-1]

    def _begin_step(self) -> None:
        self._steps.append(_Step())
        self._chunk("step-start", {"messageId": self._run_id, "request": {}, "warnings": []})

    def _on_delta(self, kind: str, event: Data) -> None:
        if not self._block or self._block[0] != kind:
            self._end_block()
            self._block = kind, f"{kind}-{event['seq']}"
            self._chunk(f"{kind}-start", {"id": self._block[1]})
        (self._step.text if kind == "text" else self._step.reasoning).append(event["text"])
        self._chunk(event["type"], {"id": self._block[1], "text": event["text"]})

    def _end_block(self) -> None:
        if self._block:
            self._chunk(f"{self._block[0]}-end", {"id": self._block[1]})
            self._block = None

    def _on_tool_event(self, event: Data) -> None:
        id, kind = event["call_id"], event["type"]
        call = {"toolCallId": id, "toolName": event["tool"]}
        if kind == "tool-output":
            self._chunk(kind, call | {"output": event["text"]})
        elif kind == "tool-call":
            self._args[id] = event["args"]
            self._step.calls.append(self._chunk(kind, call | {"args": event["args"]}))
        else:
            call["args"] = self._args.pop(id, None)
            if event["is_error"]:
                self._chunk("tool-error", call | {"error": {"message": event["result"]}})
            else:
                self._step.results.append(self._chunk(kind, call | {"result": event["result"]}))

    def _chunk(self, kind: str, payload: Data, key: str = "payload") -> Data:
        self._emit(chunk := {"type": kind, "runId": self._run_id, "from": "AGENT", key: payload})
        return chunk


def _waiting_call(approval: Data) -> Data:
    return {
        "toolCallId": approval["approval_id"].partition("-")[0],
        "toolName": approval["tool"],
        "args": approval["args"],
        "resumeSchema": _RESUME_SCHEMA,
    }


def _reason(result: Data) -> str:
    return _FINISH_REASONS.get(result["finish_reason"], "length")


def _finish_payload(reason: str, output: Data, *, continued: bool) -> Data:
    step_result = {"reason": reason, "isContinued": continued}
    return {"stepResult": step_result, "output": output, "metadata": {}}


def _usage(usage: Data) -> Data:
    return {
        "inputTokens": usage["input_tokens"],
        "outputTokens": usage["output_tokens"],
        "totalTokens": usage["input_tokens"] + usage["output_tokens"],
        "cachedInputTokens": usage["cached_input_tokens"],
        "reasoningTokens": usage["reasoning_tokens"],
    }


_AGENT = "/api/agents/{agent}"
_approve, _decline = partial(_read_answer, True), partial(_read_answer, False)

ROUTES = [
    route("POST", f"{_AGENT}/stream", partial(stream, _read_run)),
    route("POST", f"{_AGENT}/generate", partial(generate, _read_run)),
    route("POST", f"{_AGENT}/approve-tool-call", partial(stream, _approve)),
    route("POST", f"{_AGENT}/approve-tool-call-generate", partial(generate, _approve)),
    route("POST", f"{_AGENT}/decline-tool-call", partial(stream, _decline)),
    route("POST", f"{_AGENT}/decline-tool-call-generate", partial(generate, _decline)),
    route("GET", "/api/agents", list_agents),
    route("GET", _AGENT, get_agent),
    route("GET", f"{_AGENT}/suspended-runs", list_suspended),
    route("POST", _AGENT + "/runs/{run_id:path}/abort", abort),
]
