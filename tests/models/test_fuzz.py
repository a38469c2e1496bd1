"""Whatever a provider sends, the outcome is a `ModelError` or a reply that a thread can keep."""

import contextlib
import json
import socket

import attrs
import pytest
import trio

from mastrad.core.convert import converter, pack
from mastrad.models.base import ModelError, ModelRequest
from mastrad.models.providers import Target
from mastrad.models.remote import RemoteModel, api_of
from mastrad.models.retry import classify
from mastrad.net import http
from mastrad.net.http import Route
from mastrad.store.journal import read_entry
from tests.models.test_readers import each_api, framed, sent_back, target
from tests.support.apis import APIS, STREAMS, Turn, block, candidate, objection
from tests.support.fuzz import ODD, ROUNDS, garble, pieces, randoms, reshape
from tests.support.provider import delta

TURN = Turn(["On ", "it"], [("add", {"a": 1}), ("add", {})], "Hm")
RARE = {
    "chat": [
        delta(content=[{"thinking": [{"text": "So"}]}, {"text": "Hi"}], refusal=""),
        delta(reasoning_details=[{"type": "t", "index": 0, "text": "H"}] * 2),
        delta(tool_calls=[{"id": "c", "function": {"name": "a"}, "extra_content": {"b": "c"}}]),
    ],
    "oai": [
        {"type": "response.reasoning_text.delta", "item_id": "r", "delta": "So"},
        {"type": "response.output_item.done", "item": {"type": "web_search_call", "id": "w"}},
    ],
    "ant": [
        *block(8, {"type": "redacted_thinking", "data": "x"}),
        *block(9, {"type": "server_tool_use"}, ("input_json_delta", "partial_json", "{}")),
    ],
    "gem": [
        candidate({"executableCode": {"code": "1"}}, {"functionCall": {"id": "c", "name": "a"}})
    ],
}


def events_of(name, rng):
    events = [*STREAMS[name](attrs.evolve(TURN, ending=rng.choice(["stop", "stop", "length"])))]
    at = rng.choice([0, len(events) - 2])
    return json.loads(json.dumps([*events[:at], *RARE[name], *events[at:]]))


@each_api
def test_damaged_events_never_spoil_a_thread(name):
    replies = 0
    for rng in randoms():
        events, reader = events_of(name, rng), api_of(target(name).provider).reader(target(name))
        odd = [*ODD, 10**30]
        data = (
            framed(reshape(rng, events, odd)) if rng.randrange(4) else garble(rng, framed(events))
        )
        try:
            for piece in pieces(rng, data):
                reader.feed(piece)
            reply = reader.reply()
        except ModelError:
            continue
        replies += 1
        assert all(0 <= count < 2**40 for count in attrs.astuple(reply.usage))
        stored = read_entry("reply", pack(converter.unstructure(reply)))
        for other in APIS if stored.text or stored.calls else ():
            assert objection(other, sent_back(other, stored)) is None
    assert replies > ROUNDS // 10  # else the damage is too heavy to show anything


@each_api
def test_nesting_of_any_depth_is_read_or_refused(name):
    data, outcomes = framed(events_of(name, next(randoms()))).replace(b'"a": 1', b'"a": @'), set()
    for depth in 1, 1000, *range(5_000, 100_001, 5_000), 2_000_000:
        reader = api_of(target(name).provider).reader(target(name))
        value = b"[" * depth + b"]" * depth
        try:
            reader.feed(b'data: {"choices": [{"delta": {"content": %b}}]}\n\n' % value)
            reader.feed(data.replace(b"@", value))
            outcomes.add(reader.reply().model)
        except ModelError as error:
            outcomes.add(error.code)
    assert outcomes == {"p/m", "model_unavailable"}


def test_any_error_is_classed_with_a_delay_that_can_be_slept():
    error = {"error": {"code": 429, "message": "try again in 2s", "details": [{"type": "x"}]}}
    for rng in randoms():
        after = garble(rng, rng.choice([b"Wed, 21 Oct 2026 07:28:00 +0100", b"1.5", b"nan"]))
        body = json.dumps(reshape(rng, json.loads(json.dumps([error])))).encode()
        headers = {rng.choice(["retry-after", "retry-after-ms"]): after.decode("latin-1")}
        found = classify(
            rng.choice([200, 400, 429]), headers, rng.choice([body, garble(rng, body)])
        )
        assert found.message and (found.retry_after or 0) >= 0


STREAM = framed(STREAMS["chat"](Turn("Hi")))
OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = b"%bcontent-length: %d\r\n\r\n%b" % (OK, len(STREAM), STREAM)
CHUNKS = b"%btransfer-encoding: chunked\r\n\r\n%x;a=b\r\n%b\r\n0\r\n" % (OK, len(STREAM), STREAM)
RESPONSES = [
    WHOLE,
    CHUNKS + b"trailer: x\r\n\r\n",
    b"HTTP/1.1 103 Early Hints\r\nlink: x\r\n\r\n" + WHOLE,
    b"HTTP/1.0 200 OK\r\n\r\n" + STREAM,
    b"HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: h2c\r\n\r\n",
    b'HTTP/1.1 429 Slow\r\nretry-after: 1\r\ncontent-length: 15\r\n\r\n{"error": "no"}',
]


@pytest.fixture
async def hear(nursery):
    """Asks a server that answers with these raw writes, and then hangs up unless it is to stay."""
    answers = []

    async def serve(stream):
        with contextlib.suppress(trio.BrokenResourceError, OSError):
            while await stream.receive_some():
                writes, stay = answers.pop()
                for data in writes:
                    await stream.send_all(data)
                if not stay:
                    stream.socket.shutdown(socket.SHUT_WR)
                    return

    async def emit(_):
        pass

    async def heard(*writes, stay=False):
        answers[:] = [(writes, stay)] * 2
        with trio.fail_after(20):
            return (await model.generate(ModelRequest("", []), emit)).text

    await nursery.start((pool := http.Pool()).serve)
    (listener,) = await nursery.start(lambda **kw: trio.serve_tcp(serve, 0, host="127.0.0.1", **kw))
    route = Route.to(f"http://127.0.0.1:{listener.socket.getsockname()[1]}", "/")
    model = RemoteModel(Target("p/m", target("chat").provider), pool, None, route)
    return heard


async def test_a_damaged_response_is_a_model_error_and_does_no_harm_to_the_next(hear):
    for rng in randoms():
        with contextlib.suppress(ModelError):
            await hear(*pieces(rng, garble(rng, rng.choice(RESPONSES))))
        assert await hear(*pieces(rng, rng.choice(RESPONSES[:4]))) == "Hi"


@pytest.mark.parametrize("more", [WHOLE[:40], WHOLE[:-9], b"junk"])
async def test_what_follows_a_response_is_no_part_of_it_or_of_the_next(hear, more):
    assert await hear(WHOLE + more.replace(b"200", b"408"), stay=True) == "Hi"
    assert await hear(WHOLE) == "Hi"


@pytest.mark.parametrize("start", [OK, CHUNKS.replace(b"[DONE]", b"{    }")])
async def test_a_header_or_a_trailer_without_end_is_refused(hear, start):
    with pytest.raises(ModelError, match="headers"):
        await hear(start + b"a: ", b"x" * 2**20, stay=True)
