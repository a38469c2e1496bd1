import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mastrad.core.messages import Usage
from mastrad.models.base import ModelError, ModelRequest, Recovery
from mastrad.models.openai_chat import ChatReader, build_body
from mastrad.models.providers import Provider, Target
from mastrad.net.sse import EventStream
from tests.support.provider import delta, says

TARGET = Target("p/m", Provider("http://127.0.0.1/v1"))


def read(*chunks):
    reader = ChatReader(TARGET)
    for chunk in chunks:
        reader.feed(f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n".encode())
    return reader.reply()


def part(index=None, id=None, name=None, arguments=None):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "id": id, "function": function}])


LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8)


@given(
    events=st.lists(st.lists(LINE, min_size=1, max_size=3), max_size=4),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    noise=st.sampled_from([": ping", "event: data", "id: 1", "retry: 5", "database: x"]),
    bom=st.sampled_from(["", "\ufeff"]),
    cuts=st.sets(st.integers(1, 200)),
)
def test_any_framing_cut_anywhere_gives_the_same_events(events, newline, noise, bom, cuts):
    def field(line):
        return f"data: {line}" if line[:1] == " " or len(line) % 2 else f"data:{line}"

    lines = [line for event in events for line in (*map(field, event), noise, "", "")]
    data = (bom + "".join(line + newline for line in lines)).encode()
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    stream = EventStream()
    seen = [e for a, b in itertools.pairwise(edges) if a < b for e in stream.feed(data[a:b])]
    assert [data for _, data in seen] == ["\n".join(event).encode() for event in events]


TWO = [("a", '{"x":1}'), ("b", "{}")]


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(
            [(0, "1", "a", '{"x"'), (1, "2", "b", "{}"), (0, None, None, ":1}")], id="mixed"
        ),
        pytest.param(
            [(None, "1", "a", '{"x"'), (None, None, None, ":1}"), (None, "2", "b", "{}")],
            id="no index",
        ),
        pytest.param(
            [(0, "1", "a", '{"x":1}'), (0, "2", "b", "{"), (0, None, None, "}")], id="same index"
        ),
        pytest.param(
            [(1, "1", "a", '{"x"'), (1, "", "", ":1}"), (2, "2", "b", "{}")],
            id="from 1, empty later",
        ),
        pytest.param(
            [(0, "1", "a", '{"x"'), (0, "1", "a", ":1}"), (1, "2", "b", "{}")], id="all repeated"
        ),
        pytest.param([(0, "", "a", '{"x":1}'), (1, "", "b", "{}")], id="no ids"),
        pytest.param([(0, "1", "a", '{"x":1}'), (1, "1", "b", "{}")], id="same id"),
        pytest.param([(None, "", "a", '{"x":1}'), (None, "", "b", "{}")], id="names alone"),
        pytest.param(
            [(0, "1", "a", '{"x"'), (1, None, None, ":1}"), (2, "2", "b", "{}")],
            id="drifting index",
        ),
        pytest.param([(0, "1", "a", {"x": 1}), (1, "2", "b", "{}")], id="an object"),
    ],
)
def test_calls_come_out_whole_however_they_are_numbered(parts):
    reply = read(*(part(*each) for each in parts), delta("stop"))
    assert [(call.tool, call.arguments) for call in reply.calls] == TWO
    assert len({call.id for call in reply.calls}) == 2
    assert all(re.fullmatch(r"[A-Za-z0-9]{9}", call.id) for call in reply.calls)


def test_one_tool_twice_with_no_ids_is_two_calls():
    reply = read(part(0, "", "a", '{"x":1}'), part(0, "", "a", '{"x":2}'), delta("stop"))
    assert [call.arguments for call in reply.calls] == ['{"x":1}', '{"x":2}']


@pytest.mark.parametrize("cut", ["", '{"x":'])
def test_a_call_that_the_length_limit_cut_is_dropped(cut):
    reply = read(part(0, "1", "a", "{}"), part(1, "2", "b", cut), delta("length"))
    assert [call.tool for call in reply.calls] == ["a"]


def test_every_field_is_optional():
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    reply = read(
        {},
        {"choices": []},
        {"choices": [{}]},
        delta(content=None, tool_calls=None),
        delta(content=[thinking, {"type": "text", "text": "Hi"}]),
        delta("stop"),
        {"usage": {"prompt_tokens": 3, "prompt_tokens_details": {"cached_tokens": 2}}},
    )
    assert (reply.text, reply.reasoning, reply.usage) == ("Hi", "Hm.", Usage(3, 0, 2, 0))
    body = build_body(TARGET, ModelRequest("", [reply]))
    assert body["messages"][1]["content"] == [thinking, {"type": "text", "text": "Hi"}]


@pytest.mark.parametrize(
    "chunks",
    [
        [],
        ["[DONE]"],
        [delta(content="Half")],
        [delta(content="Half"), {"error": {"message": "overloaded"}}, "[DONE]"],
        [delta(content="Half"), delta("error"), "[DONE]"],
        [delta(content="Half"), delta("abort"), "[DONE]"],
        [delta(content="Half"), {"object": "error", "message": "boom"}, "[DONE]"],
        [delta(content="Half"), '{"message": "overloaded"}\nevent: error', "[DONE]"],
        ["{not json", *says("Hi")],
    ],
)
def test_a_broken_stream_is_never_a_short_success(chunks):
    with pytest.raises(ModelError) as caught:
        read(*chunks)
    assert caught.value.recovery is Recovery.RETRY


def test_refusals_are_told_apart():
    assert read(delta(refusal="No."), delta("stop")).finish == "refusal"
    assert read(*says("Par", finish="content_filter")).finish == "refusal"


def test_deltas_that_arrive_together_leave_as_one():
    chunks = [delta(reasoning="a"), delta(reasoning="b"), delta(content="c"), delta(content="d")]
    deltas = ChatReader(TARGET).feed("".join(f"data: {json.dumps(c)}\n\n" for c in chunks).encode())
    assert [(each.type, each.text) for each in deltas] == [
        ("reasoning-delta", "ab"),
        ("text-delta", "cd"),
    ]


@pytest.mark.parametrize("count", ["7", -1, 2**40, [7], None])
def test_a_malformed_token_count_is_zero_and_the_reply_stands(count):
    usage = {"prompt_tokens": 3, "completion_tokens": count, "prompt_tokens_details": count}
    choice = {"delta": {"content": "Hi"}, "finish_reason": "stop"}
    reader = ChatReader(TARGET)
    reader.feed(f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\n".encode())
    assert (reader.reply().text, reader.reply().usage) == ("Hi", Usage(3, 0))
