"""Spells a span as OpenTelemetry's GenAI semantic conventions do."""

import contextlib
import json
from typing import Any

from mastrad.core.messages import AnyMessage, Call, Message, Part, Reply, ToolResult
from mastrad.core.secrets import redact
from mastrad.telemetry.spans import Span

_OPERATIONS = {"agent": "invoke_agent", "model": "chat", "tool": "execute_tool"}
_PROVIDERS = {"google": "gcp.gemini", "mistral": "mistral_ai", "xai": "x_ai"}


def name(span: Span) -> str:
    subject = _split(span.name)[1] if span.kind == "model" else span.name
    return f"{_OPERATIONS[span.kind]} {subject}".rstrip()


def attributes(span: Span) -> dict[str, Any]:
    """What is known of the span so far, but for its content."""
    found: dict[str, Any] = {
        "gen_ai.operation.name": _OPERATIONS[span.kind],
        "gen_ai.agent.name": span.agent.rpartition("/")[2],
        "mastrad.agent.path": span.agent,
        "mastrad.status": span.status,
        "error.type": span.error and span.error.code,
    }
    if span.kind == "tool":
        found["gen_ai.tool.name"] = span.name
        found["gen_ai.tool.type"] = "function"
        found["gen_ai.tool.call.id"] = span.call_id
    if span.kind == "model":
        found["gen_ai.provider.name"], found["gen_ai.request.model"] = _split(span.name)
        found["gen_ai.request.stream"] = True
    elif isinstance(span.output, Reply):
        found["gen_ai.provider.name"], found["gen_ai.request.model"] = _split(span.output.model)
    if span.kind != "tool":
        found["gen_ai.response.finish_reasons"] = span.finish_reason and [span.finish_reason]
        found["gen_ai.usage.input_tokens"] = span.spent.usage.input_tokens
        found["gen_ai.usage.output_tokens"] = span.spent.usage.output_tokens
        found["gen_ai.usage.cache_read.input_tokens"] = span.spent.usage.cached_input_tokens
        found["gen_ai.usage.reasoning.output_tokens"] = span.spent.usage.reasoning_tokens
    return {key: value for key, value in found.items() if value}


def content(span: Span) -> dict[str, str]:
    """What was said, as JSON, with no key in it."""
    found: dict[str, Any] = {"gen_ai.tool.call.arguments": span.args}
    if span.input:
        found["gen_ai.input.messages"] = [_message(message) for message in span.input]
    if isinstance(span.output, Reply):
        ending = {"finish_reason": span.finish_reason or span.status}
        found["gen_ai.output.messages"] = [_message(span.output) | ending]
    elif span.output and not span.output.is_error:
        found["gen_ai.tool.call.result"] = span.output.result
    return {
        key: redact(json.dumps(value, default=str))
        for key, value in found.items()
        if value is not None
    }


def _split(name: str) -> tuple[str, str]:
    provider, _, model = name.partition("/")
    return _PROVIDERS.get(provider, provider), model or provider


def _message(message: AnyMessage) -> dict[str, Any]:
    match message:
        case Message(content=str(text)):
            return {"role": message.role, "parts": [{"type": "text", "content": text}]}
        case Message(content=tuple(given)):
            return {"role": message.role, "parts": [_part(part) for part in given]}
        case ToolResult():
            part = {"type": "tool_call_response", "id": message.call_id, "response": message.result}
            return {"role": "tool", "parts": [part]}
    assert isinstance(message, Reply)
    said = {"reasoning": message.reasoning, "text": message.text}
    parts = [{"type": kind, "content": text} for kind, text in said.items() if text]
    return {"role": "assistant", "parts": [*parts, *map(_call, message.calls)]}


def _part(part: Part) -> dict[str, Any]:
    if part.type == "text":
        return {"type": "text", "content": part.text}
    return {"type": part.type, "mime_type": part.media_type}  # bytes are large, and URLs are signed


def _call(call: Call) -> dict[str, Any]:
    arguments = call.arguments
    with contextlib.suppress(ValueError, RecursionError):
        arguments = json.loads(arguments)
    return {"type": "tool_call", "id": call.id, "name": call.tool, "arguments": arguments}
