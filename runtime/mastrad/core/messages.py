"""What a conversation is made of, in no provider's spelling."""

import base64
from typing import Any, ClassVar, Literal, Self

import attrs
import msgspec

from mastrad.core.convert import JsonObject, converter, loader, text_or

Ending = Literal["stop", "length", "refusal", "interrupted"]
UNKNOWN_EFFECT = "Its effect is unknown: it may have done all, some or none of its work."


@attrs.frozen
class Usage:
    """Token counts. Cached tokens are part of the input, and reasoning is part of the output."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_input_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Self) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_input_tokens + other.cached_input_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


NO_USAGE = Usage()


@attrs.frozen
class Part:
    """Text, an image or a file, inside a message."""

    type: Literal["text", "image", "file"]
    text: str | None = None
    url: str | None = None
    data: bytes | None = None
    media_type: str | None = None
    name: str | None = None

    def __attrs_post_init__(self) -> None:
        inline = self.data and self.media_type
        whole, needs = {
            "text": (self.text is not None, "`text`"),
            "image": (self.url or inline, "`url`, or `data` and `media_type`"),
            "file": (inline, "`data` and `media_type`"),
        }[self.type]
        if not whole:
            raise ValueError(f"a part of type {self.type!r} needs {needs}")


@attrs.frozen
class Message:
    """One message of a run's input."""

    type: ClassVar = "message"
    content: str | tuple[Part, ...]
    role: Literal["user", "assistant", "system"] = "user"

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return " ".join(part.text or f"[{part.name or part.type}]" for part in self.content)


@attrs.frozen
class Call:
    """A model's request for a tool. `id` is ours; `native` is the provider's id and signatures."""

    id: str
    tool: str
    arguments: str
    native: JsonObject = attrs.Factory(lambda: JsonObject({}))


@attrs.frozen
class Reply:
    """One step's answer. `native` holds what is opaque in it, which goes back to its model only."""

    type: ClassVar = "reply"
    model: str
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    finish: Ending = "stop"
    usage: Usage = NO_USAGE
    native: JsonObject = attrs.Factory(lambda: JsonObject({}))
    cost: float | None = None
    """In dollars, if the model's price is known."""

    @property
    def is_answer(self) -> bool:
        """It says or does something, other than refuse."""
        return bool(self.text or self.calls) and self.finish != "refusal"


@attrs.frozen
class ToolResult:
    """How a call ended: a message to the model, and an event to the client."""

    type: ClassVar = "tool-result"
    call_id: str
    tool: str
    result: Any
    is_error: bool = False
    attachments: tuple[Part, ...] = ()

    @property
    def text(self) -> str:
        result = self.result
        return result if isinstance(result, str) else msgspec.json.encode(result).decode()


@attrs.frozen
class ToolSpec:
    """A tool as a model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


AnyMessage = Message | Reply | ToolResult


def _plain_result(entry: ToolResult) -> dict[str, Any]:
    """Fit for JSON, since it is an event too."""
    plain = {
        "call_id": entry.call_id,
        "tool": entry.tool,
        "result": entry.result,
        "is_error": entry.is_error,
    }
    if entry.attachments:
        plain["attachments"] = [
            {
                "type": part.type,
                "data": base64.b64encode(part.data or b"").decode(),
                "media_type": part.media_type,
                "name": part.name,
            }
            for part in entry.attachments
        ]
    return plain


converter.register_unstructure_hook(ToolResult, _plain_result)
loader.register_structure_hook(
    str | tuple[Part, ...],
    lambda value, _: value if isinstance(value, str) else loader.structure(value, tuple[Part, ...]),
)
text_or(tuple[Part, ...])
text_or(tuple[Message, ...])
