"""Anthropic's Messages API: builds requests and reads streams, with no I/O."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import msgspec

from mastrad.core.convert import Invalid, parse_json
from mastrad.core.messages import Ending, Message, Part, ToolResult, Usage
from mastrad.core.schema import JsonSchema
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.base import Json, ModelRequest
from mastrad.models.providers import Target
from mastrad.models.remote import Api
from mastrad.models.request import IMAGES_AND_PDF, Piece, Step, history_for
from mastrad.models.retry import classify
from mastrad.models.stream import Draft, Reader, provider_error, truncated

MAX_TOKENS = 32_000  # the field is required, and every model since Claude 4 allows this much
ANSWER_TOKENS = 4096

_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_THINKING = ("thinking", "redacted_thinking")

MAX_OPTIONAL, MAX_UNIONS = 24, 16  # past these, Anthropic refuses to compile a schema
MAX_NODES = 300

_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_KEPT = ("type", "enum", "const", "required", "description")
_DROPPED = ("$defs", "definitions", "$schema", "$id", "title", "additionalProperties")


def build_body(target: Target, request: ModelRequest) -> Json:
    options, extra = request.options, shared.provider_options(target, request)
    wanted = shared.enforced_schema(target, request)
    schema = output_schema(wanted) if wanted else None
    system = _texts(shared.instructions(request, enforced=bool(schema)))
    messages: list[Json] = []
    for role, blocks in _turns(target, request):
        if role == "system":
            system += blocks
        elif messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        elif blocks:
            messages.append({"role": role, "content": blocks})

    budget = 0
    match extra.get("thinking"):
        case {"budget_tokens": int(budget)} if _began_without_thinking(messages):
            del extra["thinking"]  # it cannot be turned on in mid-turn, as after a fallback
    if cache := extra.setdefault("cache_control", {"type": "ephemeral"}):
        _mark_for_cache(system, messages, cache)
    body = shared.drop_none(
        model=target.id,
        stream=True,
        max_tokens=options.max_output_tokens or max(MAX_TOKENS, budget + ANSWER_TOKENS),
        temperature=options.temperature,
        top_p=options.top_p,
        stop_sequences=options.stop,
        system=system or None,
        messages=messages,
    )
    if request.tools:
        body["tools"] = [schemas.declare(t, "input_schema", input_schema) for t in request.tools]
        if choice := options.tool_choice:
            free = _CHOICES.get(choice)
            body["tool_choice"] = {"type": free} if free else {"type": "tool", "name": choice}
    if schema:
        body["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return shared.overlay(body, extra)


def _turns(target: Target, request: ModelRequest) -> Iterator[tuple[str, list[Json]]]:
    for message in history_for(target, request.messages):
        match message:
            case Message():
                blocks = _blocks(shared.parts_of(message, IMAGES_AND_PDF))
                filler = shared.EMPTY_TEXT if message.role == "user" else ""
                yield message.role, blocks or _texts(filler)
            case Step():
                yield "assistant", [block for piece in message.pieces for block in _piece(piece)]
                yield "user", [_result(call.id, result) for call, result in message.results]


def _piece(piece: Piece) -> list[Json]:
    match piece.kind:
        case "text":
            return _texts(piece.text)
        case "call":
            arguments = msgspec.Raw(piece.text)
            return [{"type": "tool_use", "id": piece.id, "name": piece.tool, "input": arguments}]
        case "reasoning" if piece.native["type"] == "thinking":
            return [{**piece.native, "thinking": piece.text}]
        case _:
            return [piece.native]


def _result(id: str, result: ToolResult) -> Json:
    content: str | list[Json] = result.text
    if result.attachments:
        content = _texts(result.text) + _blocks(shared.adapt(result.attachments, IMAGES_AND_PDF))
    elif not result.text.strip():
        content = shared.EMPTY_TEXT
    block = {"type": "tool_result", "tool_use_id": id, "content": content}
    return block | {"is_error": True} if result.is_error else block


def _texts(text: str) -> list[Json]:
    """Makes a text block, or none for white space, which the API refuses."""
    return [{"type": "text", "text": text}] if text and not text.isspace() else []


def _blocks(parts: Iterable[Part]) -> list[Json]:
    blocks = []
    for part in parts:
        if part.type == "text":
            blocks += _texts(part.text or "")
        elif not part.data:
            blocks.append({"type": "image", "source": {"type": "url", "url": part.url}})
        else:
            source = {"type": "base64", "media_type": part.media_type, "data": part.data}
            kind, title = ("image", None) if part.type == "image" else ("document", part.name)
            blocks.append(shared.drop_none(type=kind, source=source, title=title))
    return blocks


def _turn_start(messages: list[Json]) -> int:
    """Finds the last user message that is not a list of tool results."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message["role"] == "user" and message["content"][0]["type"] != "tool_result":
            return index
    return 0


