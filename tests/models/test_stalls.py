"""Which of a provider's events are progress, and how many values one may hold."""

import contextlib
import json
import time

import attrs
import pytest

from mastrad import MastradError
from mastrad.core.counting import MAX_VALUES
from mastrad.models import embedders
from mastrad.models.base import ModelError
from mastrad.models.remote import api_of
from mastrad.net import http
from tests.models.test_stream import TARGET
from tests.support.apis import APIS, block
from tests.support.provider import Handler, Refusal, call, delta, says


def parts(*given):
    return {"candidates": [{"content": {"parts": given}}]}


def item(kind, **fields):
    return {"type": f"response.{kind}", "output_index": 0, **fields}


def function(**fields):
    return delta(tool_calls=[{"index": 0, "function": fields}])


def extends(kind, field, value):
    """Returns the start of an Anthropic block, and a delta of it."""
    return [*block(0, {"type": kind, "id": "a"}, ("delta", field, value))][:2]


# In each list the last event is the one that is judged.
PINGS = {
    "chat": [
        [delta()],
        [delta(content="", reasoning_content="")],
        [delta(reasoning_details=[{"type": "reasoning.text", "text": ""}])],
        [function(name="f"), function(name="f", arguments="")],
        [{"choices": [], "usage": {"prompt_tokens": 1}}],
    ],
    "oai": [
        [{"type": "keepalive", "sequence_number": 3}],
        [{"type": "response.in_progress", "response": {}}],
        [item("output_text.delta", delta="")],
        [item("function_call_arguments.delta", delta="")],
    ],
    "ant": [
        [{"type": "ping"}],
        extends("text", "text", ""),
        extends("thinking", "thinking", ""),
        extends("tool_use", "partial_json", ""),
    ],
    "gem": [[parts()], [parts({"text": ""})], [{"usageMetadata": {"promptTokenCount": 1}}]],
}
PROGRESS = {
    "chat": [
        [delta(content=" ")],
        [delta(reasoning="a")],
        [delta(reasoning_details=[{"type": "reasoning.encrypted", "data": "a"}])],
        [function(name="f")],
        [function(name="f"), function(arguments="{")],
        [delta(executed_tools=[{"type": "search"}])],
    ],
    "oai": [
        [item("output_text.delta", delta="a")],
        [item("reasoning_summary_text.delta", delta="a")],
        [item("output_item.added", item={"type": "reasoning"})],
        [item("function_call_arguments.delta", delta="{")],
        [item("web_search_call.searching")],
    ],
    "ant": [
        extends("text", "text", "a"),
        extends("thinking", "thinking", "a"),
        extends("thinking", "signature", "a"),
        extends("tool_use", "partial_json", "{"),
        extends("server_tool_use", "partial_json", "{"),
        extends("web_search_tool_result", "", "")[:1],
    ],
    "gem": [
        [parts({"text": "a", "thought": True})],
        [parts({"functionCall": {"name": "f"}})],
        [parts({"executableCode": {"code": "1"}})],
    ],
}


def read(api, events):
    provider = attrs.evolve(TARGET.provider, api=APIS[api])
    reader = api_of(provider).reader(attrs.evolve(TARGET, provider=provider))
    for event in events:
        reader.feed(f"data: {json.dumps(event)}\n\n".encode())
    return reader


@pytest.mark.parametrize("api", APIS)
def test_pings_and_empty_deltas_are_no_progress(api):
    for events in PINGS[api]:
        assert not read(api, events).progressed, events
    for events in PROGRESS[api]:
        reader = read(api, events)
        assert reader.progressed, events
        reader.feed(b": still here\n\n")
        assert not reader.progressed


def dripping(start, drip):
    def answer(handler):
        with contextlib.suppress(OSError):
            handler.wfile.write(b"HTTP/1.1 " + start)
            while handler.wfile.write(drip):
                time.sleep(0.005)
        handler.close_connection = True

    return answer


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(http, "TICK", 0.01)
    monkeypatch.setattr(http, "STALL_TIMEOUT", 0.3)


@pytest.mark.parametrize(
    "start, drip",
    [
        (b"200 OK\r\n\r\n", b": ping\n\n"),
        (b"200 OK\r\n\r\n", b"data: {}\n\n"),
        (b"200 OK\r\n\r\n{", b" "),
        (b"500 Oops\r\n\r\n", b" "),
        (b"200 OK\r\nx: ", b"y"),
    ],
)
async def test_a_response_that_only_drips_is_a_stall(ask, impatient, monkeypatch, start, drip):
    monkeypatch.setattr(Handler, "do_POST", dripping(start, drip))
    result, _ = await ask(max_retries=0)
    assert result.error.code == "model_unavailable" and "only pings" in result.error.message


async def test_a_slow_reply_may_outlast_the_stall_timeout(ask, impatient, provider):
    def slowly(request):
        for _ in range(60):
            time.sleep(0.01)
            yield delta(reasoning="Hm")
        yield from says("Done")

    provider.script(slowly)
    assert (await ask(max_retries=0))[0].text == "Done"


@pytest.mark.parametrize("api", APIS)
def test_an_event_of_too_many_values_is_unreadable(api):
    read(api, [{"x": [0] * (MAX_VALUES - 3)}])
    with pytest.raises(ModelError, match="250,000 values"):
        read(api, [{"x": [0] * (MAX_VALUES - 2)}])


async def test_a_call_with_too_many_values_does_not_run(ask, provider):
    def total(numbers: list[int]) -> int:
        """Adds."""

    provider.script(call("total", numbers=[0] * (MAX_VALUES - 2)))
    assert "250,000 values" in (await ask(tools=[total]))[0].text


@pytest.fixture
def embed(provider):
    settings = attrs.evolve(TARGET.provider, base_url=provider.url, api_key_env=None)
    return embedders.RemoteEmbedder("fake/small", settings, http.Pool()).embed


async def test_an_embedder_that_only_drips_is_given_up_on(embed, monkeypatch):
    monkeypatch.setattr(embedders, "TIMEOUT", 0.1)
    monkeypatch.setattr(Handler, "do_POST", dripping(b"200 OK\r\n\r\n", b" "))
    with pytest.raises(MastradError, match="no answer within"):
        await embed(["Hi"])


async def test_an_embedders_answer_has_a_limit_on_its_values(embed, provider):
    def answer(size):
        return Refusal(200, {"data": [{"embedding": [1] * size}]}, {"connection": "close"})

    turns = iter([answer(embedders.MAX_DIMENSIONS - 6), answer(embedders.MAX_DIMENSIONS - 5)])
    provider.next_turn = lambda *_: next(turns)
    assert await embed(["Hi"])
    with pytest.raises(MastradError, match="20,000 values"):
        await embed(["Hi"])
