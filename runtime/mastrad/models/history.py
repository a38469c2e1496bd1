"""A conversation as one model may hear it, whichever models spoke in it before."""

import re
from collections.abc import Iterator, Sequence

import attrs
import msgspec

from mastrad.core.convert import JsonObject
from mastrad.core.messages import AnyMessage, Call, Message, Reply, ToolResult
from mastrad.models.api import Json, Target
from mastrad.models.stream import Kind

_ODD_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]|^[0-9-]")
_FRESH_START = "fresh_start"

_check_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@attrs.define
class Piece:
    """The text of a call is its arguments, which are always a JSON object."""

    kind: Kind
    text: str
    native: Json
    tool: str = ""
    id: str = ""


@attrs.define
class Step:
    """A reply in the order that it was said, and the result of each of its calls."""

    own: bool
    """If not, the pieces are bare text and calls."""
    pieces: list[Piece]
    results: list[tuple[Piece, ToolResult]]


def retell(target: Target, messages: Sequence[AnyMessage]) -> Iterator[Message | Step]:
    results: dict[str, ToolResult] = {}
    start = 0  # the replies before this one go unsigned
    for index, message in enumerate(messages):
        if type(message) is ToolResult:
            results[message.call_id] = message
        elif type(message) is Reply and _FRESH_START in message.native:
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
            answers = [results.get(call.id) or _left_out(call) for call in message.calls]
            pieces = _pieces(message, layout, calls)
            yield Step(bool(layout), pieces, [*zip(calls, answers, strict=True)])


def unsigned(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The same words, with no signature or reasoning to send back."""
    blank = JsonObject({})
    return [attrs.evolve(m, native=blank) if isinstance(m, Reply) else m for m in messages]


def afresh(reply: Reply) -> Reply:
    """Marks a reply to unsigned messages: later requests must show them as this one did."""
    return attrs.evolve(reply, native=JsonObject({**reply.native, _FRESH_START: True}))


def _left_out(call: Call) -> ToolResult:
    """A processor may have trimmed the messages, and no provider takes a call without a result."""
    return ToolResult(call.id, call.tool, "[The result was left out.]")


def _layout(target: Target, reply: Reply) -> list[tuple[Kind, int, Json]]:
    """Empty if another model wrote the reply, or its reasoning is no longer what was signed."""
    if reply.model != target.name or reply.native.get("api") != target.provider.api:
        return []
    layout: list[tuple[Kind, int, Json]] = reply.native["layout"]
    intact = sum(size for kind, size, _ in layout if kind == "reasoning") == len(reply.reasoning)
    return layout if intact else []


def _pieces(reply: Reply, layout: list[tuple[Kind, int, Json]], calls: list[Piece]) -> list[Piece]:
    pieces, left, taken = [], iter(calls), {"text": 0, "reasoning": 0, "opaque": 0}
    for kind, size, native in layout:
        if kind != "call":
            source, at = reply.text if kind == "text" else reply.reasoning, taken[kind]
            pieces.append(Piece(kind, source[at : at + size], native))
            taken[kind] += size
        elif call := next(left, None):
            pieces.append(call)
    if taken["text"] != len(reply.text):  # it was rewritten, or there is no layout
        said = [piece for piece in pieces if piece.kind == "text" and piece.text]
        for piece in said:
            piece.text = ""
        if said:
            said[-1].text = reply.text
        else:
            at = next((i for i, piece in enumerate(pieces) if piece.kind == "call"), len(pieces))
            pieces.insert(at, Piece("text", reply.text, {}))
    return [*pieces, *left]


def _call(call: Call, own: bool, sent_ids: set[str]) -> Piece:
    """A call as providers take it back, even if the model spelt it wrong."""
    arguments, native = call.arguments, call.native if own else {}
    try:
        _check_object(arguments)
    except (msgspec.DecodeError, RecursionError):
        arguments = "{}"
    theirs = native.get("id")
    id = theirs if isinstance(theirs, str) and theirs and theirs not in sent_ids else call.id
    sent_ids.add(id)
    tool = _ODD_IN_A_NAME.sub("_", call.tool)[:64] or "unnamed"
    return Piece("call", arguments, native, tool, id)
