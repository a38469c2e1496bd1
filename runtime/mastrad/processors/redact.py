"""Takes secrets and personal data out of input, tool results and replies."""

import collections
from typing import Any

import attrs

from mastrad.core.errors import MastradError, suggest
from mastrad.core.messages import Message
from mastrad.processors.definition import Processor
from mastrad.processors.patterns import KINDS, PATTERNS, SECRET_NAME, fold, settled

MAX_HELD = 32_768  # characters; each piece of a stream copies what is held, so it must be bounded


class Redact(Processor):
    """Replaces each match with its kind, as in `[email]`. With no kinds named, it finds all."""

    def __init__(self, *kinds: str) -> None:
        for kind in kinds:
            if kind not in KINDS:
                raise ValueError(f"Redact knows no kind {kind!r}. {suggest(str(kind), KINDS)}")
        self._kinds = kinds or KINDS
        self._patterns = [pattern for pattern in PATTERNS if pattern.kind in self._kinds]

    def text(self, text: str) -> str:
        """Matches that overlap become one, named for the first."""
        folded = fold(text)
        spans = [(*span, each.kind) for each in self._patterns for span in each.spans(folded)]
        pieces, done = [], 0
        for start, end, kind in sorted(spans, key=lambda span: span[0]):
            if start >= done:
                pieces += [text[done:start], f"[{kind}]"]
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    # These two are sync, so that a large text is searched in a thread.
    def process_input(self, messages: list[Message]) -> list[Message]:
        return [self._message(message) for message in messages]

    def process_tool_result(self, tool: str, result: Any) -> Any:
        return self._value(result)

    async def process_stream(self, text: str, final: bool) -> tuple[str, str]:
        cut = len(text) if final else settled(text)
        if len(text) - cut > MAX_HELD:
            message = f"over {MAX_HELD:,} characters of the reply could all be one secret."
            raise MastradError("too_large", message)
        return self.text(text[:cut]) if cut else "", text[cut:]

    def _message(self, message: Message) -> Message:
        if isinstance(content := message.content, str):
            return attrs.evolve(message, content=self.text(content))
        parts = (attrs.evolve(part, text=part.text and self.text(part.text)) for part in content)
        return attrs.evolve(message, content=tuple(parts))

    def _value(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case int() if value >= 10**13 and (clean := self.text(str(value))) != str(value):
                return clean  # a card's number
            case list():
                return [self._value(item) for item in value]
            case dict():
                return self._record(value)
        return value

    def _record(self, record: dict[str, Any]) -> dict[str, Any]:
        clean, seen = {}, collections.Counter[str]()
        for key, value in record.items():
            name = self.text(key)
            seen[name] += 1
            could_be = isinstance(value, str) or (isinstance(value, int) and value >= 10**5)
            named = could_be and "secret" in self._kinds and SECRET_NAME.search(fold(key))
            name += f" {seen[name]}" if seen[name] > 1 else ""  # or two addresses would merge
            clean[name] = "[secret]" if named and value else self._value(value)
        return clean
