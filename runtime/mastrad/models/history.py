"""Prepares a conversation for one model, whichever models wrote its earlier replies."""

import re
from collections.abc import Iterator, Sequence

import attrs
import msgspec

from mastrad.core.convert import JsonObject
from mastrad.core.messages import AnyMessage, Call, Message, Reply, ToolResult
from mastrad.models.api import Json, Target
from mastrad.models.stream import Kind

_INVALID_IN_NAME = re.compile(r"[^A-Za-z0-9_-]|^[0-9-]")
_UNSIGNED_MARK = "fresh_start"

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
            call_results = [results.get(call.id) or _missing_result(call) for call in message.calls]
            pieces = _pieces(message, layout, calls)
            yield Step(bool(layout), pieces, [*zip(calls, call_results, strict=True)])


def strip_signatures(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """Drops the provider's data from each reply, so that no signature or reasoning is sent."""
    blank = JsonObject({})
    return [attrs.evolve(m, native=blank) if isinstance(m, Reply) else m for m in messages]


def mark_unsigned(reply: Reply) -> Reply:
    """Marks a reply to stripped messages, so that later requests strip the same ones."""
    return attrs.evolve(reply, native=JsonObject({**reply.native, _UNSIGNED_MARK: True}))


def _missing_result(call: Call) -> ToolResult:
    """Replaces a result that a processor removed: no provider accepts a call without one."""
    return ToolResult(call.id, call.tool, "[The result was left out.]")


def _layout(target: Target, reply: Reply) -> list[tuple[Kind, int, Json]]:
    """Returns the stored layout; none if another model wrote it, or its reasoning has changed."""
    if reply.model != target.name or reply.native.get("api") != target.provider.api:
        return []
    layout: list[tuple[Kind, int, Json]] = reply.native["layout"]
    intact = sum(size for kind, size, _ in layout if kind == "reasoning") == len(reply.reasoning)
    return layout if intact else []


def _pieces(reply: Reply, layout: list[tuple[Kind, int, Json]], calls: list[Piece]) -> list[Piece]:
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
    except msgspec.DecodeError, RecursionError:
        arguments = "{}"
    id = native.get("id")
    id = id if isinstance(id, str) and id and id not in sent_ids else call.id
    sent_ids.add(id)
    tool = _INVALID_IN_NAME.sub("_", call.tool)[:64] or "unnamed"
    return Piece("call", arguments, native, tool, id)