def _began_without_thinking(messages: list[Json]) -> bool:
    replies = messages[_turn_start(messages) + 1 :]
    return bool(replies) and replies[0]["content"][0]["type"] not in _THINKING


def _mark_for_cache(system: list[Json], messages: list[Json], cache: Any) -> None:
    """Adds cache breakpoints after the system prompt and after the earlier turns.

    The request's own `cache_control` marks only its end. Other threads share the system prompt,
    and the next turn shares the earlier ones, even if the memory's reminder after them changes.
    """
    start = _turn_start(messages)
    for blocks in system, messages[start - 1]["content"] if start else []:
        if blocks and blocks[-1]["type"] == "text":
            blocks[-1]["cache_control"] = cache


@schemas.cached_rewrite
def input_schema(schema: JsonSchema) -> JsonSchema:
    """Moves each parameter whose name the API refuses into `patternProperties`."""
    schema = schemas.portable(schema)
    for name in [name for name in schema["properties"] if not _PROPERTY.fullmatch(name)]:
        pattern = re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", name)
        schema.setdefault("patternProperties", {})[f"^{pattern}$"] = schema["properties"].pop(name)
    return schema


@schemas.cached_rewrite
def output_schema(schema: JsonSchema) -> JsonSchema | None:
    """Closes objects and moves bounds into descriptions. `None` if that rejects valid answers."""
    try:
        return _StrictSchema(schema).close(schema, ())
    except _Inexpressible:
        return None


class _Inexpressible(Exception):
    pass


class _StrictSchema:
    def __init__(self, root: JsonSchema) -> None:
        self._root = root
        self._optional = self._unions = self._nodes = 0

    def close(self, node: Any, inside: tuple[str, ...]) -> JsonSchema:
        self._nodes += 1
        if not isinstance(node, dict) or self._nodes > MAX_NODES or node.get("$ref") in inside:
            raise _Inexpressible
        rest = dict(node)
        if reference := rest.pop("$ref", None):
            return self.close(schemas.resolve(self._root, reference) | rest, (*inside, reference))

        closed = {key: rest.pop(key) for key in _KEPT if key in rest}
        kinds = closed.get("type", [])
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if members := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            closed["anyOf"] = [self.close(member, inside) for member in members]
        elif not kinds and "enum" not in closed and "const" not in closed:
            raise _Inexpressible
        if "object" in kinds:
            if not (fields := rest.pop("properties", None)) or rest.get("additionalProperties"):
                raise _Inexpressible
            closed["properties"] = {name: self.close(each, inside) for name, each in fields.items()}
            closed["additionalProperties"] = False
            self._optional += len(fields.keys() - closed.get("required", ()))
        if "array" in kinds:
            closed["items"] = self.close(rest.pop("items", None), inside)
        self._unions += bool(members) or len(kinds) > 1
        if self._optional > MAX_OPTIONAL or self._unions > MAX_UNIONS:
            raise _Inexpressible
        if bounds := {key: value for key, value in rest.items() if key not in _DROPPED}:
            note = msgspec.json.encode(bounds).decode()
            closed["description"] = f"{closed.get('description', '')} {note}".lstrip()
        return closed


