"""Spells a request in the Messages API."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from mastrad.core.messages import Message, Part, ToolResult
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.anthropic.schemas import input_schema, output_schema
from mastrad.models.api import Json, Target
from mastrad.models.base import ModelRequest
from mastrad.models.history import Piece, Step, retell
from mastrad.models.request import IMAGES_AND_PDF

MAX_TOKENS = 32_000  # the field is required, and every model since Claude 4 allows this much
ROOM_AFTER_THINKING = 4096

_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_THINKING = ("thinking", "redacted_thinking")


def build_body(target: Target, request: ModelRequest) -> Json:
    options, extra = request.options, shared.provider_options(target, request)
    wanted = shared.enforceable(target, request)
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
    body = shared.given(
        model=target.id,
        stream=True,
        max_tokens=options.max_output_tokens or max(MAX_TOKENS, budget + ROOM_AFTER_THINKING),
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
    for said in retell(target, request.messages):
        match said:
            case Message():
                blocks = _blocks(shared.parts_of(said, IMAGES_AND_PDF))
                yield said.role, blocks or _texts(shared.NO_WORDS if said.role == "user" else "")
            case Step():
                yield "assistant", [block for piece in said.pieces for block in _piece(piece)]
                yield "user", [_result(call.id, result) for call, result in said.results]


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
        content = _texts(result.text) + _blocks(shared.fit(result.attachments, IMAGES_AND_PDF))
    elif not result.text.strip():
        content = shared.NO_WORDS
    block = {"type": "tool_result", "tool_use_id": id, "content": content}
    return block | {"is_error": True} if result.is_error else block


def _texts(text: str) -> list[Json]:
    """A block of nothing but white space is refused."""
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
            blocks.append(shared.given(type=kind, source=source, title=title))
    return blocks


def _turn_start(messages: list[Json]) -> int:
    """Where the last message is that is the user's own, and not a tool's results."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message["role"] == "user" and message["content"][0]["type"] != "tool_result":
            return index
    return 0


def _began_without_thinking(messages: list[Json]) -> bool:
    replies = messages[_turn_start(messages) + 1 :]
    return bool(replies) and replies[0]["content"][0]["type"] not in _THINKING


def _mark_for_cache(system: list[Json], messages: list[Json], cache: Any) -> None:
    """The request's own `cache_control` follows its end. These two outlast the turn.

    Other threads share the system prompt, and the next turn shares the earlier ones, even when
    the memory's reminder, which comes after them, has changed.
    """
    start = _turn_start(messages)
    for blocks in system, messages[start - 1]["content"] if start else []:
        if blocks and blocks[-1]["type"] == "text":
            blocks[-1]["cache_control"] = cache
