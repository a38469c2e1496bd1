"""OpenAI's Chat Completions, where the model is an agent."""

import time
from typing import Any, Literal

import attrs
import msgspec
import trio

from mastrad.web.exchange import Data, Exchange, RunError, convert, encode, route, unsupported
from mastrad.web.messages import Message, to_input

_FINISH_REASONS = {"stop": "stop", "refusal": "content_filter", "tripwire": "content_filter"}


class _JsonSchema(msgspec.Struct):
    schema: Data | None = None


class _Format(msgspec.Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _JsonSchema | None = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Request(msgspec.Struct):
    model: str
    messages: list[Message]
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    user: str | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: str | list[str] | None = None
    response_format: _Format | None = None
    n: int | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None


async def list_models(exchange: Exchange) -> Any:
    return {"object": "list", "data": list(map(_model, await exchange.call("agents.list", {})))}


async def get_model(exchange: Exchange) -> Any:
    return _model(await exchange.call("agents.get", exchange.path))


async def complete(exchange: Exchange) -> Any:
    request = convert(exchange.body, _Request)
    params = _run_params(request)
    head = {"created": int(time.time()), "model": request.model}
    if request.stream:
        live = params["options"]["output_schema"] is None  # JSON is of use only once it is checked
        return await _Stream(exchange, head, live).run(request, params | {"stream": True})
    result = _require_answer(await exchange.call("agents.run", params))
    message = {"role": "assistant", "content": _text(result), "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(result)}
    identity = {"id": f"chatcmpl-{result['run_id']}", "object": "chat.completion"}
    return identity | head | {"choices": [choice], "usage": _usage(result)}


@attrs.define
class _Stream:
    """Streams the root agent's text. The protocol has no way to retract any of it."""

    _exchange: Exchange
    _head: Data
    _live: bool
    _separator: str = ""
    _step_has_text: bool = False
    _error: RunError | None = None
    _scope: trio.CancelScope = attrs.Factory(trio.CancelScope)

    async def run(self, request: _Request, params: Data) -> None:
        exchange = self._exchange
        with self._scope:
            result = _require_answer(await exchange.call("agents.run", params, self._on_event))
        if self._error:
            raise self._error
        if not self._step_has_text and (text := _text(result)):
            self._emit({"content": self._separator + text})
        self._emit({}, _finish(result))
        if request.stream_options and request.stream_options.include_usage:
            exchange.emit(self._head | {"choices": [], "usage": _usage(result)})
        exchange.emit(b"[DONE]")

    def _on_event(self, event: Data) -> None:
        if "/" in event["agent"] or self._error:
            return
        match event["type"]:
            case "text-delta" if self._live:
                self._emit({"content": self._separator + event["text"]})
                self._separator, self._step_has_text = "", True
            case "reasoning-delta":
                self._emit({"reasoning_content": event["text"]})
            case "start":
                self._head["id"] = f"chatcmpl-{event['run_id']}"
                self._head["object"] = "chat.completion.chunk"
                self._emit({"role": "assistant", "content": ""})
            case "step-start" if self._step_has_text:
                self._separator, self._step_has_text = "\n\n", False
            case "retry" if self._step_has_text:
                message = f"the answer broke off, and the text so far is void: {event['reason']}"
                self._error = RunError("stream_broken", message, {"run_id": event["run_id"]})
                self._scope.cancel()

    def _emit(self, delta: dict[str, str], finish: str | None = None) -> None:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        self._exchange.emit(self._head | {"choices": [choice]})


def _run_params(request: _Request) -> Data:
    if request.tools or request.functions:
        raise unsupported("a client's `tools`", "An agent calls its own: add them to its folder.")
    if request.n not in (None, 1):
        raise unsupported("`n` other than 1", "Send one request for each answer.")
    schema = None
    if (form := request.response_format) and form.type != "text":
        schema = (form.json_schema and form.json_schema.schema) or {"type": "object"}
    return {
        "agent": request.model,
        "input": to_input(request.messages),
        "resource": request.user or None,
        # A front end that names no user may serve many, who must not share a workspace.
        "temporary_workspace": not request.user,
        "options": {
            "temperature": request.temperature,
            "top_p": request.top_p,
            "max_output_tokens": request.max_completion_tokens or request.max_tokens,
            "stop": request.stop or None,
            "output_schema": schema,
        },
    }


def _require_answer(result: Data) -> Data:
    if waiting := result["approvals"]:
        calls = ", ".join(f"{each['tool']} ({each['approval_id']})" for each in waiting)
        message = f"the run waits for approval of {calls}. Answer with `mastrad approvals`."
        details = {"run_id": result["run_id"], "approvals": waiting}
        raise RunError("approval_required", message, details)
    if result["status"] != "completed":
        raise RunError.of(result)
    return result


def _text(result: Data) -> Any:
    return result["text"] if result["object"] is None else encode(result["object"]).decode()


def _finish(result: Data) -> str:
    return _FINISH_REASONS.get(result["finish_reason"], "length")


def _usage(result: Data) -> Data:
    usage = result["usage"]
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
        "prompt_tokens_details": {"cached_tokens": usage["cached_input_tokens"]},
        "completion_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
    }


def _model(agent: Data) -> Data:
    about = {"name": agent["name"], "description": agent["description"]}
    return {"id": agent["id"], "object": "model", "created": 0, "owned_by": "mastrad", **about}


ROUTES = [
    route("POST", "/v1/chat/completions", complete),
    route("GET", "/v1/models", list_models),
    route("GET", "/v1/models/{agent}", get_model),
]