class _Message(msgspec.Struct):
    usage: Json | None = None


class _Delta(msgspec.Struct):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    citation: Any = None
    stop_reason: str | None = None


class _Event(msgspec.Struct):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | str | None = None
    usage: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Event).decode

_LIMITS = "max_tokens", "model_context_window_exceeded"
_PAUSES = "pause_turn", "compaction", "server_timeout"


@attrs.define
class MessagesReader(Reader):
    _blocks: dict[int, Draft] = attrs.Factory(dict)
    _inputs: dict[Draft, list[str]] = attrs.Factory(dict)
    _stop_reason: str | None = None

    def cache_writes(self) -> dict[str, int]:
        return {
            "cache_write_tokens": self._count("cache_creation_input_tokens"),
            "cache_write_1h_tokens": self._count("cache_creation", "ephemeral_1h_input_tokens"),
        }

    def _usage(self) -> Usage:
        cached = self._count("cache_read_input_tokens")
        prompt = self._count("input_tokens") + self._count("cache_creation_input_tokens") + cached
        thinking = self._count("output_tokens_details", "thinking_tokens")
        return Usage(prompt, self._count("output_tokens"), cached, thinking)

    def _finish_reason(self) -> Ending:
        if not self._stop_reason:
            raise truncated()
        if self._stop_reason == "schema_enforcement_failed":
            raise provider_error(self._stop_reason)
        for draft, chunks in self._inputs.items():
            if draft.kind == "call":
                draft.chunks = chunks
            else:
                with contextlib.suppress(Invalid):
                    draft.native["input"] = parse_json("".join(chunks))
        if self._stop_reason == "refusal":
            return "refusal"
        return "length" if self._stop_reason in _LIMITS + _PAUSES else "stop"

    def _read(self, data: bytes) -> None:
        event = _decode(data)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._blocks[event.index] = self._start(event.content_block)
        elif event.type == "message_start" and isinstance(event.message, _Message):
            self._counts |= shared.drop_none(**event.message.usage or {})
        elif event.type == "message_delta":
            self._counts |= shared.drop_none(**event.usage or {})  # running totals
            self._stop_reason = (event.delta and event.delta.stop_reason) or self._stop_reason
        elif event.type == "message_stop":
            self.done = True
        elif event.type == "error" or event.error:
            raise classify(200, {}, data)

    def _start(self, block: Json) -> Draft:
        match block:
            case {"type": "text"}:
                self._append(draft := self._open("text"), str(block.get("text") or ""))
            case {"type": "thinking"}:
                signed = {"type": "thinking", "signature": block.get("signature") or ""}
                draft = self._open("reasoning", signed)
                self._append(draft, str(block.get("thinking") or ""))
            case {"type": "redacted_thinking"}:
                draft = self._open("reasoning", block)
            case {"type": "tool_use"}:
                draft = self._open("call", {"id": block.get("id")}, str(block.get("name") or ""))
                if block.get("input"):  # else it is a placeholder, and deltas follow
                    draft.chunks.append(msgspec.json.encode(block["input"]).decode())
            case {"type": str()}:  # the work of a tool that Anthropic runs
                draft = self._open("opaque", block)
            case _:
                raise provider_error("it began a block of no type")
        return draft

    def _extend(self, index: int, delta: _Delta) -> None:
        if not (draft := self._blocks.get(index)):
            raise provider_error("it continued a block that it had not begun")
        self.progressed |= bool(delta.signature or delta.partial_json or delta.citation)
        if draft.kind == "text":
            self._append(draft, delta.text or "")
        elif draft.kind == "reasoning":
            self._append(draft, delta.thinking or "")
            if delta.signature:
                draft.native["signature"] = delta.signature
        elif delta.partial_json:
            self._inputs.setdefault(draft, []).append(delta.partial_json)


# Later versions refuse `temperature` on every model, and fewer gateways know them.
_VERSION = {"anthropic-version": "2023-06-01"}
API = Api("/messages", build_body, MessagesReader, "x-api-key", _VERSION)
