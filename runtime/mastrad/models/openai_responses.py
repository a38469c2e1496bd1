"""OpenAI's Responses API: builds requests and reads streams, with no I/O.

Nothing is stored on the provider's side. Deltas are only for display: an item counts once its
`done` event brings it whole.
"""

import re
from collections.abc import Iterator
from typing import Any

import attrs
import msgspec
from msgspec import Raw

from mastrad.core.messages import Ending, Message, Part, ToolResult, Usage
from mastrad.models import request as shared
from mastrad.models import schemas
from mastrad.models.base import Json, ModelRequest
from mastrad.models.providers import Target
from mastrad.models.remote import Api
from mastrad.models.request import Piece, Step, history_for
from mastrad.models.retry import classify
from mastrad.models.stream import Draft, Kind, Reader, truncated

_READABLE = (*shared.IMAGES_AND_PDF, "application/msword", "application/vnd.openxmlformats-")
_NO_REASONING = re.compile(r"gpt-[34]|chatgpt")  # these refuse a request for their reasoning

_NULL = Raw(b"null")


def build_body(target: Target, request: ModelRequest) -> Json:
    options, schema = request.options, shared.enforced_schema(target, request)
    body = shared.drop_none(
        model=target.id,
        stream=True,
        store=False,
        include=None if _NO_REASONING.search(target.id) else ["reasoning.encrypted_content"],
        temperature=options.temperature,
        top_p=options.top_p,
        max_output_tokens=options.max_output_tokens,
        instructions=shared.instructions(request, enforced=bool(schema)) or None,
        input=[*_items(target, request)],
    )
    # Strict mode would make every optional field a required one.
    if request.tools:
        functions = (schemas.declare(tool, "parameters") for tool in request.tools)
        body["tools"] = [{"type": "function", "strict": False, **each} for each in functions]
        if (choice := options.tool_choice) in ("auto", "none", "required"):
            body["tool_choice"] = choice
        elif choice:
            body["tool_choice"] = {"type": "function", "name": choice}
    if schema:
        form = {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}
        body["text"] = {"format": form}
    return shared.overlay(body, shared.provider_options(target, request))


def _items(target: Target, request: ModelRequest) -> Iterator[Json]:
    for message in history_for(target, request.messages):
        match message:
            case Message(content=tuple(), role="user"):
                parts = shared.parts_of(message, _READABLE)
                yield {"type": "message", "role": "user", "content": [*map(_part, parts)]}
            case Message():
                yield {"type": "message", "role": message.role, "content": message.text}
            case Step():
                yield from _reply(message.pieces)
                for call, result in message.results:
                    output = _output(result)
                    yield {"type": "function_call_output", "call_id": call.id, "output": output}


def _reply(pieces: list[Piece]) -> Iterator[Json]:
    """Builds a reply's items. An id ties an item to earlier reasoning, so is sent only after it."""
    after_reasoning = False
    for piece in pieces:
        native = piece.native
        id = native.get("item") if after_reasoning else None
        match piece.kind:
            case "reasoning" if "encrypted_content" in native or native.get("raw"):
                after_reasoning = True
                yield _reasoning(piece)
            case "text" if piece.text:
                item = shared.drop_none(type="message", role="assistant", phase=native.get("phase"))
                part = {"type": "output_text", "text": piece.text, "annotations": []}
                whole = {"id": id, "status": "completed", "content": [part]}
                yield item | (whole if id else {"content": piece.text})
            case "call":
                call = {"call_id": piece.id, "name": piece.tool, "arguments": piece.text}
                yield shared.drop_none(type="function_call", id=id, **call)
            case "opaque" if after_reasoning and native.get("type"):
                yield native


def _reasoning(piece: Piece) -> Json:
    id, encrypted = piece.native.get("item"), piece.native.get("encrypted_content")
    item = shared.drop_none(type="reasoning", id=id, encrypted_content=encrypted)
    if piece.native.get("raw"):
        return item | {"summary": [], "content": [{"type": "reasoning_text", "text": piece.text}]}
    return item | {"summary": [{"type": "summary_text", "text": piece.text}] if piece.text else []}


def _output(result: ToolResult) -> str | list[Json]:
    if not result.attachments:
        return result.text
    return [*map(_part, shared.adapt([Part("text", result.text), *result.attachments], _READABLE))]


def _part(part: Part) -> Json:
    if part.type == "text":
        return {"type": "input_text", "text": part.text}
    url = shared.as_url(part)
    if part.type == "image":
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": url}


class _Response(msgspec.Struct):
    status: str | None = None
    error: Any = None
    incomplete_details: Json | None = None
    usage: Json | None = None
    output: Raw = _NULL


class _Content(msgspec.Struct):
    text: str | None = None
    refusal: str | None = None


class _Item(msgspec.Struct):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    phase: str | None = None
    encrypted_content: str | None = None
    content: list[_Content] | str | None = None
    summary: list[_Content] | None = None


class _Event(msgspec.Struct):
    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    summary_index: int | None = None
    delta: Any = None
    item: Raw = Raw(b"{}")
    response: _Response | None = None
    error: Any = None


