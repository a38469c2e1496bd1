"""Puts a streamed answer together, with no I/O."""

from typing import Any

import msgspec

from mastrad.core.messages import Ending, Usage
from mastrad.models.base import Recovery, StaleReasoning
from mastrad.models.failures import classify
from mastrad.models.stream import Kind, Reader, cut_short, decoder, gave_up


class _Content(msgspec.Struct):
    parts: list[dict[str, Any]] | None = None


class _Candidate(msgspec.Struct, rename="camel"):
    index: int = 0
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None


class _Feedback(msgspec.Struct, rename="camel"):
    block_reason: str | None = None


class _Usage(msgspec.Struct, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _Chunk(msgspec.Struct, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: _Usage | None = None
    error: Any = None


_decode = decoder(_Chunk)

_FILTERS = ("SAFETY", "RECITATION", "PROHIBITED_CONTENT")
_REFUSALS = (
    *_FILTERS,
    *(f"IMAGE_{reason}" for reason in _FILTERS),
    *("LANGUAGE", "BLOCKLIST", "SPII", "ESCALATION", "MODEL_ARMOR"),
)
_ENDINGS: dict[str, Ending] = {
    "STOP": "stop",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(_REFUSALS, "refusal"),
}


class GeminiReader(Reader):
    api = "gemini"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._last: _Candidate | None = None
        self._blocked = False
        self._counts = _Usage()

    def _usage(self) -> Usage:
        counts = self._counts
        prompt = (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0)
        thoughts = counts.thoughts_token_count or 0
        output = (counts.candidates_token_count or 0) + thoughts
        return Usage(prompt, output, counts.cached_content_token_count or 0, thoughts)

    def _ending(self) -> Ending:
        if self._blocked:
            return "refusal"
        if not self._last or not (reason := self._last.finish_reason):
            raise cut_short()
        if ending := _ENDINGS.get(reason):
            return ending
        if reason == "MISSING_THOUGHT_SIGNATURE":
            raise StaleReasoning(gave_up(reason).message)
        recovery = Recovery.FALL_BACK if reason == "PUP_LIMITED_DISABLED" else Recovery.RETRY
        raise gave_up(f"{reason}. {self._last.finish_message or ''}".strip(), recovery)

    def _read(self, event: bytes) -> None:
        chunk = _decode(event)
        if chunk.error:
            raise classify(200, {}, event)
        if chunk.usage_metadata and chunk.usage_metadata.prompt_token_count is not None:
            self._counts = chunk.usage_metadata  # a running total
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self._blocked = True
        for candidate in chunk.candidates or ():
            if candidate.index:
                continue
            if candidate.finish_reason:
                self._last = candidate
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(part)

    def _read_part(self, part: dict[str, Any]) -> None:
        signature = part.get("thoughtSignature")
        signed = {"thoughtSignature": signature} if signature else {}
        if isinstance(text := part.get("text"), str):
            kind: Kind = "reasoning" if part.get("thought") else "text"
            last = self.drafts[-1] if self.drafts else None
            if last and last.kind == kind and not last.native and not signed:
                self._say(last, text)
            elif text or signed:  # a signed part is never merged with another
                self._say(self._open(kind, signed), text)
        elif isinstance(call := part.get("functionCall"), dict):
            tool = str(call.get("name") or "")
            draft = self._open("call", {"id": call.get("id") or None, **signed}, tool)
            draft.words.append(msgspec.json.encode(call.get("args") or {}).decode())
        elif text is not None or call is not None:
            raise gave_up("it sent a part that is neither text nor a call")
        elif part:  # an image, or the work of a tool that Google runs
            self._open("opaque", part)
