"""Spells a request in the Gemini API."""

import mimetypes
from collections.abc import Iterator

import msgspec

from mastrad.core.messages import Message, Part, ToolResult
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.api import Json, Target
from mastrad.models.base import ModelRequest
from mastrad.models.history import Piece, Step, retell

_READABLE = ("image/png", "image/jpeg", "image/webp", "image/hei", shared.PDF, "audio/", "video/")
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def build_body(target: Target, request: ModelRequest) -> Json:
    options, schema = request.options, shared.enforceable(target, request)
    if request.tools and target.id.startswith("gemini-2"):  # which takes tools or a schema
        schema = None
    prompt = shared.instructions(request, enforced=bool(schema))
    system = [{"text": prompt}] if prompt else []
    contents: list[Json] = []
    for role, parts in _turns(target, request):
        last = contents[-1] if contents else None
        if role == "system":
            system += parts
        elif last and last["role"] == role and "functionResponse" not in last["parts"][0]:
            last["parts"] += parts
        elif parts:
            contents.append({"role": role, "parts": parts})

    config = shared.given(
        temperature=options.temperature,
        topP=options.top_p,
        stopSequences=options.stop,
        maxOutputTokens=options.max_output_tokens,
        responseMimeType=schema and "application/json",
        responseJsonSchema=schema,
    )
    body = shared.given(
        systemInstruction={"parts": system} if system else None,
        generationConfig=config or None,
        contents=contents,
    )
    if request.tools:
        functions = [schemas.declare(tool, "parametersJsonSchema") for tool in request.tools]
        body["tools"] = [{"functionDeclarations": functions}]
        if choice := options.tool_choice:
            only = {} if choice in _MODES else {"allowedFunctionNames": [choice]}
            body["toolConfig"] = {
                "functionCallingConfig": {"mode": _MODES.get(choice, "ANY"), **only}
            }
    return shared.overlay(body, shared.provider_options(target, request))


def _turns(target: Target, request: ModelRequest) -> Iterator[tuple[str, list[Json]]]:
    for said in retell(target, request.messages):
        match said:
            case Message():
                parts = [_part(p) for p in shared.parts_of(said, _READABLE) if p.text != ""]
                role = "model" if said.role == "assistant" else said.role
                yield role, parts or [{"text": shared.NO_WORDS}]
            case Step():
                yield "model", [*_reply(said)]
                yield "user", [_result(call, result) for call, result in said.results]
                yield "user", [*map(_part, shared.attached(said, _READABLE))]


def _reply(step: Step) -> Iterator[Json]:
    """Each signature goes back on the part that carried it."""
    for piece in step.pieces:
        if piece.kind == "call":
            signature = piece.native.get("thoughtSignature") if step.own else shared.NO_SIGNATURE
            call = _naming(piece) | {"args": msgspec.Raw(piece.text)}
            yield shared.given(functionCall=call, thoughtSignature=signature)
        elif piece.kind == "opaque":
            yield piece.native
        elif piece.text or piece.native:
            thought = piece.kind == "reasoning" or None
            yield shared.given(text=piece.text, thought=thought, **piece.native)


def _result(call: Piece, result: ToolResult) -> Json:
    # As text, since Gemini would take a `$ref` in a tool's data for a reference to a part.
    response = {"error" if result.is_error else "output": result.text}
    return {"functionResponse": _naming(call) | {"response": response}}


def _naming(call: Piece) -> Json:
    """An id is sent only where Gemini gave one."""
    return shared.given(name=call.tool, id=call.id if "id" in call.native else None)


def _part(part: Part) -> Json:
    if part.type == "text":
        return {"text": part.text}
    if part.data:
        return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
    url = part.url or ""
    media_type = part.media_type or mimetypes.guess_type(url.partition("?")[0])[0] or "image/jpeg"
    return {"fileData": {"mimeType": media_type, "fileUri": url}}
