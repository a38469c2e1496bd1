"""Google's Gemini API: builds requests and reads streams, with no I/O."""

import mimetypes
from collections.abc import Iterator
from typing import Any

import attrs
import msgspec

from mastrad.core.messages import Ending, Message, Part, ToolResult, Usage
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.base import Json, ModelRequest, Recovery, StaleReasoning
from mastrad.models.providers import Target
from mastrad.models.remote import Api
from mastrad.models.request import Piece, Step, history_for
from mastrad.models.retry import classify
from mastrad.models.stream import Kind, Reader, provider_error, truncated

_READABLE = ("image/png", "image/jpeg", "image/webp", "image/hei", shared.PDF, "audio/", "video/")
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}


def build_body(target: Target, request: ModelRequest) -> Json:
    options, schema = request.options, shared.enforced_schema(target, request)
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

    config = shared.drop_none(
        temperature=options.temperature,
        topP=options.top_p,
        stopSequences=options.stop,
        maxOutputTokens=options.max_output_tokens,
        responseMimeType=schema and "application/json",
        responseJsonSchema=schema,
    )
    body = shared.drop_none(
        systemInstruction={"parts": system} if system else None,
        generationConfig=config or None,
        contents=contents,
    )
    if request.tools:
        functions = [schemas.declare(tool, "parametersJsonSchema") for tool in request.tools]
        body["tools"] = [{"functionDeclarations": functions}]
        if choice := options.tool_choice:
            only = {} if choice in _MODES else {"allowedFunctionNames": [choice]}
            calling = {"mode": _MODES.get(choice, "ANY"), **only}
            body["toolConfig"] = {"functionCallingConfig": calling}
    return shared.overlay(body, shared.provider_options(target, request))


def _turns(target: Target, request: ModelRequest) -> Iterator[tuple[str, list[Json]]]:
    for message in history_for(target, request.messages):
        match message:
            case Message():
                parts = [_part(p) for p in shared.parts_of(message, _READABLE) if p.text != ""]
                role = "model" if message.role == "assistant" else message.role
                yield role, parts or [{"text": shared.EMPTY_TEXT}]
            case Step():
                yield "model", [*_reply(message)]
                yield "user", [_result(call, result) for call, result in message.results]
                yield "user", [*map(_part, shared.tool_attachments(message, _READABLE))]


def _reply(step: Step) -> Iterator[Json]:
    """Builds a reply's parts, with each signature on the part that carried it."""
    for piece in step.pieces:
        if piece.kind == "call":
            signature = piece.native.get("thoughtSignature") if step.own else shared.NO_SIGNATURE
            call = _call_identity(piece) | {"args": msgspec.Raw(piece.text)}
            yield shared.drop_none(functionCall=call, thoughtSignature=signature)
        elif piece.kind == "opaque":
            yield piece.native
        elif piece.text or piece.native:
            thought = piece.kind == "reasoning" or None
            yield shared.drop_none(text=piece.text, thought=thought, **piece.native)


def _result(call: Piece, result: ToolResult) -> Json:
    # As text, since Gemini would take a `$ref` in a tool's data for a reference to a part.
    response = {"error" if result.is_error else "output": result.text}
    return {"functionResponse": _call_identity(call) | {"response": response}}


def _call_identity(call: Piece) -> Json:
    """Names a call, with its id only if Gemini gave one."""
    return shared.drop_none(name=call.tool, id=call.id if "id" in call.native else None)


def _part(part: Part) -> Json:
    if part.type == "text":
        return {"text": part.text}
    if part.data:
        return {"inlineData": {"mimeType": part.media_type, "data": part.data}}
    url = part.url or ""
    media_type = part.media_type or mimetypes.guess_type(url.partition("?")[0])[0] or "image/jpeg"
    return {"fileData": {"mimeType": media_type, "fileUri": url}}


class _Content(msgspec.Struct):
    parts: list[Json] | None = None


class _Candidate(msgspec.Struct, rename="camel"):
    index: int = 0
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Chunk(msgspec.Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: Json | None = None
    usage_metadata: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode

_FILTERS = ("SAFETY", "RECITATION", "PROHIBITED_CONTENT")
_BLOCKS = ("LANGUAGE", "BLOCKLIST", "SPII", "ESCALATION", "MODEL_ARMOR")
_ENDINGS: dict[str, Ending] = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"}


@attrs.define
class GeminiReader(Reader):
    _last: _Candidate | None = None
    _blocked: bool = False

    def _usage(self) -> Usage:
        prompt = self._count("promptTokenCount") + self._count("toolUsePromptTokenCount")
        thoughts = self._count("thoughtsTokenCount")
        output = self._count("candidatesTokenCount") + thoughts
        return Usage(prompt, output, self._count("cachedContentTokenCount"), thoughts)

    def _finish_reason(self) -> Ending:
        if self._blocked:
            return "refusal"
        if not self._last or not (reason := self._last.finish_reason):
            raise truncated()
        if ending := _ENDINGS.get(reason):
            return ending
        if reason in _BLOCKS or reason.removeprefix("IMAGE_") in _FILTERS:
            return "refusal"
        if reason == "MISSING_THOUGHT_SIGNATURE":
            raise StaleReasoning(Recovery.NONE, provider_error(reason).message)
        recovery = Recovery.FALL_BACK if reason == "PUP_LIMITED_DISABLED" else Recovery.RETRY
        raise provider_error(f"{reason}. {self._last.finish_message or ''}".strip(), recovery)

    def _read(self, event: bytes) -> None:
        chunk = _decode(event)
        if chunk.error:
            raise classify(200, {}, event)
        if chunk.usage_metadata and chunk.usage_metadata.get("promptTokenCount") is not None:
            self._counts = chunk.usage_metadata  # a running total
        if chunk.prompt_feedback and chunk.prompt_feedback.get("blockReason"):
            self._blocked = True
        for candidate in chunk.candidates or ():
            if candidate.index:
                continue
            if candidate.finish_reason:
                self._last = candidate
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(part)

    def _read_part(self, part: Json) -> None:
        signature = part.get("thoughtSignature")
        signed = {"thoughtSignature": signature} if signature else {}
        if isinstance(text := part.get("text"), str):
            kind: Kind = "reasoning" if part.get("thought") else "text"
            last = self.drafts[-1] if self.drafts else None
            if last and last.kind == kind and not last.native and not signed:
                self._append(last, text)
            elif text or signed:  # a signed part is never merged with another
                self._append(self._open(kind, signed), text)
        elif isinstance(call := part.get("functionCall"), dict):
            tool = str(call.get("name") or "")
            draft = self._open("call", {"id": call.get("id") or None, **signed}, tool)
            draft.chunks.append(msgspec.json.encode(call.get("args") or {}).decode())
        elif text is not None or call is not None:
            raise provider_error("it sent a part that is neither text nor a call")
        elif part:  # an image, or the work of a tool that Google runs
            self._open("opaque", part)


_PATH = "/models/{model}:streamGenerateContent?alt=sse"
API = Api(_PATH, build_body, GeminiReader, "x-goog-api-key")
