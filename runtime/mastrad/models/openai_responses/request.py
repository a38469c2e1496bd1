"""Spells a request in the Responses API."""

import re
from collections.abc import Iterator

from mastrad.core.messages import Message, Part, ToolResult
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.api import Json, Target
from mastrad.models.base import ModelRequest
from mastrad.models.history import Piece, Step, retell

_READABLE = (*shared.IMAGES_AND_PDF, "application/msword", "application/vnd.openxmlformats-")
_NEVER_REASONS = re.compile(r"gpt-[34]|chatgpt")  # and refuses to be asked for its reasoning


def build_body(target: Target, request: ModelRequest) -> Json:
    options, schema = request.options, shared.enforceable(target, request)
    body = shared.given(
        model=target.id,
        stream=True,
        store=False,
        include=None if _NEVER_REASONS.search(target.id) else ["reasoning.encrypted_content"],
        temperature=options.temperature,
        top_p=options.top_p,
        max_output_tokens=options.max_output_tokens,
        instructions=shared.instructions(request, enforced=bool(schema)) or None,
        input=[*_items(target, request)],
    )
    # Strict mode would make every optional field a required one.
    if request.tools:
        body["tools"] = [
            {"type": "function", "strict": False, **schemas.declare(tool, "parameters")}
            for tool in request.tools
        ]
        if (choice := options.tool_choice) in ("auto", "none", "required"):
            body["tool_choice"] = choice
        elif choice:
            body["tool_choice"] = {"type": "function", "name": choice}
    if schema:
        form = {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
        body["text"] = {"format": form}
    return shared.overlay(body, shared.provider_options(target, request))


def _items(target: Target, request: ModelRequest) -> Iterator[Json]:
    for said in retell(target, request.messages):
        match said:
            case Message(content=tuple(), role="user"):
                parts = shared.parts_of(said, _READABLE)
                yield {"type": "message", "role": "user", "content": [*map(_part, parts)]}
            case Message():
                yield {"type": "message", "role": said.role, "content": said.text}
            case Step():
                yield from _reply(said.pieces)
                for call, result in said.results:
                    output = _output(result)
                    yield {"type": "function_call_output", "call_id": call.id, "output": output}


def _reply(pieces: list[Piece]) -> Iterator[Json]:
    """An item's id ties it to the reasoning before it, so it is sent only after that."""
    tied = False
    for piece in pieces:
        native = piece.native
        id = native.get("item") if tied else None
        match piece.kind:
            case "reasoning" if "encrypted_content" in native or native.get("raw"):
                tied = True
                yield _reasoning(piece)
            case "text" if piece.text:
                message = shared.given(type="message", role="assistant", phase=native.get("phase"))
                part = {"type": "output_text", "text": piece.text, "annotations": []}
                whole = {"id": id, "status": "completed", "content": [part]}
                yield message | (whole if id else {"content": piece.text})
            case "call":
                yield shared.given(
                    type="function_call",
                    id=id,
                    call_id=piece.id,
                    name=piece.tool,
                    arguments=piece.text,
                )
            case "opaque" if tied and native.get("type"):
                yield native


def _reasoning(piece: Piece) -> Json:
    native = piece.native
    item = shared.given(
        type="reasoning", id=native.get("item"), encrypted_content=native.get("encrypted_content")
    )
    if native.get("raw"):
        return item | {"summary": [], "content": [{"type": "reasoning_text", "text": piece.text}]}
    return item | {"summary": [{"type": "summary_text", "text": piece.text}] if piece.text else []}


def _output(result: ToolResult) -> str | list[Json]:
    if not result.attachments:
        return result.text
    return [*map(_part, shared.fit([Part("text", result.text), *result.attachments], _READABLE))]


def _part(part: Part) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    url = shared.as_url(part)
    if part.type == "image":
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": url}
