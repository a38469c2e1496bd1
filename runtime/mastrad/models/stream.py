"""What reading a stream is on every API: events in, deltas and then a reply out.

A reply is gathered as pieces. Their words go into the reply's own fields, which may be rewritten
before they are stored. `native` keeps only each piece's place, its length and what is opaque in it.
"""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

import attrs
import msgspec

from mastrad.core.convert import JsonObject, check_json
from mastrad.core.events import ReasoningDelta, TextDelta
from mastrad.core.ids import new_call_id
from mastrad.core.messages import Call, Ending, Reply, Usage
from mastrad.models.base import ModelError, Recovery
from mastrad.models.failures import classify, excerpt
from mastrad.net.sse import EventStream

T = TypeVar("T")
Kind = Literal["text", "reasoning", "call", "opaque"]

MAX_TOKENS = 2**32

_DELTAS: dict[Kind, type[TextDelta | ReasoningDelta]] = {
    "text": TextDelta,
    "reasoning": ReasoningDelta,
}


@attrs.define(eq=False)
class Draft:
    """A piece of a reply, as it arrives. The words of a call are its arguments."""

    kind: Kind
    native: dict[str, Any] = attrs.Factory(dict)
    tool: str = ""
    words: list[str] = attrs.Factory(list)

    @property
    def text(self) -> str:
        return "".join(self.words)

    @property
    def is_json(self) -> bool:
        try:
            msgspec.json.decode(self.text, type=msgspec.Raw)
        except (msgspec.DecodeError, RecursionError):
            return False
        return True


class Reader(abc.ABC):
    api: ClassVar[str]

    def __init__(self, model: str) -> None:
        self.done = False
        self.drafts: list[Draft] = []
        self._model = model
        self._events = EventStream()
        self._unframed: bytes | None = b""  # the start of the body, until it proves to be a stream
        self._fresh: list[tuple[Kind, list[str]]] = []
        self._counts: dict[str, Any] = {}  # the provider's usage object

    @abc.abstractmethod
    def _read(self, event: bytes) -> None:
        """Takes in one event's data."""

    @abc.abstractmethod
    def _ending(self) -> Ending:
        """Raises `ModelError` unless the stream held a whole reply."""

    @abc.abstractmethod
    def _usage(self) -> Usage: ...

    def cache_writes(self) -> dict[str, int]:
        """Input tokens that have a price of their own, under the price list's names."""
        return {}

    def feed(self, data: bytes) -> list[TextDelta | ReasoningDelta]:
        """The deltas in `data`, with neighbours of one kind merged."""
        events = self._events.feed(data)
        if self._unframed is not None:
            self._unframed = None if events else (self._unframed + data)[:4096]
        for name, event in events:
            if name == b"error":
                raise classify(200, {}, event)
            if event.strip() == b"[DONE]":
                self.done = True
            elif event:
                try:
                    self._read(event)
                except RecursionError as error:
                    raise _unreadable(error) from None
            if self.done:
                break
        deltas = [_DELTAS[kind]("".join(words)) for kind, words in self._fresh]
        self._fresh.clear()
        return deltas

    def reply(self) -> Reply:
        if self._unframed and not self._unframed.startswith((b":", b"data:", b"event:")):
            raise classify(200, {}, self._unframed)
        finish = self._ending()
        text = reasoning = ""
        calls: list[Call] = []
        layout: list[tuple[Kind, int, dict[str, Any]]] = []
        for draft in self.drafts if finish == "stop" else _salvage(self.drafts, finish):
            words, opaque = draft.text, {k: v for k, v in draft.native.items() if v is not None}
            if draft.kind == "call":
                calls.append(Call(new_call_id(), draft.tool, words, JsonObject(opaque)))
                words, opaque = "", {}
            elif draft.kind == "text":
                text += words
            elif draft.kind == "reasoning":
                reasoning += words
            layout.append((draft.kind, len(words), opaque))
        plain = all(kind == "text" and not opaque for kind, _, opaque in layout)
        native = JsonObject({} if plain else {"api": self.api, "layout": layout})
        try:  # what could not be read back from the journal would end its thread
            check_json([native, *(call.native for call in calls)])
        except ValueError as error:
            raise _unreadable(error) from None
        return Reply(self._model, text, reasoning, tuple(calls), finish, self._usage(), native)

    def _count(self, *path: str) -> int:
        """Returns the token count at `path` in the usage object; 0 if it is absent or absurd."""
        value: Any = self._counts
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        return value if type(value) is int and 0 <= value < MAX_TOKENS else 0

    def _open(self, kind: Kind, native: dict[str, Any] | None = None, tool: str = "") -> Draft:
        self.drafts.append(draft := Draft(kind, native or {}, tool))
        return draft

    def _say(self, draft: Draft, words: str) -> None:
        """Adds to a piece of text or reasoning, and to what is streamed."""
        if not words:
            return
        draft.words.append(words)
        if self._fresh and self._fresh[-1][0] == draft.kind:
            self._fresh[-1][1].append(words)
        else:
            self._fresh.append((draft.kind, [words]))


def decoder(cls: type[T]) -> Callable[[bytes | msgspec.Raw], T]:
    decode = msgspec.json.Decoder(cls).decode

    def read(event: bytes | msgspec.Raw) -> T:
        try:
            return decode(event)
        except ValueError as error:
            raise _unreadable(error) from None

    return read


def _unreadable(error: Exception) -> ModelError:
    return ModelError(Recovery.RETRY, f"the stream held an unreadable event: {error}.")


def cut_short() -> ModelError:
    return ModelError(Recovery.RETRY, "the stream ended before the reply did.")


def gave_up(reason: str, recovery: Recovery = Recovery.RETRY) -> ModelError:
    return ModelError(recovery, f"the provider gave up: {excerpt(reason)}")


def _salvage(drafts: list[Draft], finish: Ending) -> list[Draft]:
    """Of a reply that did not end well, what is safe to run, and to send back."""
    last_call = next((draft for draft in reversed(drafts) if draft.kind == "call"), None)
    return [
        draft
        for draft in drafts
        if draft.kind in _DELTAS
        or (
            draft.kind == "call"
            and finish == "length"
            and (draft is not last_call or draft.is_json)
        )
    ]
