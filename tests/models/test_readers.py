"""Streams of every API, and what goes back of them."""

import itertools
import json

import attrs
import msgspec
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from mastrad.core.convert import converter, pack
from mastrad.core.events import TextDelta
from mastrad.core.messages import Message, Reply, ToolResult, Usage
from mastrad.models.base import ModelError, ModelRequest, Recovery, StaleReasoning
from mastrad.models.providers import Provider, Target
from mastrad.models.remote import StopFilter, api_of
from mastrad.store.journal import read_entry
from tests.support.apis import APIS, STREAMS, Turn, block, candidate, objection

each_api = pytest.mark.parametrize("name", APIS)


def target(name):
    return Target("p/m", Provider("http://127.0.0.1/v1", api=APIS[name]))


def framed(events):
    lines = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events)
    return "".join(f"data: {line}\r\n\r\n" for line in lines).encode()


def read(name, events):
    reader = api_of(target(name).provider).reader(target(name))
    reader.feed(framed(events))
    return read_entry("reply", pack(converter.unstructure(reader.reply())))


def sent_back(name, reply):
    results = [ToolResult(call.id, call.tool, "ok") for call in reply.calls]
    request = ModelRequest("Go.", [Message("Hi"), reply, *results])
    body = api_of(target(name).provider).build_body(target(name), request)
    return json.loads(msgspec.json.encode(body))


WORDS = st.text(st.characters(codec="utf-8"), min_size=1, max_size=5)
CALLS = st.lists(st.tuples(st.sampled_from("ab"), st.dictionaries(WORDS, WORDS, max_size=2)))


@each_api
@settings(max_examples=25)
@given(st.lists(WORDS), CALLS, WORDS, st.sets(st.integers(1, 3000)))
def test_a_stream_cut_anywhere_gives_the_same_reply(name, words, calls, thought, cuts):
    data = framed(STREAMS[name](Turn(words, calls, thought)))
    reader = api_of(target(name).provider).reader(target(name))
    edges = [0, *sorted(cut for cut in cuts if cut < len(data)), len(data)]
    deltas = [each for a, b in itertools.pairwise(edges) for each in reader.feed(data[a:b])]
    reply = reader.reply()
    assert "".join(each.text for each in deltas) == thought + "".join(words)
    assert (reply.text, reply.reasoning, reply.finish) == ("".join(words), thought, "stop")
    assert [(call.tool, json.loads(call.arguments)) for call in reply.calls] == calls
    assert reply.usage == Usage(100, 20, 40, 7)


@each_api
def test_a_stream_that_closes_early_is_never_a_short_success(name):
    events = [*STREAMS[name](Turn("abc", [("a", {"x": 1})], "Hm"))]
    closing = {"chat": 3, "ant": 2}.get(name, 1)
    for length in range(len(events) - closing + 1):
        with pytest.raises(ModelError) as caught:
            read(name, events[:length])
        assert caught.value.recovery is Recovery.RETRY


@each_api
def test_what_goes_back_is_the_reply_as_it_was_rewritten(name):
    reply = read(name, STREAMS[name](turn := Turn("a secret", [("a", {"x": "secret"})], "Hm")))
    assert "secret" not in str([reply.native, reply.calls[0].native])
    call = attrs.evolve(reply.calls[0], arguments='{"x": "masked"}')
    sent = json.dumps(sent_back(name, attrs.evolve(reply, text="nothing to see", calls=(call,))))
    assert "secret" not in sent and sent.count("nothing to see") == sent.count("masked") == 1
    assert turn.signature in sent
    sent = json.dumps(sent_back(name, attrs.evolve(reply, reasoning="")))
    assert "Hm" not in sent and turn.signature not in sent


@each_api
def test_a_call_whose_result_was_trimmed_away_still_has_one(name):
    request = ModelRequest(
        "Go.", [Message("Hi"), read(name, STREAMS[name](Turn(calls=[("a", {})])))]
    )
    body = msgspec.json.encode(api_of(target(name).provider).build_body(target(name), request))
    assert objection(name, json.loads(body)) is None


def stopped(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


def test_anthropics_blocks_keep_their_order_whatever_they_are():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search"}
    blocks = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "One"},
        search | {"input": {"query": "q"}},
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "text", "text": "Two"},
        {"type": "tool_use", "id": "t", "name": "a", "input": {}},
    ]
    events = [event for index, each in enumerate(blocks) for event in block(index, each)]
    events[4:6] = block(2, search, ("input_json_delta", "partial_json", '{"query": "q"}'))
    reply = read("ant", [*events, {"type": "new_kind_of_event"}, stopped("tool_use")])
    assert reply.text == "OneTwo"
    assert sent_back("ant", reply)["messages"][1]["content"] == blocks


@pytest.mark.parametrize("cut", ["", '{"x":'])
def test_a_call_that_the_limit_cut_is_dropped(cut):
    start = {"type": "tool_use", "id": "t", "name": "a", "input": {}}
    events = [*block(0, start, ("input_json_delta", "partial_json", cut)), stopped("max_tokens")]
    assert read("ant", events).calls == ()
    call = {"type": "function_call", "call_id": "c", "name": "a", "arguments": cut}
    for step in "added", "done":
        item = {"type": f"response.output_item.{step}", "output_index": 0, "item": call}
        reply = read("oai", [item, {"type": "response.incomplete"}])
        assert (reply.calls, reply.finish) == ((), "length")


