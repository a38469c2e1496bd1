"""Deeply nested JSON from a provider is read or refused, and the run is stored either way."""

import json

import pytest

from mastrad import Memory
from tests.support.apis import APIS, STREAMS, Turn, block, candidate
from tests.support.provider import Refusal, delta

DEPTHS = 1000, *range(10_000, 100_001, 10_000)
HOLE = "@@"  # stands for the nested value


def add(a: list) -> str:
    """Adds."""
    return "added"


def turns(name):
    """Yields a turn for each place where an API passes on JSON that it does not look into."""
    done = list(STREAMS[name](Turn("Hi")))
    yield list(STREAMS[name](Turn(calls=[("add", {"a": HOLE})])))
    yield [{"error": {"message": "No.", "details": HOLE}}]
    yield [{"unknown": HOLE}, *done]
    match name:
        case "chat":
            yield [delta(content=[HOLE]), *done]
            yield [delta(reasoning_details=[{"type": HOLE}, {"type": HOLE}]), *done]
            yield [delta(reasoning_details=[{"text": HOLE}]), *done]
            function = {"name": "add", "arguments": {"a": HOLE}}
            yield [delta(tool_calls=[{"function": function}]), *done]
            yield [delta(tool_calls=[{"extra_content": HOLE}]), *done]
        case "oai":
            item = {"type": "web_search_call", "action": HOLE}
            yield [{"type": "response.output_item.done", "item": item}, *done]
        case "ant":
            yield [*block(9, {"type": "server_tool_use", "input": HOLE}), *done]
            yield [*block(9, {"type": "text", "text": HOLE}), *done]
        case "gem":
            yield [candidate({"executableCode": HOLE}), *done]


def filled(turn, value):
    events = (each if type(each) is str else json.dumps(each) for each in turn)
    return [each.replace(f'\\"{HOLE}\\"', value).replace(f'"{HOLE}"', value) for each in events]


@pytest.mark.parametrize("name", APIS)
async def test_a_run_ends_cleanly_and_its_thread_goes_on(open_agent, apis, name, caplog):
    async with open_agent(f"{name}/m", tools=[add], memory=Memory(), max_retries=0) as app:
        for depth in DEPTHS:
            value = "[" * depth + "]" * depth
            refusal = Refusal(400, f'{{"error": {value}}}'.encode())
            for n, turn in enumerate([refusal, *(filled(each, value) for each in turns(name))]):
                apis.script(turn)
                result = await app.run("main", "Hi", thread=(thread := f"{depth}-{n}"))
                assert not result.error or result.error.code.startswith("model_"), thread
                stored = await app.call("runs.get", run_id=result.run_id)
                assert stored["status"] == result.status
                assert (await app.run("main", "More", thread=thread)).text == "Done", thread
                await app.call("threads.export", thread=thread)
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("depth", DEPTHS[::5])
async def test_an_answer_that_is_too_deep_fails_its_schema(ask, provider, depth):
    provider.always('{"a": ' + "[" * depth + "]" * depth + "}")
    result, _ = await ask(options={"output_schema": {"type": "object"}})
    assert result.error.code == "invalid_output"
