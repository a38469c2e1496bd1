"""OpenAI's Chat Completions API: builds requests and reads streams, with no I/O.

Many servers imitate it, so any field of any chunk may be absent.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import msgspec

from mastrad.core.messages import AnyMessage, Ending, Part, Usage
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.base import Json, ModelRequest
from mastrad.models.providers import Target
from mastrad.models.remote import Api
from mastrad.models.request import IMAGES_AND_PDF, Step, history_for
from mastrad.models.retry import classify
from mastrad.models.stream import Draft, Reader, provider_error, truncated

# Gemini refuses a call that has no signature, as one from another model has, unless it gets this.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": shared.NO_SIGNATURE}}}


def build_body(target: Target, request: ModelRequest) -> Json:
    options, schema = request.options, shared.enforced_schema(target, request)
    system = shared.instructions(request, enforced=bool(schema))
    body = shared.drop_none(
        model=target.id,
        stream=True,
        temperature=options.temperature,
        top_p=options.top_p,
        stop=options.stop,
        **{target.provider.max_tokens_field: options.max_output_tokens},
        messages=[{"role": "system", "content": system}, *_messages(target, request.messages)],
    )
    if target.provider.stream_options:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        functions = (schemas.declare(tool, "parameters") for tool in request.tools)
        body["tools"] = [{"type": "function", "function": function} for function in functions]
        if (choice := options.tool_choice) in ("auto", "none", "required"):
            body["tool_choice"] = choice
        elif choice:
            body["tool_choice"] = {"type": "function", "function": {"name": choice}}
    if schema:
        named = {"name": "answer", "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    return shared.overlay(body, shared.provider_options(target, request))


def _messages(target: Target, messages: Sequence[AnyMessage]) -> Iterator[Json]:
    on_foreign_calls = _UNSIGNED if "gemini" in target.id else {}
    for message in history_for(target, messages):
        if isinstance(message, Step):
            yield _reply(message, {} if message.own else on_foreign_calls)
            for call, result in message.results:
                yield {"role": "tool", "tool_call_id": call.id, "content": result.text}
            if message.results and (parts := shared.tool_attachments(message, IMAGES_AND_PDF)):
                yield {"role": "user", "content": [*map(_part, parts)]}
        elif isinstance(message.content, str):
            yield {"role": message.role, "content": message.content}
        else:
            parts = shared.parts_of(message, IMAGES_AND_PDF)
            yield {"role": message.role, "content": [*map(_part, parts)]}


def _reply(step: Step, on_each_call: Json) -> Json:
    message: Json = {"role": "assistant"}
    text = ""
    for piece in step.pieces:
        match piece.kind:
            case "text":
                text += piece.text
            case "reasoning":
                message[piece.native["field"]] = piece.text
            case "opaque":
                message |= piece.native
            case "call":
                function = {"name": piece.tool, "arguments": piece.text}
                call = {"id": piece.id, "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(on_each_call | piece.native | call)
    message["content"] = text or None
    if thinking := message.pop("thinking", None):  # Mistral's is a part of the content
        message["content"] = [{"type": "thinking", "thinking": [_part(Part("text", thinking))]}]
        message["content"] += [_part(Part("text", text))] if text else []
    return message


def _part(part: Part) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if part.type == "image":
        return {"type": "image_url", "image_url": {"url": shared.as_url(part)}}
    file = {"filename": part.name or "file.pdf", "file_data": shared.as_url(part)}
    return {"type": "file", "file": file}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: str | Json | None = None


class _CallDelta(msgspec.Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(msgspec.Struct):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None
    executed_tools: Any = None  # the work of a tool that Groq runs


class _Choice(msgspec.Struct):
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    error: Any = None
    type: Any = None
    object: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode

_FAILURES = ("error", "abort", "insufficient_system_resource")


@attrs.define
class ChatReader(Reader):
    _fields: dict[str, Draft] = attrs.Factory(dict)
    _details: list[Json] = attrs.Factory(list)
    _calls: list[Draft] = attrs.Factory(list)
    _by_index: dict[int, Draft] = attrs.Factory(dict)
    _finish: str | None = None

    def cache_writes(self) -> dict[str, int]:
        return {"cache_write_tokens": self._count("prompt_tokens_details", "cache_write_tokens")}

    def _usage(self) -> Usage:
        prompt = self._count("prompt_tokens")
        cached = self._count("prompt_tokens_details", "cached_tokens")
        reasoning = self._count("completion_tokens_details", "reasoning_tokens")
        # xAI and Gemini leave reasoning out of the completion's count, but not out of the total.
        output = max(self._count("completion_tokens"), self._count("total_tokens") - prompt)
        return Usage(prompt, output, cached, reasoning)

    def _finish_reason(self) -> Ending:
        if self._finish in _FAILURES:
            raise provider_error(self._finish)
        if not self._finish and not (self.done and self.drafts):
            raise truncated()
        if self._details:
            self._open("opaque", {"reasoning_details": [*_join_details(self._details)]})
        if "refusal" in self._fields or self._finish == "content_filter":
            return "refusal"
        return "length" if self._finish in ("length", "model_length") else "stop"

    def _add(self, field: str, text: str) -> None:
        if not text:
            return
        if not (draft := self._fields.get(field)):
            is_text = field in ("content", "refusal")
            draft = self._open("text") if is_text else self._open("reasoning", {"field": field})
            self._fields[field] = draft
        self._append(draft, text)

    def _read(self, event: bytes) -> None:
        chunk = _decode(event)
        if chunk.error or chunk.type == "error" or chunk.object == "error":
            raise classify(200, {}, event)
        if chunk.usage:
            self._counts = chunk.usage
        if not chunk.choices:
            return
        choice = chunk.choices[0]
        self._finish = choice.finish_reason or self._finish
        if not (delta := choice.delta):
            return
        if delta.reasoning_content:
            self._add("reasoning_content", delta.reasoning_content)
        elif delta.reasoning:
            self._add("reasoning", delta.reasoning)
        if isinstance(delta.content, str):
            self._add("content", delta.content)
        elif delta.content:
            self._read_content(delta.content, "content")
        if delta.refusal:
            self._add("refusal", delta.refusal)
        if delta.reasoning_details:
            self._details += delta.reasoning_details
            self.progressed |= any(map(_has_content, delta.reasoning_details))
        if delta.executed_tools:
            self.progressed = True
        for call in delta.tool_calls or ():
            self._read_call(call)

    def _read_content(self, content: object, field: str) -> None:
        match content:
            case str(text) | {"text": str(text)}:
                self._add(field, text)
            case {"thinking": thinking}:
                self._read_content(thinking, "thinking")
            case [*parts]:
                for part in parts:
                    self._read_content(part, field)

    def _read_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call = self._call_for(delta, function)
        self.progressed |= bool(function.arguments or (function.name and not call.tool))
        call.native["id"] = call.native["id"] or delta.id or None
        call.tool = call.tool or function.name or ""
        if delta.extra_content:
            call.native["extra_content"] = delta.extra_content
        if isinstance(function.arguments, dict):
            call.chunks.append(msgspec.json.encode(function.arguments).decode())
        elif function.arguments:
            call.chunks.append(function.arguments)

    def _call_for(self, delta: _CallDelta, function: _Function) -> Draft:
        """Finds the call that a delta extends: by id, else by index, else the last one."""
        index = delta.index
        call = self._by_index.get(index) if index is not None else None
        if call is None and self._calls and (index is None or not (delta.id or function.name)):
            call = self._calls[-1]
        if call and delta.id and call.native["id"] not in (None, delta.id):
            call = next((c for c in reversed(self._calls) if c.native["id"] == delta.id), None)
        # With ids and indexes that repeat, a second name after whole arguments is the only sign.
        if call and function.name and _is_new_call(call, function):
            call = None
        if call is None:
            self._calls.append(call := self._open("call"))
            call.native["id"] = None
        if index is not None:
            self._by_index[index] = call
        return call


def _is_new_call(call: Draft, function: _Function) -> bool:
    if call.tool and call.tool != function.name:
        return True
    ended = bool(call.chunks and call.chunks[-1].rstrip().endswith("}"))
    return ended and str(function.arguments).lstrip().startswith("{") and call.is_json


def _has_content(detail: Json) -> bool:
    return any(map(detail.get, ("text", "summary", "data", "signature")))


def _join_details(details: list[Json]) -> Iterator[Json]:
    """Joins the reasoning blocks that OpenRouter streams in pieces and must get back whole."""
    for _, group in itertools.groupby(details, lambda each: (each.get("type"), each.get("index"))):
        first, *rest = pieces = [*group]
        if (field := "summary" if "summary" in first else "text") in first:
            later = {key: value for piece in rest for key, value in piece.items() if value}
            yield first | later | {field: "".join(str(each.get(field) or "") for each in pieces)}
        else:
            yield from pieces


API = Api("/chat/completions", build_body, ChatReader)
