"""Images and files for a model to see, from a tool or from the command line."""

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path

from mastrad.core.errors import MastradError
from mastrad.core.messages import Part

MAX_BYTES = 20 * 2**20
MAX_COUNT = 100
UNKNOWN_TYPE = "application/octet-stream"

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}


class Attachment:
    """An image or a file, from a path or from its bytes. A tool may return it, or data with it."""

    def __init__(
        self,
        source: bytes | str | os.PathLike[str],
        *,
        media_type: str | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(source, str | os.PathLike):
            data, name = _read(Path(source)), name or Path(source).name
        else:
            data = bytes(memoryview(source))
        label = name or "the attachment"
        if not data:
            raise _refusal(f"{label} is empty. Attach a file that has content.")
        media_type = media_type or _type_of(data, label)
        is_image = media_type.startswith("image/")
        self.part = Part(
            "image" if is_image else "file", data=data, media_type=media_type, name=name
        )

    def __str__(self) -> str:
        return f"[attached: {self.part.name or self.part.media_type}]"


def too_much(parts: Sequence[Part]) -> str | None:
    """Says what is wrong with sending these together, if anything."""
    if len(parts) > MAX_COUNT or sum(len(part.data or b"") for part in parts) > MAX_BYTES:
        return f"the attachments pass {MAX_COUNT} files or {MAX_BYTES >> 20} MiB. Attach less."
    return None


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _refusal(f"cannot attach {str(path)[:200]}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise _refusal(f"{path} is larger than {MAX_BYTES >> 20} MiB. Attach a smaller file.")
    return data


def _type_of(data: bytes, name: str) -> str:
    """Goes by content before name, since providers refuse an image that is not what it says."""
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data):
            return media_type
    if b"\0" not in data and _is_utf8(data):
        return "text/plain"
    import mimetypes  # slow to set up, and seldom needed

    guess = mimetypes.guess_type(name)[0] or UNKNOWN_TYPE
    if guess.startswith(("text/", "application/json")) or data.startswith(codecs.BOM_UTF16_LE):
        raise _refusal(f"{name} is not UTF-8 text. Save it as UTF-8.")
    return UNKNOWN_TYPE if guess in _SIGNATURES else guess


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _refusal(message: str) -> MastradError:
    return MastradError("invalid_attachment", message)
