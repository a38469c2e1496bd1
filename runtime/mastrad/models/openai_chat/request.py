"""Spells a request in the Chat Completions API."""

from collections.abc import Iterator, Sequence

from mastrad.core.messages import AnyMessage, Part
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.api import Json, Target
from mastrad.models.base import ModelRequest
from mastrad.models.history import Step, retell
from mastrad.models.request import IMAGES_AND_PDF

# Gemini refuses a call that has no signature, as one from another model has, unless it gets this.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": shared.NO_SIGNATURE}}}


def build_body(target: Target, request: ModelRequest) -> Json:
    options, schema = request.options, shared.enforceable(target, request)
    system = shared.instructions(request, enforced=bool(schema))
    body = shared.given(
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
        body["tools"] = [
            {"type": "function", "function": schemas.declare(tool, "parameters")}
            for tool in request.tools
        ]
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
    for said in retell(target, messages):
        if isinstance(said, Step):
            yield _reply(said, {} if said.own else on_foreign_calls)
            for call, result in said.results:
                yield {"role": "tool", "tool_call_id": call.id, "content": result.text}
            if said.results and (parts := shared.attached(said, IMAGES_AND_PDF)):
                yield {"role": "user", "content": [*map(_part, parts)]}
        elif isinstance(said.content, str):
            yield {"role": said.role, "content": said.content}
        else:
            parts = shared.parts_of(said, IMAGES_AND_PDF)
            yield {"role": said.role, "content": [*map(_part, parts)]}


def _reply(step: Step, on_each_call: Json) -> Json:
    spelt: Json = {"role": "assistant"}
    text = ""
    for piece in step.pieces:
        match piece.kind:
            case "text":
                text += piece.text
            case "reasoning":
                spelt[piece.native["field"]] = piece.text
            case "opaque":
                spelt |= piece.native
            case "call":
                function = {"name": piece.tool, "arguments": piece.text}
                call = {"id": piece.id, "type": "function", "function": function}
                spelt.setdefault("tool_calls", []).append(on_each_call | piece.native | call)
    spelt["content"] = text or None
    if thinking := spelt.pop("thinking", None):  # Mistral's is a part of the content
        spelt["content"] = [{"type": "thinking", "thinking": [_part(Part("text", thinking))]}]
        spelt["content"] += [_part(Part("text", text))] if text else []
    return spelt


def _part(part: Part) -> Json:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if part.type == "image":
        return {"type": "image_url", "image_url": {"url": shared.as_url(part)}}
    file = {"filename": part.name or "file.pdf", "file_data": shared.as_url(part)}
    return {"type": "file", "file": file}
