"""Puts a streamed response together, with no I/O.

Deltas are for showing. An item counts once it is done, which is when it comes whole.
"""

from typing import Any

import msgspec

from mastrad.core.messages import Ending, Usage
from mastrad.models.failures import classify
from mastrad.models.stream import Draft, Kind, Reader, cut_short, decoder

_NULL = msgspec.Raw(b"null")


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Incomplete(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    status: str | None = None
    error: Any = None
    incomplete_details: _Incomplete | None = None
    usage: _Usage | None = None
    output: msgspec.Raw = _NULL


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
    item: msgspec.Raw = msgspec.Raw(b"{}")
    response: _Response | None = None
    error: Any = None


_decode, _decode_item, _decode_any = decoder(_Event), decoder(_Item), decoder(dict[str, Any])
_decode_output = decoder(list[msgspec.Raw])

_KINDS: dict[str, Kind] = {"message": "text", "reasoning": "reasoning", "function_call": "call"}
_DELTAS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
}
_BETWEEN_SUMMARIES = "\n\n"


class ResponsesReader(Reader):
    api = "openai-responses"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._items: dict[tuple[Kind, int | str | None], Draft] = {}
        self._whole: set[Draft] = set()
        self._response: _Response | None = None
        self._counts = _Usage()
        self._refused = False

    def cache_writes(self) -> dict[str, int]:
        details = self._counts.input_tokens_details
        return {"cache_write_tokens": details.cache_write_tokens or 0} if details else {}

    def _usage(self) -> Usage:
        counts = self._counts
        cached = (counts.input_tokens_details or _Details()).cached_tokens or 0
        reasoning = (counts.output_tokens_details or _Details()).reasoning_tokens or 0
        return Usage(counts.input_tokens or 0, counts.output_tokens or 0, cached, reasoning)

    def _ending(self) -> Ending:
        if not (response := self._response):
            raise cut_short()
        reason = response.incomplete_details and response.incomplete_details.reason
        if self._refused or reason == "content_filter":
            return "refusal"
        if reason or response.status == "incomplete":
            self.drafts = [d for d in self.drafts if d.kind != "call" or d in self._whole]
            return "length"
        if any(draft.kind == "call" and draft not in self._whole for draft in self.drafts):
            raise cut_short()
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
                self._say(draft, event.delta)
            return
        match event.type:
            case "response.reasoning_summary_part.added" if event.summary_index:
                draft = self._draft("reasoning", event.output_index, event.item_id)
                self._say(draft, _BETWEEN_SUMMARIES)
            case "response.output_item.added":
                self._draft_of(_decode_item(event.item), event.output_index)
            case "response.output_item.done":
                self._complete(event.item, event.output_index)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(event.type.removeprefix("response."), event.response or _Response())
            case _ if event.type == "error" or event.error:
                raise classify(200, {}, data)

    def _draft(self, kind: Kind, index: int | None, id: str | None) -> Draft:
        """By index where there is one: some servers change an item's id at every event."""
        key = kind, id if index is None else index
        if not (draft := self._items.get(key)):
            draft = self._items[key] = self._open(kind)
        return draft

    def _draft_of(self, item: _Item, index: int | None) -> Draft:
        return self._draft(_KINDS.get(item.type, "opaque"), index, item.call_id or item.id)

    def _complete(self, raw: msgspec.Raw, index: int | None) -> None:
        item = _decode_item(raw)
        if (draft := self._draft_of(item, index)) in self._whole:
            return
        self._whole.add(draft)
        content = [_Content(item.content)] if isinstance(item.content, str) else item.content or []
        text = "".join(part.text or part.refusal or "" for part in content)
        match draft.kind:
            case "opaque":  # the work of a tool that OpenAI runs
                draft.native = _decode_any(raw)
                return
            case "call":
                draft.native, draft.tool = {"id": item.call_id, "item": item.id}, item.name or ""
                arguments = item.arguments or ""
                is_text = isinstance(arguments, str)
                draft.words = [arguments if is_text else msgspec.json.encode(arguments).decode()]
                return
            case "text":
                draft.native = {"item": item.id, "phase": item.phase}
                self._refused |= any(part.refusal for part in content)
            case "reasoning":
                draft.native |= {
                    "item": item.id,
                    "encrypted_content": item.encrypted_content or None,
                }
                if text:
                    draft.native["raw"] = True
                text = text or _BETWEEN_SUMMARIES.join(p.text or "" for p in item.summary or ())
        if text.startswith(streamed := draft.text):
            self._say(draft, text[len(streamed) :])

    def _end(self, status: str, response: _Response) -> None:
        response.status = response.status or status
        if response.error or response.status in ("failed", "cancelled"):
            error = response.error or f"the response ended as {response.status}"
            raise classify(200, {}, msgspec.json.encode({"error": error}))
        missed = not self.drafts or len(self._whole) < len(self.drafts)  # some servers skip `done`
        if missed and response.output != _NULL:
            by_id = any(not isinstance(key, int) for _, key in self._items)
            for index, item in enumerate(_decode_output(response.output)):
                self._complete(item, None if by_id else index)
        self._response, self._counts, self.done = response, response.usage or _Usage(), True