_decode, _decode_item = msgspec.json.Decoder(_Event).decode, msgspec.json.Decoder(_Item).decode

_KINDS: dict[str, Kind] = {"message": "text", "reasoning": "reasoning", "function_call": "call"}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_BETWEEN_SUMMARIES = "\n\n"


@attrs.define
class ResponsesReader(Reader):
    _items: dict[tuple[Kind, int | str | None], Draft] = attrs.Factory(dict)
    _completed: set[Draft] = attrs.Factory(set)
    _response: _Response | None = None
    _refused: bool = False

    def cache_writes(self) -> dict[str, int]:
        return {"cache_write_tokens": self._count("input_tokens_details", "cache_write_tokens")}

    def _usage(self) -> Usage:
        cached = self._count("input_tokens_details", "cached_tokens")
        reasoning = self._count("output_tokens_details", "reasoning_tokens")
        return Usage(self._count("input_tokens"), self._count("output_tokens"), cached, reasoning)

    def _finish_reason(self) -> Ending:
        if not (response := self._response):
            raise truncated()
        reason = response.incomplete_details and response.incomplete_details.get("reason")
        if self._refused or reason == "content_filter":
            return "refusal"
        if reason or response.status == "incomplete":
            self.drafts = [d for d in self.drafts if d.kind != "call" or d in self._completed]
            return "length"
        if any(draft.kind == "call" and draft not in self._completed for draft in self.drafts):
            raise truncated()
        return "stop"

    def _read(self, data: bytes) -> None:
        event = _decode(data)
        if kind := _DELTAS.get(event.type):
            draft = self._draft(kind, event.output_index, event.item_id)
            if event.type == "response.refusal.delta":
                self._refused = True
            elif event.type == "response.reasoning_text.delta":
                draft.native["raw"] = True
            if isinstance(event.delta, str):
                self._append(draft, event.delta)
            return
        # Any other event of an item, such as a call's arguments or a step of a web search.
        if event.delta != "" and (event.item_id or event.output_index is not None):
            self.progressed = True
        match event.type:
            case "response.reasoning_summary_part.added" if event.summary_index:
                draft = self._draft("reasoning", event.output_index, event.item_id)
                self._append(draft, _BETWEEN_SUMMARIES)
            case "response.output_item.added":
                self._draft_of(_decode_item(event.item), event.output_index)
            case "response.output_item.done":
                self._complete(event.item, event.output_index)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event.type.removeprefix("response."), event.response or _Response())
            case _ if event.type == "error" or event.error:
                raise classify(200, {}, data)

    def _draft(self, kind: Kind, index: int | None, id: str | None) -> Draft:
        """Finds an item's draft, by index if possible: some servers change ids at every event."""
        key = kind, id if index is None else index
        if not (draft := self._items.get(key)):
            draft = self._items[key] = self._open(kind)
        return draft

    def _draft_of(self, item: _Item, index: int | None) -> Draft:
        return self._draft(_KINDS.get(item.type, "opaque"), index, item.call_id or item.id)

    def _complete(self, raw: Raw, index: int | None) -> None:
        item = _decode_item(raw)
        if (draft := self._draft_of(item, index)) in self._completed:
            return
        self._completed.add(draft)
        content = [_Content(item.content)] if isinstance(item.content, str) else item.content or []
        text = "".join(part.text or part.refusal or "" for part in content)
        match draft.kind:
            case "opaque":  # the work of a tool that OpenAI runs
                draft.native = msgspec.json.decode(raw, type=Json)
                return
            case "call":
                draft.native, draft.tool = {"id": item.call_id, "item": item.id}, item.name or ""
                arguments = item.arguments or ""
                is_text = isinstance(arguments, str)
                draft.chunks = [arguments if is_text else msgspec.json.encode(arguments).decode()]
                return
            case "text":
                draft.native = {"item": item.id, "phase": item.phase}
                self._refused |= any(part.refusal for part in content)
            case "reasoning":
                encrypted = item.encrypted_content or None
                draft.native |= {"item": item.id, "encrypted_content": encrypted}
                if text:
                    draft.native["raw"] = True
                text = text or _BETWEEN_SUMMARIES.join(p.text or "" for p in item.summary or ())
        if text.startswith(streamed := draft.text):
            self._append(draft, text[len(streamed) :])

    def _end(self, status: str, response: _Response) -> None:
        response.status = response.status or status
        if response.error or response.status in ("failed", "cancelled"):
            error = response.error or f"the response ended as {response.status}"
            raise classify(200, {}, msgspec.json.encode({"error": error}))
        missed = not self.drafts or len(self._completed) < len(self.drafts)
        if missed and response.output != _NULL:  # some servers skip `done`
            by_id = any(not isinstance(key, int) for _, key in self._items)
            for index, item in enumerate(msgspec.json.decode(response.output, type=list[Raw])):
                self._complete(item, None if by_id else index)
        self._response, self._counts, self.done = response, response.usage or {}, True


API = Api("/responses", build_body, ResponsesReader, takes_stop=False)