def test_responses_may_leave_out_any_event_but_the_last():
    events = [*STREAMS["oai"](Turn(["a", "b"], [("a", {"x": 1})], "Hm"))]
    for missing in "delta", "added", "done", ("delta", "added", "done"):
        reply = read("oai", [event for event in events if not event["type"].endswith(missing)])
        assert (reply.text, reply.reasoning, len(reply.calls)) == ("ab", "Hm", 1)


def test_responses_ids_that_change_at_every_event_do_no_harm():
    events = [e | {"item_id": str(n)} for n, e in enumerate(STREAMS["oai"](Turn("abc")))]
    assert read("oai", events).text == "abc"


def test_responses_items_of_two_kinds_may_share_an_index():
    events = [e | {"output_index": 0} for e in STREAMS["oai"](Turn("ab", [("a", {})], "Hm"))]
    reply = read("oai", events)
    assert (reply.text, reply.reasoning, len(reply.calls)) == ("ab", "Hm", 1)


def test_reasoning_with_nothing_encrypted_stays_home_and_so_do_the_ids():
    reply = read("oai", STREAMS["oai"](Turn("a", [("a", {})], "Hm", signature="")))
    items = sent_back("oai", reply)["input"]
    assert len(items) == 4 and not any("id" in item for item in items)


def test_refusals_are_told_apart():
    refusal = {"type": "response.refusal.delta", "output_index": 0, "delta": "No."}
    reply = read("oai", [refusal, {"type": "response.completed"}])
    assert (reply.text, reply.finish) == ("No.", "refusal")
    assert read("gem", [{"promptFeedback": {"blockReason": "OTHER"}}]).finish == "refusal"


def failed(code):
    return {"type": "response.failed", "response": {"error": {"code": code, "message": "No"}}}


def error(kind):
    return {"type": "error", "error": {"type": kind, "message": "No"}}


@pytest.mark.parametrize(
    ("name", "event", "recovery"),
    [
        ("ant", error("overloaded_error"), Recovery.RETRY),
        ("ant", error("billing_error"), Recovery.FALL_BACK),
        ("ant", error("invalid_request_error"), Recovery.NONE),
        ("ant", stopped("schema_enforcement_failed"), Recovery.RETRY),
        ("oai", error("insufficient_quota"), Recovery.FALL_BACK),
        ("oai", failed("server_error"), Recovery.RETRY),
        ("oai", failed("rate_limit_exceeded"), Recovery.RETRY),
        (
            "oai",
            {"error": {"type": "invalid_request_error", "code": "server_error"}},
            Recovery.RETRY,
        ),
        ("oai", failed("context_length_exceeded"), Recovery.SHORTEN),
        ("oai", failed("invalid_image"), Recovery.NONE),
        ("oai", {"type": "response.failed"}, Recovery.RETRY),
        ("gem", {"error": {"code": 503, "message": "No"}}, Recovery.RETRY),
        ("gem", {"error": {"code": 400, "message": "No"}}, Recovery.NONE),
        ("gem", candidate(finishReason="MALFORMED_FUNCTION_CALL"), Recovery.RETRY),
        ("gem", candidate(finishReason="PUP_LIMITED_DISABLED"), Recovery.FALL_BACK),
    ],
)
def test_a_failure_in_a_stream_is_classed(name, event, recovery):
    with pytest.raises(ModelError) as caught:
        read(name, [event])
    assert caught.value.recovery is recovery


@pytest.mark.parametrize("reason", ["pause_turn", "compaction", "server_timeout"])
def test_an_answer_that_anthropic_left_unfinished_is_no_success(reason):
    assert read("ant", [stopped(reason)]).finish == "length"


def test_blocks_that_a_gateway_numbers_alike_keep_their_own_arguments():
    events = [e | {"index": 0} for e in STREAMS["ant"](Turn(calls=[("a", {"x": 1}), ("b", {})]))]
    assert [call.arguments for call in read("ant", events).calls] == ['{"x": 1}', "{}"]


def test_thinking_that_a_rewrite_left_out_of_place_is_stale_reasoning():
    said = "messages.1: The final block in an assistant message cannot be `thinking`."
    with pytest.raises(StaleReasoning):
        read("ant", [{"type": "error", "error": {"message": said}}])


def test_a_missing_signature_is_stale_reasoning():
    with pytest.raises(StaleReasoning):
        read("gem", [candidate(finishReason="MISSING_THOUGHT_SIGNATURE")])


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=1), min_size=1))
def test_stop_sequences_cut_the_deltas_where_they_cut_the_text(words, sequences):
    seen, text = [], "".join(words)

    async def emit(event):
        seen.append(event.text)

    async def main():
        stops = StopFilter(sequences, emit)
        for word in words:
            await stops.emit(TextDelta(word))
        return await stops.end(Reply("m", text))

    end = min((text.index(each) for each in sequences if each in text), default=len(text))
    assert trio.run(main).text == "".join(seen) == text[:end]
