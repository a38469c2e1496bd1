"""The attachments of earlier turns: their size, and the notes that take their place."""

from collections.abc import Iterable, Sequence

import attrs

from mastrad.core.messages import AnyMessage, Message, Part, Reply, ToolResult
from mastrad.core.text import BYTES_PER_TOKEN
from mastrad.models.request import TEXT_FILES

IMAGE_TOKENS = 1500  # providers scale an image down, so its bytes say little
FILE_BYTES_PER_TOKEN = 200


def attachments_of(message: AnyMessage) -> Sequence[Part]:
    if isinstance(message, ToolResult):
        return message.attachments
    if isinstance(message, Reply) or isinstance(message.content, str):
        return ()
    return [part for part in message.content if part.type != "text"]


def bytes_of(part: Part) -> int:
    return len(part.data or part.url or "")  # a `data:` URL holds the whole file


def tokens_of(part: Part) -> int:
    kind = (part.media_type or "image/").lower()
    if kind.startswith(TEXT_FILES):
        return bytes_of(part) // BYTES_PER_TOKEN
    if kind.startswith("image/"):
        return IMAGE_TOKENS
    return max(IMAGE_TOKENS, bytes_of(part) // FILE_BYTES_PER_TOKEN)


def without(message: AnyMessage, parts: Iterable[Part], reason: str) -> AnyMessage:
    """Replaces these attachments of the message with notes that name them."""
    notes = {id(part): _note(part, reason) for part in parts}
    if not notes or isinstance(message, Reply):
        return message
    if isinstance(message, ToolResult):
        kept = tuple(part for part in message.attachments if id(part) not in notes)
        text = "\n".join([message.text, *notes.values()])
        return attrs.evolve(message, result=text, attachments=kept)
    assert not isinstance(message.content, str)
    content = (Part("text", notes[id(p)]) if id(p) in notes else p for p in message.content)
    return Message(tuple(content), message.role)


def _note(part: Part, reason: str) -> str:
    name = (part.name or f"the {part.media_type or part.type} attachment")[:200]
    return f"[You can no longer see {name}: {reason}. Ask for it again if you need it.]"
