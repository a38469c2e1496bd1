"""Converts the messages of OpenAI's and Mastra's clients into a run's input."""

import re
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from mastrad.core.errors import MastradError
from mastrad.web.exchange import unsupported

_DATA_URL = re.compile(r"data:([^;,]+)[^,]*;base64,", re.I)


class _Image(msgspec.Struct):
    url: str


class _File(msgspec.Struct):
    file_data: str | None = None
    filename: str | None = None


class _Part(msgspec.Struct):
    type: str
    text: str | None = None
    # OpenAI's
    image_url: _Image | None = None
    file: _File | None = None
    # Mastra's
    image: str | None = None
    data: str | None = None
    url: str | None = None
    filename: str | None = None
    media_type: str | None = msgspec.field(default=None, name="mediaType")
    mime_type: str | None = msgspec.field(default=None, name="mimeType")


class _Stored(msgspec.Struct):
    parts: list[_Part]


class Message(msgspec.Struct):
    role: Literal["user", "assistant", "system", "developer", "tool", "function"]
    content: str | list[_Part] | _Stored | None = None
    parts: list[_Part] | None = None


def to_input(messages: Iterable[Message | str]) -> list[dict[str, Any]]:
    """Converts messages, keeping only the text of the assistant's earlier turns."""
    input = []
    for message in messages:
        if isinstance(message, str):
            input.append({"role": "user", "content": message})
        elif message.role not in ("tool", "function") and (content := _content(message)):
            role = "system" if message.role == "developer" else message.role
            input.append({"role": role, "content": content})
    if not input:
        raise MastradError("invalid_params", "messages: none of them says anything. Add one.")
    return input


def _content(message: Message) -> Any:
    content = message.parts or message.content
    if not isinstance(parts := content.parts if isinstance(content, _Stored) else content, list):
        return parts
    if message.role != "user":
        return "\n\n".join(part.text for part in parts if part.type == "text" and part.text)
    return [_part(part) for part in parts]


def _part(part: _Part) -> dict[str, Any]:
    if part.type == "text":
        return {"type": "text", "text": part.text}
    if part.image_url:
        source, name = part.image_url.url, None
    elif part.file:
        source, name = part.file.file_data or "", part.file.filename
    else:
        source, name = part.image or part.data or part.url or "", part.filename
    if not source:
        raise unsupported(f"this {part.type[:40]!r} part", "Send text, an image or a file's data.")
    media_type = part.media_type or part.mime_type
    if inline := _DATA_URL.match(source):
        source, media_type = source[inline.end() :], inline[1].lower()
    is_image = part.type.startswith("image") or (media_type or "").startswith("image/")
    given = {"url": source} if ":" in source[:10] else {"data": source, "media_type": media_type}
    return {"type": "image", **given} if is_image else {"type": "file", "name": name, **given}
