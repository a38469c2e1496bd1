"""The parts of building a request that all APIs share: options, output schema, attachments."""

import base64
import contextlib
from collections.abc import Iterable

import attrs
import msgspec

from mastrad.core.messages import Message, Part
from mastrad.core.schema import JsonSchema
from mastrad.models.api import Json, Target
from mastrad.models.base import ModelRequest
from mastrad.models.history import Step

PDF = "application/pdf"
IMAGES_AND_PDF = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF)
EMPTY_TEXT = "(empty)"
"""Replaces an empty message, which some providers refuse."""
NO_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that another model made."""

# A client may set options, but not replace the prompt.
_CONVERSATION = ("messages", "input", "contents", "system", "instructions", "systemInstruction")
_TEXT_FILES = ("text/", "application/json", "application/xml", "image/svg")


def drop_none(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def provider_options(target: Target, request: ModelRequest) -> Json:
    """Merges the options for every provider with those under this provider's name, which win."""
    shared: Json = {}
    own: Json = {}
    for key, value in (request.options.provider_options or {}).items():
        if key not in target.all_providers or not isinstance(value, dict):
            shared[key] = value
        elif key == target.name.partition("/")[0]:
            own = value
    return {key: value for key, value in (shared | own).items() if key not in _CONVERSATION}


def overlay(body: Json, options: Json) -> Json:
    """Applies options to a body: maps are merged, `tools` are appended, null removes a field."""
    for key, value in options.items():
        ours = body.get(key)
        if value is None:
            body.pop(key, None)
        elif isinstance(ours, dict) and isinstance(value, dict) and key != "tool_choice":
            body[key] = overlay(dict(ours), value)
        else:
            body[key] = (
                [*ours, *value] if key == "tools" and ours and type(value) is list else value
            )
    return body


def enforced_schema(target: Target, request: ModelRequest) -> JsonSchema | None:
    """Returns the output schema, if this provider can enforce it on this request."""
    output, mode = request.options.output_schema, target.provider.response_format
    allowed = mode == "always" or (mode == "without-tools" and not request.tools)
    return output.schema if output and allowed and output.schema.get("type") == "object" else None


def instructions(request: ModelRequest, *, enforced: bool) -> str:
    """Returns the system prompt, with the output schema added unless the provider enforces it."""
    if enforced or not (output := request.options.output_schema):
        return request.system
    schema = msgspec.json.encode(output.schema).decode()
    return (
        f"{request.system}\n\nYour final answer must be JSON alone, valid for this schema: {schema}"
    )


def parts_of(message: Message, readable: tuple[str, ...]) -> list[Part]:
    """Returns a message's parts. An assistant or system message can hold only text."""
    if isinstance(message.content, str) or message.role != "user":
        return [Part("text", message.text)]
    return adapt(message.content, readable)


def adapt(parts: Iterable[Part], readable: tuple[str, ...]) -> list[Part]:
    """Turns text files into text, and replaces each file that the API refuses with a note."""
    return [_adapt(part, readable) for part in parts]


def tool_attachments(step: Step, readable: tuple[str, ...]) -> list[Part]:
    """Collects the attachments of a step's results, for an API whose results hold only text."""
    parts = []
    for call, result in step.results:
        if result.attachments:
            parts += [Part("text", f"The tool {call.tool} attached:"), *result.attachments]
    return adapt(parts, readable)


def as_url(part: Part) -> str:
    if not part.data:
        return part.url or ""
    return f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"


def _adapt(part: Part, readable: tuple[str, ...]) -> Part:
    if not part.data and part.url and part.url.startswith("data:"):
        head, _, data = part.url.removeprefix("data:").partition(";base64,")
        with contextlib.suppress(ValueError):  # the provider will say what is wrong with it
            part = Part("image", data=base64.b64decode(data), media_type=head, name=part.name)
    if part.type == "text" or not part.data:
        return part
    kind, name = (part.media_type or "").partition(";")[0].strip().lower(), part.name or "a file"
    kind = "image/jpeg" if kind == "image/jpg" else kind
    if kind.startswith(_TEXT_FILES):
        return Part("text", f"[{name}]\n{part.data.decode('utf-8-sig', errors='replace')}")
    if not kind.startswith(readable):
        return Part("text", f"[{name} is attached, but you cannot read its type, {kind}.]")
    return attrs.evolve(
        part, type="image" if kind.startswith("image/") else "file", media_type=kind
    )
