"""What all APIs share in building a request: the history, the options and the attachments."""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence

import attrs
import msgspec

from mastrad.core.convert import MAX_DEPTH, Invalid, JsonObject, parse_json
from mastrad.core.messages import AnyMessage, Call, Message, Part, Reply, ToolResult
from mastrad.core.schema import JsonSchema
from mastrad.models.base import Json, ModelRequest
from mastrad.models.providers import Target
from mastrad.models.stream import Kind, Layout

PDF = "application/pdf"
IMAGES_AND_PDF = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF)
TEXT_FILES = ("text/", "application/json", "application/xml", "image/svg")
EMPTY_TEXT = "(empty)"
"""Replaces an empty message, which some providers refuse."""
NO_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that another model made."""

# A client may set options, but not replace the prompt.
_CONVERSATION = ("messages", "input", "contents", "system", "instructions", "systemInstruction")
_INVALID_IN_NAME = re.compile(r"[^A-Za-z0-9_-]|^[0-9-]")
_UNSIGNED_MARK = "fresh_start"
_LEFT_OUT = "[The result was left out.]"  # by a processor; no provider takes a call without one

_check_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@attrs.define
class Piece:
    """One part of a reply. The text of a call is its arguments, always a JSON object."""

    kind: Kind
    text: str
    native: Json
    tool: str = ""
    id: str = ""


@attrs.define
class Step:
    """A reply's pieces in their original order, and the result of each of its calls."""

    own: bool
    """Whether the target model wrote it. If not, the pieces carry no provider data."""
    pieces: list[Piece]
    results: list[tuple[Piece, ToolResult]]


def history_for(target: Target, messages: Sequence[AnyMessage]) -> Iterator[Message | Step]:
    """Prepares a conversation for one model, whichever models wrote its earlier replies."""
    results: dict[str, ToolResult] = {}
    start = 0  # the replies before this one go unsigned
    for index, message in enumerate(messages):
        if type(message) is ToolResult:
            results[message.call_id] = message
        elif type(message) is Reply and _UNSIGNED_MARK in message.native:
            start = index if message.model == target.name else start

    sent_ids: set[str] = set()
    for index, message in enumerate(messages):
        if isinstance(message, Message):
            yield message
        elif isinstance(message, Reply):
            layout = _layout(target, message) if message.native and index >= start else []
            if not layout and not message.calls:
                yield Step(False, [Piece("text", message.text, {})], [])
                continue
            calls = [_call(call, bool(layout), sent_ids) for call in message.calls]
            answers = [
                results.get(c.id) or ToolResult(c.id, c.tool, _LEFT_OUT) for c in message.calls
            ]
            pieces = _pieces(message, layout, calls)
            yield Step(bool(layout), pieces, [*zip(calls, answers, strict=True)])


def strip_signatures(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Drops the provider's data from each reply, so that no signature or reasoning is sent."""
    blank = JsonObject({})
    return [attrs.evolve(m, native=blank) if isinstance(m, Reply) else m for m in messages]


def mark_unsigned(reply: Reply) -> Reply:
    """Marks a reply to stripped messages, so that later requests strip the same ones."""
    return attrs.evolve(reply, native=JsonObject({**reply.native, _UNSIGNED_MARK: True}))


def _layout(target: Target, reply: Reply) -> Layout:
    """Returns the stored layout; none if another model wrote it, or its reasoning has changed."""
    if reply.model != target.name or reply.native.get("api") != target.provider.api:
        return []
    layout: Layout = reply.native["layout"]
    intact = sum(size for kind, size, _ in layout if kind == "reasoning") == len(reply.reasoning)
    return layout if intact else []


def _pieces(reply: Reply, layout: Layout, calls: list[Piece]) -> list[Piece]:
    pieces, remaining, taken = [], iter(calls), {"text": 0, "reasoning": 0, "opaque": 0}
    for kind, size, native in layout:
        if kind != "call":
            source, at = reply.text if kind == "text" else reply.reasoning, taken[kind]
            pieces.append(Piece(kind, source[at : at + size], native))
            taken[kind] += size
        elif call := next(remaining, None):
            pieces.append(call)
    if taken["text"] != len(reply.text):  # it was rewritten, or there is no layout
        texts = [piece for piece in pieces if piece.kind == "text" and piece.text]
        for piece in texts:
            piece.text = ""
        if texts:
            texts[-1].text = reply.text
        else:
            at = next((i for i, piece in enumerate(pieces) if piece.kind == "call"), len(pieces))
            pieces.insert(at, Piece("text", reply.text, {}))
    return [*pieces, *remaining]


def _call(call: Call, own: bool, sent_ids: set[str]) -> Piece:
    """Makes a call valid to send back, even if the model got its name, id or arguments wrong."""
    arguments, native = call.arguments, call.native if own else {}
    try:
        _check_object(arguments)
        if len(arguments) > MAX_DEPTH and arguments.count("[") + arguments.count("{") > MAX_DEPTH:
            parse_json(arguments)  # checks the depth, which is slow
    except msgspec.DecodeError, RecursionError, Invalid:
        arguments = "{}"
    id = native.get("id")
    id = id if isinstance(id, str) and id and id not in sent_ids else call.id
    sent_ids.add(id)
    tool = _INVALID_IN_NAME.sub("_", call.tool)[:64] or "unnamed"
    return Piece("call", arguments, native, tool, id)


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
        elif key == "tools" and ours and type(value) is list:
            body[key] = [*ours, *value]
        else:
            body[key] = value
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
    rule = "Your final answer must be JSON alone, valid for this schema"
    return f"{request.system}\n\n{rule}: {msgspec.json.encode(output.schema).decode()}"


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
    if kind.startswith(TEXT_FILES):
        return Part("text", f"[{name}]\n{part.data.decode('utf-8-sig', errors='replace')}")
    if not kind.startswith(readable):
        return Part("text", f"[{name} is attached, but you cannot read its type, {kind}.]")
    is_image = kind.startswith("image/")
    return attrs.evolve(part, type="image" if is_image else "file", media_type=kind)
