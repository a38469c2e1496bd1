"""Puts a streamed message together, with no I/O."""

import contextlib
from typing import Any

import msgspec

from mastrad.core.convert import Invalid, parse_json
from mastrad.core.messages import Ending, Usage
from mastrad.models.failures import classify
from mastrad.models.stream import Draft, Reader, cut_short, decoder, gave_up


class _Details(msgspec.Struct):
    thinking_tokens: int | None = None
    ephemeral_1h_input_tokens: int | None = None


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None


class _Message(msgspec.Struct):
    usage: _Usage | None = None


class _Delta(msgspec.Struct):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(msgspec.Struct):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: dict[str, Any] | None = None
    message: _Message | str | None = None
    usage: _Usage | None = None
    error: Any = None


_decode = decoder(_Event)

_ENDINGS: dict[str, Ending] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "compaction": "length",
    "server_timeout": "length",
    "refusal": "refusal",
}


class MessagesReader(Reader):
    api = "anthropic"

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._blocks: dict[int, Draft] = {}
        self._inputs: dict[Draft, list[str]] = {}
        self._stop_reason: str | None = None
        self._counts = _Usage()

    def cache_writes(self) -> dict[str, int]:
        lasting = (self._counts.cache_creation or _Details()).ephemeral_1h_input_tokens
        return {
            "cache_write_tokens": self._counts.cache_creation_input_tokens or 0,
            "cache_write_1h_tokens": lasting or 0,
        }

    def _usage(self) -> Usage:
        counts = self._counts
        cached = counts.cache_read_input_tokens or 0
        prompt = (counts.input_tokens or 0) + (counts.cache_creation_input_tokens or 0) + cached
        thinking = (counts.output_tokens_details or _Details()).thinking_tokens or 0
        return Usage(prompt, counts.output_tokens or 0, cached, thinking)

    def _ending(self) -> Ending:
        if not self._stop_reason:
            raise cut_short()
        if self._stop_reason == "schema_enforcement_failed":
            raise gave_up(self._stop_reason)
        self._close_inputs()
        return _ENDINGS.get(self._stop_reason, "stop")

    def _read(self, data: bytes) -> None:
        event = _decode(data)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._blocks[event.index] = self._start(event.content_block)
        elif event.type == "message_start" and isinstance(event.message, _Message):
            self._count(event.message.usage)
        elif event.type == "message_delta":
            self._count(event.usage)
            self._stop_reason = (event.delta and event.delta.stop_reason) or self._stop_reason
        elif event.type == "message_stop":
            self.done = True
        elif event.type == "error" or event.error:
            raise classify(200, {}, data)

    def _start(self, block: dict[str, Any]) -> Draft:
        match block:
            case {"type": "text"}:
                self._say(draft := self._open("text"), str(block.get("text") or ""))
            case {"type": "thinking"}:
                signed = {"type": "thinking", "signature": block.get("signature") or ""}
                self._say(
                    draft := self._open("reasoning", signed), str(block.get("thinking") or "")
                )
            case {"type": "redacted_thinking"}:
                draft = self._open("reasoning", block)
            case {"type": "tool_use"}:
                draft = self._open("call", {"id": block.get("id")}, str(block.get("name") or ""))
                if block.get("input"):  # else it is a placeholder, and deltas follow
                    draft.words.append(msgspec.json.encode(block["input"]).decode())
            case {"type": str()}:  # the work of a tool that Anthropic runs
                draft = self._open("opaque", block)
            case _:
                raise gave_up("it began a block of no type")
        return draft

    def _extend(self, index: int, delta: _Delta) -> None:
        if not (draft := self._blocks.get(index)):
            raise gave_up("it went on with a block that it had not begun")
        if draft.kind == "text":
            self._say(draft, delta.text or "")
        elif draft.kind == "reasoning":
            self._say(draft, delta.thinking or "")
            if delta.signature:
                draft.native["signature"] = delta.signature
        elif delta.partial_json:
            self._inputs.setdefault(draft, []).append(delta.partial_json)

    def _close_inputs(self) -> None:
        for draft, words in self._inputs.items():
            if draft.kind == "call":
                draft.words = words
            else:
                with contextlib.suppress(Invalid):
                    draft.native["input"] = parse_json("".join(words))

    def _count(self, usage: _Usage | None) -> None:
        """Each count is a running total."""
        for field in _Usage.__struct_fields__ if usage else ():
            if (value := getattr(usage, field)) is not None:
                setattr(self._counts, field, value)
