"""The base of every API's stream reader: events in, deltas and then a reply out.

A reply is gathered as drafts. Their text goes into the reply's own fields, which may be rewritten
before they are stored. `native` keeps only each draft's position, its length and its opaque data.
"""

import abc
from typing import Any, Literal

import attrs
import msgspec

from mastrad.core.convert import JsonObject, check_json
from mastrad.core.counting import MAX_VALUES, check_json_values
from mastrad.core.events import ReasoningDelta, TextDelta
from mastrad.core.ids import new_call_id
from mastrad.core.messages import Call, Ending, Reply, Usage
from mastrad.models.base import Json, ModelError, Recovery
from mastrad.models.providers import Target
from mastrad.models.retry import classify, excerpt
from mastrad.net.sse import EventStream

Kind = Literal["text", "reasoning", "call", "opaque"]
Layout = list[tuple[Kind, int, Json]]
Delta = TextDelta | ReasoningDelta

MAX_TOKENS = 2**32

_DELTAS: dict[Kind, type[Delta]] = {"text": TextDelta, "reasoning": ReasoningDelta}


@attrs.define(eq=False)
class Draft:
    """One piece of a reply while it is streamed. The text of a call is its arguments."""

    kind: Kind
    native: Json = attrs.Factory(dict)
    tool: str = ""
    chunks: list[str] = attrs.Factory(list)

    @property
    def text(self) -> str:
        return "".join(self.chunks)

    @property
    def is_json(self) -> bool:
        try:
            msgspec.json.decode(self.text, type=msgspec.Raw)
        except msgspec.DecodeError, RecursionError:
            return False
        return True


@attrs.define
class Reader(abc.ABC):
    _target: Target
    done: bool = False
    progressed: bool = False
    """Whether the last `feed` brought more of the reply, and not just pings or empty deltas."""
    drafts: list[Draft] = attrs.Factory(list)
    _events: EventStream = attrs.Factory(EventStream)
    _unframed: bytes | None = b""  # the start of the body, until it proves to be a stream
    _unsent: list[tuple[Kind, list[str]]] = attrs.Factory(list)
    _counts: Json = attrs.Factory(dict)  # the provider's usage object

    @abc.abstractmethod
    def _read(self, event: bytes) -> None:
        """Processes one event's data. Raises `ValueError` if it cannot be decoded."""

    @abc.abstractmethod
    def _finish_reason(self) -> Ending:
        """Returns why the reply ended. Raises `ModelError` if the stream held no whole reply."""

    @abc.abstractmethod
    def _usage(self) -> Usage: ...

    def cache_writes(self) -> dict[str, int]:
        """Counts the input tokens that are priced separately, under the price list's names."""
        return {}

    def feed(self, data: bytes) -> list[Delta]:
        """Returns the deltas in `data`, with adjacent ones of the same kind merged."""
        events, self.progressed = self._events.feed(data), False
        if self._unframed is not None:
            self._unframed = None if events else (self._unframed + data)[:4096]
        for name, event in events:
            if name == b"error":
                raise classify(200, {}, event)
            if event.strip() == b"[DONE]":
                self.done = True
            elif event:
                try:
                    if len(event) > MAX_VALUES:  # which spares each token a call
                        check_json_values(event)
                    self._read(event)
                except (ValueError, RecursionError) as error:
                    raise _unreadable(error) from None
            if self.done:
                break
        deltas = [_DELTAS[kind]("".join(chunks)) for kind, chunks in self._unsent]
        self._unsent.clear()
        return deltas

    def reply(self) -> Reply:
        if self._unframed and not self._unframed.startswith((b":", b"data:", b"event:")):
            raise classify(200, {}, self._unframed)
        try:
            return self._assemble(self._finish_reason())
        except (ValueError, RecursionError) as error:
            raise _unreadable(error) from None

    def _assemble(self, finish: Ending) -> Reply:
        text = reasoning = ""
        calls: list[Call] = []
        layout: Layout = []
        for draft in self.drafts if finish == "stop" else _safe_drafts(self.drafts, finish):
            content, opaque = draft.text, {k: v for k, v in draft.native.items() if v is not None}
            if draft.kind == "call":
                calls.append(Call(new_call_id(), draft.tool, content, JsonObject(opaque)))
                content, opaque = "", {}
            elif draft.kind == "text":
                text += content
            elif draft.kind == "reasoning":
                reasoning += content
            layout.append((draft.kind, len(content), opaque))
        plain = all(kind == "text" and not opaque for kind, _, opaque in layout)
        native = JsonObject({} if plain else {"api": self._target.provider.api, "layout": layout})
        check_json([native, *(call.native for call in calls)])  # or the journal could not hold it
        usage = self._usage()
        return Reply(self._target.name, text, reasoning, tuple(calls), finish, usage, native)

    def _count(self, *path: str) -> int:
        """Returns the token count at `path` in the usage object; 0 if it is absent or absurd."""
        value: Any = self._counts
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value if type(value) is int and 0 <= value < MAX_TOKENS else 0

    def _open(self, kind: Kind, native: Json | None = None, tool: str = "") -> Draft:
        self.drafts.append(draft := Draft(kind, native or {}, tool))
        self.progressed |= bool(native or tool)
        return draft

    def _append(self, draft: Draft, text: str) -> None:
        """Adds text or reasoning to a draft, and to the deltas that `feed` returns."""
        if not text:
            return
        draft.chunks.append(text)
        self.progressed = True
        if self._unsent and self._unsent[-1][0] == draft.kind:
            self._unsent[-1][1].append(text)
        else:
            self._unsent.append((draft.kind, [text]))


def _unreadable(error: Exception) -> ModelError:
    return ModelError(Recovery.RETRY, f"the stream held an unreadable event: {error}.")


def truncated() -> ModelError:
    return ModelError(Recovery.RETRY, "the stream ended before the reply did.")


def provider_error(reason: str, recovery: Recovery = Recovery.RETRY) -> ModelError:
    return ModelError(recovery, f"the provider gave up: {excerpt(reason)}")


def _safe_drafts(drafts: list[Draft], finish: Ending) -> list[Draft]:
    """Keeps the parts of a truncated or refused reply that are safe to run and to send back."""
    calls = [draft for draft in drafts if draft.kind == "call" and finish == "length"]
    whole = set(calls if calls and calls[-1].is_json else calls[:-1])
    return [draft for draft in drafts if draft.kind in _DELTAS or draft in whole]
